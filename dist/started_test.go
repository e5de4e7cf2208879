package dist_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/gpudouble"
	"github.com/lockstep/lockstep/internal/testing/testjob"
	"github.com/lockstep/lockstep/ncclbind"
)

// inTrainingJobs runs each check on a group of its own, in three jobs: on shared memory,
// there with one P, and through MPI.
func inTrainingJobs(t *testing.T, checks ...func(t *testing.T, world, g *dist.Group)) {
	for setting, ranks := range map[string]int{"LOCKSTEP_SHM=1": 2, "GOMAXPROCS=1": 3, "LOCKSTEP_SHM=0": 3} {
		t.Run(setting, func(t *testing.T) {
			l := testjob.Direct
			if setting == "LOCKSTEP_SHM=0" && !testjob.IsRank() {
				l = testjob.Launchers(t)[0]
			}
			l.OnRanks(t, testjob.Self(t, ranks, setting), func() {
				world, err := dist.Init(ctx, dist.WithTimeout(time.Minute))
				require.NoError(t, err)
				for _, check := range checks {
					check(t, world, copyOf(t, world))
					require.NoError(t, world.Barrier(ctx))
				}
				// Finalize must not wait for a call that no other rank makes.
				w := mustStart(t)(world.StartExchange(ctx, dist.From((world.Rank()+1)%ranks, floats(1))))
				require.NoError(t, dist.Finalize())
				require.Error(t, w.Wait(ctx))
				_, err = world.StartAllReduce(ctx, floats(1), dist.Sum)
				require.ErrorContains(t, err, "after Finalize")
			})
		})
	}
}

func TestCallsForTraining(t *testing.T) {
	inTrainingJobs(t,
		startedCallsKeepTheirOrder, startedCallsProgress, waitCanBeCancelled, refusalsTakeTheirTurn, startedMismatch,
		closeCutsStartedCallsShort, nonMembersStartNothing,
		manyEqualsEach, manyAllocatesNothing, manyChecksItsList, manyCatchesOtherLengths,
		bucketsReduceInAnyOrder, bucketsStartEarly, bucketsCheckTheirUse)
}

func TestBucketsOnTheDevice(t *testing.T) {
	var env []string
	if !testjob.IsRank() {
		env = gpudouble.Env(t, 2)
	}
	testjob.Direct.OnRanks(t, testjob.Self(t, 2, env...), func() {
		world, err := dist.Init(ctx, dist.WithBackend("nccl"))
		require.NoError(t, err)
		gpu, err := ncclbind.OpenDevice(dist.DeviceIndex())
		require.NoError(t, err)
		stream, err := gpu.NewStream()
		require.NoError(t, err)
		memory, err := ncclbind.Alloc[float32](gpu, 4)
		require.NoError(t, err)
		values := []float32{1, 2, 3, float32(world.Rank())}
		require.NoError(t, ncclbind.Upload(memory, values, stream))

		all := dist.DeviceSlice[float32](memory.Ptr(), 4).OnStream(stream.Handle())
		buckets, err := dist.NewBuckets(world, []dist.Buffer{all.Sub(3, 4), all.Sub(2, 3), all.Sub(0, 2)}, dist.Sum, 8)
		require.NoError(t, err)
		require.NoError(t, buckets.Wait(ctx))
		require.NoError(t, ncclbind.Download(values, memory, stream))
		require.Equal(t, []float32{2, 4, 6, 1}, values)
		require.NoError(t, errors.Join(memory.Free(), stream.Close(), gpu.Close(), dist.Finalize()))
	})
}

func mustStart(t *testing.T) func(*dist.Work, error) *dist.Work {
	return func(w *dist.Work, err error) *dist.Work {
		t.Helper()
		require.NoError(t, err)
		return w
	}
}

func endedContext() context.Context {
	ended, cancel := context.WithCancel(ctx)
	cancel()
	return ended
}

