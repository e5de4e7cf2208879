package dist_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/testing/gpudouble"
	"github.com/lockstep/lockstep/internal/testing/testjob"
	"github.com/lockstep/lockstep/ncclbind"
)

// The checks of this file are part of TestCallsForTraining.

func manyEqualsEach(t *testing.T, _, g *dist.Group) {
	common, own := rand.New(rand.NewPCG(2, 2)), rand.New(rand.NewPCG(3, uint64(g.Rank())))
	for _, shape := range []struct{ buffers, longest int }{{0, 1}, {1, 1}, {3, 4}, {40, 20}, {1000, 300}, {5, 100_000}} {
		var lists [][]float32
		var bufs []dist.Buffer
		for range shape.buffers {
			list := make([]float32, common.IntN(shape.longest+1))
			for i := range list {
				list[i] = own.Float32()
			}
			lists = append(lists, list)
		}
		common.Shuffle(len(lists), func(i, j int) { lists[i], lists[j] = lists[j], lists[i] })
		for _, list := range lists {
			bufs = append(bufs, dist.Slice(list))
		}
		want := slices.Concat(lists...)
		require.NoError(t, g.AllReduce(ctx, dist.Slice(want), dist.Avg))
		require.NoError(t, g.AllReduceMany(ctx, append(bufs, dist.Buffer{}), dist.Avg))
		require.True(t, slices.Equal(want, slices.Concat(lists...)), shape)
	}
}

func manyAllocatesNothing(t *testing.T, _, g *dist.Group) {
	if g.Backend() != "shm" {
		return
	}
	bufs := []dist.Buffer{floats(256), floats(20_000), floats(1)}
	var err error
	require.Zero(t, testjob.Allocations(50, func() { err = cmp.Or(err, g.AllReduceMany(ctx, bufs, dist.Sum)) }))
	require.NoError(t, err)
}

func manyChecksItsList(t *testing.T, _, g *dist.Group) {
	b := floats(10)
	for _, c := range []struct {
		want string
		bufs []dist.Buffer
	}{
		{"buffers 0 and 2 overlap", []dist.Buffer{b.Sub(4, 6), b.Sub(8, 10), b.Sub(0, 5)}},
		{"buffers 0 and 2 overlap", []dist.Buffer{b, b.Sub(3, 3), b}},
		{"buffer 1 holds int64 but an earlier one holds float32", []dist.Buffer{b, dist.Slice([]int{1})}},
		{"buffer 1: Sub(5, 11) is out of range", []dist.Buffer{floats(1), b.Sub(5, 11)}},
		{"Sum is not defined on bool", []dist.Buffer{dist.Slice([]bool{true})}},
	} {
		require.ErrorContains(t, g.AllReduceMany(ctx, c.bufs, dist.Sum), c.want)
	}
	require.NoError(t, g.AllReduceMany(ctx, []dist.Buffer{b.Sub(5, 10), b.Sub(7, 7), b.Sub(0, 5)}, dist.Sum))
}

// The lists differ in total size too, so that the ranks begin different algorithms.
func manyCatchesOtherLengths(t *testing.T, world, _ *dist.Group) {
	others := "rank 0"
	if world.Size() > 2 {
		others = fmt.Sprint("ranks ", control.ListRanks(slices.Delete(world.Ranks(), 1, 2)))
	}
	long := slices.Repeat([]int{7}, 100)
	for _, c := range []struct {
		usual, odd []int
		want       string
	}{
		{[]int{3, 5}, []int{5, 3}, "buffer 0 has length 3 on %s, has length 5 on rank 1"},
		{[]int{1, 2, 3}, []int{1, 300_000, 4}, "buffer 1 has length 2 on %s, has length 300000 on rank 1"},
		{[]int{300_000, 900}, []int{300_000, 901}, "buffer 1 has length 900 on %s, has length 901 on rank 1"},
		{[]int{2000}, nil, "buffer 0 has length 2000 on %s, is missing on rank 1"},
		{long, append(slices.Clone(long), 0), "buffer 100 is missing on %s, has length 0 on rank 1"},
		{long, slices.Concat(long[:63], []int{8, 6}, long[65:]), "buffer 63 has length 7 on %s, has length 8 on rank 1"},
	} {
		g, lengths := copyOf(t, world), c.usual
		if g.Rank() == 1 {
			lengths = c.odd
		}
		var bufs []dist.Buffer
		for _, n := range lengths {
			bufs = append(bufs, floats(n))
		}
		var mismatch *dist.MismatchError
		require.ErrorAs(t, g.AllReduceMany(ctx, bufs, dist.Sum), &mismatch)
		require.ErrorContains(t, mismatch, "call #1 differs: in AllReduceMany, "+fmt.Sprintf(c.want, others)+";")
		require.Equal(t, []int{1}, mismatch.Ranks)
		require.ErrorContains(t, g.Barrier(ctx), "unusable after an earlier failure")
	}
}

func TestManyNamesTheBufferBetweenHosts(t *testing.T) {
	job := testjob.Self(t, 5, "LOCKSTEP_BACKEND=tcp").On(testjob.NewHosts(t, 2))
	testjob.Direct.OnRanks(t, job, func() {
		world, err := dist.Init(ctx)
		require.NoError(t, err)
		manyCatchesOtherLengths(t, world, nil)
		require.NoError(t, dist.Finalize())
	})
}

func TestManyNamesTheRankWithDeviceMemory(t *testing.T) {
	var env []string
	if !testjob.IsRank() {
		env = gpudouble.Env(t, 2)
	}
	testjob.Direct.OnRanks(t, testjob.Self(t, 2, env...), func() {
		world, err := dist.Init(ctx, dist.WithBackend("nccl"))
		require.NoError(t, err)
		gpu, err := ncclbind.OpenDevice(dist.DeviceIndex())
		require.NoError(t, err)
		memory, err := ncclbind.Alloc[float32](gpu, 4)
		require.NoError(t, err)
		buf := []dist.Buffer{floats(4), dist.DeviceSlice[float32](memory.Ptr(), 4)}[world.Rank()]
		require.ErrorContains(t, copyOf(t, world).AllReduceMany(ctx, []dist.Buffer{buf}, dist.Sum),
			"the list has only host memory on rank 0, has device memory on rank 1")
		require.NoError(t, errors.Join(world.Barrier(ctx), memory.Free(), gpu.Close(), dist.Finalize()))
	})
}
