package dist_test

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func ExampleShared() {
	dist.Main(func(ctx context.Context, world *dist.Group) error {
		gradients, err := dist.Shared[float32](ctx, world, 1<<20)
		if err != nil {
			return err
		}
		gradients.Data()[0] = 0.5
		if err := world.AllReduce(ctx, gradients.Buffer(), dist.Avg); err != nil {
			return err
		}
		dist.PrintOnce(gradients.Data()[:2])
		return gradients.Close()
	})
	// Output: [0.5 0]
}

// sharedLength is beyond every threshold, and a multiple of the numbers of ranks here.
const sharedLength = 12 * 10_007

func newShared(t *testing.T, g *dist.Group) *dist.SharedSlice[int32] {
	t.Helper()
	s, err := dist.Shared[int32](ctx, g, sharedLength)
	require.NoError(t, err)
	require.True(t, slices.Equal(make([]int32, sharedLength), s.Data()))
	return s
}

// checkCollectives runs them with data as this rank's source.
func checkCollectives(t *testing.T, g *dist.Group, data []int32) {
	t.Helper()
	size, rank, part := g.Size(), g.Rank(), len(data)/g.Size()
	value := func(rank, i int) int { return i + rank<<20 }
	total := func(i int) int { return size*i + (size*(size-1)/2)<<20 }
	check := func(name string, got []int32, want func(i int) int, call func() error) {
		for i := range data {
			data[i] = int32(value(rank, i))
		}
		require.NoError(t, call(), name)
		for i, x := range got {
			if int(x) != want(i) {
				t.Fatalf("%s: element %d is %d, not %d", name, i, x, want(i))
			}
		}
	}
	buf, out := dist.Slice(data), make([]int32, len(data))
	own := buf.Sub(rank*part, (rank+1)*part)
	check("AllReduce", data, total, func() error { return g.AllReduce(ctx, buf, dist.Sum) })
	check("Broadcast", data, func(i int) int { return value(size-1, i) }, func() error { return g.Broadcast(ctx, buf, size-1) })
	check("AllGather", data, func(i int) int { return value(i/part, i) }, func() error { return g.AllGather(ctx, buf, own) })
	check("ReduceScatter", data[rank*part:][:part], func(i int) int { return total(rank*part + i) },
		func() error { return g.ReduceScatter(ctx, own, buf, dist.Sum) })
	check("AllToAll", out, func(i int) int { return value(i/part, rank*part+i%part) },
		func() error { return g.AllToAll(ctx, dist.Slice(out), buf) })
}

// checkShared uses shared slices in every way, and returns one that it has left open.
func checkShared(t *testing.T, world *dist.Group) *dist.SharedSlice[int32] {
	t.Helper()
	s, other := newShared(t, world), newShared(t, world)
	data, odd := s.Data(), world.Rank()%2
	checkCollectives(t, world, data)
	checkCollectives(t, world, data[7:len(data)-5])
	checkCollectives(t, world, data[odd:][:len(data)-12])
	checkCollectives(t, world, [][]int32{data, make([]int32, len(data))}[odd])
	checkCollectives(t, world, [][]int32{data, other.Data()}[odd])
	checkCollectives(t, copyOf(t, world), data)

	stale := other.Data()
	if odd == 1 {
		require.NoError(t, other.Close())
		require.Nil(t, other.Data())
	}
	checkCollectives(t, world, stale)
	require.NoError(t, other.Close())
	require.Zero(t, other.Buffer().Len())
	return s
}