// Each call reads what the one before wrote. Every rank decides for itself which to start.
func startedCallsKeepTheirOrder(t *testing.T, _, g *dist.Group) {
	n, rank, rng := g.Size(), g.Rank(), rand.New(rand.NewPCG(1, uint64(g.Rank())))
	for _, count := range slices.Repeat([]int{1, 300, 1, 20_000}, 3) {
		whole, part, passed := slices.Repeat([]int{rank + 1}, n*count), make([]int, count), make([]int, count)
		w, p, q := dist.Slice(whole), dist.Slice(part), dist.Slice(passed)
		ring := []dist.Transfer{dist.To((rank+1)%n, p), dist.From((rank+n-1)%n, q)}
		var works []*dist.Work
		step := func(start func() (*dist.Work, error), call func() error) {
			if rng.IntN(3) > 0 {
				works = append(works, mustStart(t)(start()))
			} else {
				require.NoError(t, call())
			}
		}
		step(func() (*dist.Work, error) { return g.StartAllReduce(ctx, w, dist.Sum) }, func() error { return g.AllReduce(ctx, w, dist.Sum) })
		step(func() (*dist.Work, error) { return g.StartReduceScatter(ctx, p, w, dist.Sum) }, func() error { return g.ReduceScatter(ctx, p, w, dist.Sum) })
		step(func() (*dist.Work, error) { return g.StartExchange(ctx, ring...) }, func() error { return g.Exchange(ctx, ring...) })
		clear(ring) // a started call has its own copy
		step(func() (*dist.Work, error) { return g.StartAllGather(ctx, w, q) }, func() error { return g.AllGather(ctx, w, q) })
		for _, work := range slices.Backward(works) {
			require.NoError(t, work.Wait(ctx))
			require.NoError(t, work.Wait(endedContext()), "a result outranks the context")
		}
		require.True(t, slices.Equal(slices.Repeat([]int{n * n * (n + 1) / 2}, n*count), whole))
	}
}

func startedCallsProgress(t *testing.T, world, g *dist.Group) {
	data := slices.Repeat([]float32{1}, 100_000)
	if g.Rank() == 0 {
		// The others finish theirs while this rank is in a call on another group.
		w := mustStart(t)(g.StartAllReduce(ctx, dist.Slice(data), dist.Sum))
		require.NoError(t, world.Barrier(ctx))
		require.NoError(t, w.Wait(ctx))
	} else {
		require.NoError(t, g.AllReduce(ctx, dist.Slice(data), dist.Sum))
		require.NoError(t, world.Barrier(ctx))
	}

	// All ranks compute and never block. A Wait whose context has ended only looks.
	w, ended := mustStart(t)(g.StartAllReduce(ctx, dist.Slice(data), dist.Sum)), endedContext()
	for deadline := time.Now().Add(time.Minute); w.Wait(ended) != nil; {
		require.True(t, time.Now().Before(deadline), "the call made no progress")
	}
	require.EqualValues(t, g.Size()*g.Size(), data[len(data)-1])
	require.Greater(t, runtime.GOMAXPROCS(0), 1, "the worker needs a P of its own")
}

func waitCanBeCancelled(t *testing.T, world, g *dist.Group) {
	x := []int{1}
	if g.Rank() > 0 {
		require.NoError(t, world.Barrier(ctx))
		require.NoError(t, g.AllReduce(ctx, dist.Slice(x), dist.Sum))
		return
	}
	w := mustStart(t)(g.StartAllReduce(ctx, dist.Slice(x), dist.Sum))
	brief, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, w.Wait(brief), context.DeadlineExceeded)
	require.ErrorContains(t, w.Wait(nil), "the context is nil") //nolint:staticcheck // that is the test
	require.NoError(t, world.Barrier(ctx))
	require.NoError(t, w.Wait(ctx))
	require.Equal(t, []int{g.Size()}, x)
}