func TestShared(t *testing.T) {
	for _, c := range []struct {
		ranks int
		env   string
	}{{2, "LOCKSTEP_SHM=1"}, {3, "LOCKSTEP_SHM=1"}, {2, "LOCKSTEP_SHM=0"}} {
		t.Run(fmt.Sprintf("%d,%s", c.ranks, c.env), func(t *testing.T) {
			onFirstLauncher(t, testjob.Self(t, c.ranks, c.env), func() {
				world, err := dist.Init(ctx)
				require.NoError(t, err)
				if world.Backend() == "shm" {
					checkSharedSkipsStaging(t, world)
				}
				s := checkShared(t, world)
				checkSharedErrors(t, world)

				before := slices.Clone(s.Data())
				require.NoError(t, dist.Finalize())
				runtime.GC()
				require.True(t, slices.Equal(before, s.Data()), "the elements outlive Finalize")
				require.ErrorContains(t, world.AllReduce(ctx, s.Buffer(), dist.Sum), "after Finalize")
				require.NoError(t, s.Close())
				segments, _ := sharedMemory(t)
				require.Zero(t, segments)
			})
		})
	}
}

func onFirstLauncher(t *testing.T, job testjob.Job, body func()) string {
	t.Helper()
	var l testjob.Launcher
	if !testjob.IsRank() {
		l = testjob.Launchers(t)[0]
	}
	return l.OnRanks(t, job, body)
}

func checkSharedSkipsStaging(t *testing.T, world *dist.Group) {
	used := func() int {
		require.NoError(t, world.Barrier(ctx))
		_, bytes := sharedMemory(t)
		require.NoError(t, world.Barrier(ctx))
		return bytes
	}
	idle, s := used(), newShared(t, world)
	before := used()
	checkCollectives(t, world, s.Data())
	require.Equal(t, before, used(), "no slot has been touched")
	require.Zero(t, testjob.Allocations(10, func() {
		if err := world.AllReduce(ctx, s.Buffer(), dist.Max); err != nil {
			t.Fatal(err)
		}
	}))
	require.NoError(t, s.Close())
	require.InDelta(t, idle, used(), 64<<10, "Close gives the memory back")
}

func checkSharedErrors(t *testing.T, world *dist.Group) {
	_, err := dist.Shared[int32](ctx, world, -1)
	require.ErrorContains(t, err, "must not be negative")
	_, err = dist.Shared[complex128](ctx, world, math.MaxInt)
	require.ErrorContains(t, err, "MiB of memory; ask for fewer elements")
	_, err = dist.Shared[int32](ctx, copyOf(t, world), world.Rank())
	require.ErrorAs(t, err, new(*dist.MismatchError))

	first, err := world.NewGroup(ctx, []int{0})
	require.NoError(t, err)
	require.NoError(t, newShared(t, first).Close(), "alone, and on non-members")

	// A call that fails leaves the rest of the slice as it was, and the slice usable.
	g := copyOf(t, world)
	s := newShared(t, g)
	s.Data()[0] = 7
	if g.Rank() == 0 {
		soon, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, g.AllReduce(soon, s.Buffer().Sub(1, sharedLength), dist.Sum), context.DeadlineExceeded)
	}
	require.EqualValues(t, 7, s.Data()[0])
	checkCollectives(t, world, s.Data())
	require.NoError(t, s.Close())
}

func TestSharedAcrossNodes(t *testing.T) {
	l, job := onHosts(t, testjob.Self(t, 3), "127.0.0.1:2,127.0.0.2:1")
	l.OnRanks(t, job, func() {
		world, err := dist.Init(ctx)
		require.NoError(t, err)
		require.Equal(t, 2, dist.NumNodes())
		checkCollectives(t, world, newShared(t, world).Data())
		require.NoError(t, dist.Finalize())
	})
}

func TestSharedFallsBackToOrdinaryMemory(t *testing.T) {
	out := onFirstLauncher(t, testjob.Self(t, 2), func() {
		world, err := dist.Init(ctx)
		require.NoError(t, err)
		// The kernel now refuses to size a segment.
		require.NoError(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 4096, Max: unix.RLIM_INFINITY}))
		for range 2 {
			checkCollectives(t, world, newShared(t, world).Data())
		}
		require.NoError(t, dist.Finalize())
	})
	if !testjob.IsRank() {
		require.Equal(t, 1, strings.Count(out, "rank 0 cannot share it: ftruncate"), out)
	}
}