// Rank 0 refuses calls while one is outstanding, and the others when none is.
func refusalsTakeTheirTurn(t *testing.T, world, g *dist.Group) {
	x := []int{1}
	if g.Rank() > 0 {
		require.NoError(t, world.Barrier(ctx))
		require.NoError(t, g.AllReduce(ctx, dist.Slice(x), dist.Sum))
	} else {
		mustStart(t)(g.StartAllReduce(ctx, dist.Slice(x), dist.Sum))
	}
	_, err := g.StartAllReduce(ctx, floats(1), dist.Xor)
	require.ErrorContains(t, err, "Xor is not defined on float32")
	_, err = g.StartAllGather(ctx, floats(1), floats(1))
	require.ErrorContains(t, err, "its length must be")
	_, err = g.StartReduceScatter(endedContext(), floats(1), floats(g.Size()), dist.Sum)
	require.ErrorIs(t, err, context.Canceled)
	_, err = g.StartExchange(ctx, dist.To(99, floats(1)))
	require.ErrorContains(t, err, "dest 99 is out of range")
	require.ErrorIs(t, g.Barrier(endedContext()), context.Canceled)
	if g.Rank() == 0 {
		require.NoError(t, world.Barrier(ctx))
	}
	require.NoError(t, g.AllReduce(ctx, dist.Slice(x), dist.Sum))
	require.Equal(t, []int{g.Size() * g.Size()}, x)
}

func startedMismatch(t *testing.T, _, g *dist.Group) {
	first := mustStart(t)(g.StartAllReduce(ctx, floats(1+g.Rank()), dist.Sum))
	second := mustStart(t)(g.StartAllReduce(ctx, floats(1), dist.Sum))
	for _, err := range []error{g.Barrier(ctx), second.Wait(ctx), first.Wait(ctx)} {
		require.ErrorAs(t, err, new(*dist.MismatchError))
	}
}

func closeCutsStartedCallsShort(t *testing.T, world, g *dist.Group) {
	cancelled := copyOf(t, world)
	if g.Rank() > 0 {
		return
	}
	first := mustStart(t)(g.StartAllReduce(ctx, floats(1), dist.Sum))
	second := mustStart(t)(g.StartAllReduce(ctx, floats(1), dist.Sum))
	require.NoError(t, g.Close())
	require.ErrorContains(t, first.Wait(endedContext()), "cut short")
	require.ErrorContains(t, second.Wait(endedContext()), "cut short")
	_, err := g.StartAllReduce(ctx, floats(1), dist.Sum)
	require.ErrorContains(t, err, "after Close")

	governing, cancel := context.WithCancel(ctx)
	w := mustStart(t)(cancelled.StartAllReduce(governing, floats(1), dist.Sum))
	cancel()
	require.ErrorIs(t, w.Wait(ctx), context.Canceled)
}

func nonMembersStartNothing(t *testing.T, _, g *dist.Group) {
	sub, err := g.NewGroup(ctx, []int{0})
	require.NoError(t, err)
	x := []int{7}
	require.NoError(t, mustStart(t)(sub.StartAllReduceMany(ctx, []dist.Buffer{dist.Slice(x)}, dist.Sum)).Wait(ctx))
	require.Equal(t, []int{7}, x)
	_, err = sub.StartExchange(ctx)
	if g.Rank() > 0 {
		require.ErrorContains(t, err, "not a member")
	}
	require.ErrorContains(t, (*dist.Work)(nil).Wait(ctx), "never started")
}

// An ended context is no bad argument, so the peer of such a message goes on waiting.
func TestAMessageWithAnEndedContextCanBeSentLater(t *testing.T) {
	testjob.Direct.OnRanks(t, testjob.Self(t, 2), func() {
		world, err := dist.Init(ctx, dist.WithTimeout(time.Minute))
		require.NoError(t, err)
		x := []int{world.Rank()}
		if world.Rank() == 0 {
			require.NoError(t, world.Exchange(ctx, dist.From(1, dist.Slice(x))))
		} else {
			_, err := world.StartExchange(endedContext(), dist.To(0, dist.Slice(x)))
			require.ErrorIs(t, err, context.Canceled)
			time.Sleep(1500 * time.Millisecond) // longer than a peer waits after a bad argument
			require.NoError(t, world.Exchange(ctx, dist.To(0, dist.Slice(x))))
		}
		require.Equal(t, []int{1}, x)
		require.NoError(t, dist.Finalize())
	})
}
