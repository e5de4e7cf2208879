package dist_test

import (
	"context"
	"errors"
	"os"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/engine/tagged"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func requireErrorOfType[E error](t *testing.T, err error, text string) E {
	t.Helper()
	typed, ok := errors.AsType[E](err)
	require.True(t, ok, "%v", err)
	require.ErrorContains(t, err, text)
	return typed
}

// finish waits for a call that has just been started.
func finish(w *dist.Work, err error) error {
	if err != nil {
		return err
	}
	return w.Wait(ctx)
}

// Ranks 0 and 2 share a host, and so do 1 and 3.
func TestTaggedMessagesFail(t *testing.T) {
	onEachTransport(t, func(t *testing.T, world *dist.Group) {
		me := world.Rank()
		// between runs the two sides on a new group, which the other ranks keep open meanwhile.
		between := func(peer int, opts []dist.Option, onZero, onPeer func(g *dist.Group)) {
			g := copyOf(t, world, opts...)
			switch me {
			case 0:
				onZero(g)
			case peer:
				onPeer(g)
			}
			require.NoError(t, world.Barrier(ctx))
			require.NoError(t, g.Close())
		}
		idle := func(*dist.Group) {}
		for _, peer := range []int{1, 2} {
			between(peer, nil, func(g *dist.Group) {
				err := finish(g.StartRecv(ctx, floats(99_999), dist.AnySource, 3))
				require.Equal(t, []int{0, peer}, requireErrorOfType[*dist.MismatchError](t, err, "sent float32×100000, but rank 0 has room for float32×99999").Ranks)
				_ = requireErrorOfType[*dist.MismatchError](t, g.Barrier(ctx), "tag 3")
				_ = requireErrorOfType[*dist.MismatchError](t, finish(g.StartSend(ctx, floats(1), peer, 0)), "earlier failure")
			}, func(g *dist.Group) {
				_ = requireErrorOfType[*dist.MismatchError](t, finish(g.StartSend(ctx, floats(100_000), 0, 3)), "has room for")
			})
			between(peer, nil, func(g *dist.Group) {
				_ = requireErrorOfType[*dist.MismatchError](t, finish(g.StartRecv(ctx, floats(9), peer, 0)), "sent 4-byte record×2")
			}, func(g *dist.Group) { _ = finish(g.StartSend(ctx, dist.Records(make([][4]byte, 2)), 0, 0)) }) // it may be eager
			between(peer, nil, func(g *dist.Group) {
				err := finish(g.StartSend(ctx, floats(100_000), peer, 0))
				require.Equal(t, peer, requireErrorOfType[*dist.PeerLostError](t, err, "with tag 0").Rank)
			}, func(g *dist.Group) { require.NoError(t, g.Close()) })
		}
		between(1, []dist.Option{dist.WithTimeout(200 * time.Millisecond)}, func(g *dist.Group) {
			recv, err := g.StartRecv(ctx, floats(1), 1, 5)
			require.NoError(t, err)
			time.Sleep(400 * time.Millisecond)
			start := time.Now()
			require.Equal(t, []int{1}, requireErrorOfType[*dist.TimeoutError](t, recv.Wait(ctx), "StartRecv from rank 1 with tag 5").Missing)
			require.GreaterOrEqual(t, time.Since(start), 200*time.Millisecond, "the timeout runs from Wait")
		}, idle)
		between(1, nil, func(g *dist.Group) {
			brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
			defer cancel()
			require.ErrorIs(t, finish(g.StartRecv(brief, floats(1), dist.AnySource, 0)), context.DeadlineExceeded)
		}, idle)
		between(2, nil, func(g *dist.Group) {
			doomed, cancel := context.WithCancel(ctx)
			send, err := g.StartSend(doomed, floats(100_000), 2, 0)
			require.NoError(t, err)
			cancel()
			require.ErrorIs(t, send.Wait(ctx), context.Canceled)
			require.ErrorContains(t, g.Barrier(ctx), "given up")
		}, idle)

		// A wildcard outlasts all peers but the last.
		g := copyOf(t, world)
		if me == 3 {
			time.Sleep(time.Second)
			require.NoError(t, finish(g.StartSend(ctx, floats(1), 0, 0)))
		}
		if me == 0 {
			require.NoError(t, finish(g.StartRecv(ctx, floats(1), dist.AnySource, 0)))
			_ = requireErrorOfType[*dist.PeerLostError](t, finish(g.StartRecv(ctx, floats(1), dist.AnySource, 0)), "from any rank")
		}
		require.NoError(t, g.Close())

		forgotten := copyOf(t, world)
		if me == 2 {
			require.NoError(t, finish(forgotten.StartSend(ctx, floats(1), 0, 8)))
		}
		require.NoError(t, world.Barrier(ctx))
		if me == 0 {
			recv, err := forgotten.StartRecv(ctx, floats(1), 1, 9)
			require.NoError(t, err)
			require.NoError(t, forgotten.Close())
			require.ErrorContains(t, recv.Wait(ctx), "cut short")
		}
		require.NoError(t, world.Barrier(ctx))
	}, func(t *testing.T, warnings []string) {
		requireOne(t, warnings, "rank 0 never received 1 tagged message", "StartRecv from rank 2 with tag 8")
	})
}

func TestATaggedMessageNamesAPeerThatIsKilled(t *testing.T) {
	if testjob.IsRank() {
		world, err := dist.Init(ctx)
		require.NoError(t, err)
		require.NoError(t, world.Barrier(ctx))
		if world.Rank() == 2 {
			require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGKILL))
		}
		err = finish(world.StartRecv(ctx, floats(1), dist.AnySource, 0))
		require.Equal(t, 2, requireErrorOfType[*dist.PeerLostError](t, err, "has ended").Rank)
		println("found the loss")
		return
	}
	require.Contains(t, testjob.Direct.Run(t, testjob.Self(t, 3)).Output, "found the loss")
}

func TestAFloodOfTaggedMessagesHoldsBoundedMemory(t *testing.T) {
	const size, count = 4000, tagged.MaxUnfinished - 1 // a gigabyte
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	testjob.Direct.OnRanks(t, testjob.Self(t, 2), joined(t, func(world *dist.Group) {
		g, buf := copyOf(t, world), dist.Slice(make([]byte, size))
		before := heap()
		if g.Rank() == 0 {
			// All the while, the receiver takes in whatever comes.
			for range count {
				_, err := g.StartSend(ctx, buf, 1, 0)
				require.NoError(t, err)
			}
			require.NoError(t, finish(g.StartSend(ctx, floats(1e4), 1, 1)))
			var err error
			for extra := 0; err == nil; extra++ {
				require.Less(t, extra, 100, "no more than 256 KiB may be finished")
				_, err = g.StartSend(ctx, buf, 1, 0)
			}
			require.ErrorContains(t, err, "262144 unfinished tagged messages")
		} else {
			require.NoError(t, finish(g.StartRecv(ctx, floats(1e4), 0, 1)))
		}
		require.Less(t, heap()-before, 64<<20)
		require.NoError(t, world.Barrier(ctx))
	}))
}

func TestAShortTaggedMessageAllocatesNothing(t *testing.T) {
	testjob.Direct.OnRanks(t, testjob.Self(t, 1), joined(t, func(world *dist.Group) {
		in, out := floats(8), floats(8)
		allocations := testjob.Allocations(1000, func() {
			if finish(world.StartSend(ctx, out, 0, 0)) != nil || finish(world.StartRecv(ctx, in, 0, 0)) != nil {
				t.Error("the message failed")
			}
		})
		require.Zero(t, allocations)
	}))
}

func TestRecordsAndPartsThatDiffer(t *testing.T) {
	onEachTransport(t, func(t *testing.T, world *dist.Group) {
		differs := func(text string, call func(g *dist.Group) error) {
			g := copyOf(t, world)
			_ = requireErrorOfType[*dist.MismatchError](t, call(g), text)
			require.NoError(t, world.Barrier(ctx))
			require.NoError(t, g.Close())
		}
		records := func(n int) dist.Buffer {
			if world.Rank() == 0 {
				return dist.Records(make([][5]byte, n))
			}
			return dist.Records(make([][6]byte, n))
		}
		ones, part := slices.Repeat([]int{1}, 4), floats(1+world.Rank()/3)
		differs("Broadcast(5-byte record×3, root 0)", func(g *dist.Group) error { return g.Broadcast(ctx, records(3), 0) })
		differs("record size", func(g *dist.Group) error { return g.AllGatherV(ctx, records(4), ones, records(1)) })
		differs("AllToAllV(6-byte record)", func(g *dist.Group) error { return g.AllToAllV(ctx, records(4), ones, records(4), ones) })
		differs("rank 1 sent 6-byte record×1, but rank 0 expects 5-byte record×1", func(g *dist.Group) error { return g.GatherV(ctx, records(4), ones, records(1), 0) })
		differs("rank 3 sent float32×2, but rank 1 expects float32×1", func(g *dist.Group) error { return g.GatherV(ctx, floats(4), ones, part, 1) })
		differs("rank 1 sent float32×1, but rank 3 expects float32×2", func(g *dist.Group) error { return g.ScatterV(ctx, part, floats(4), ones, 1) })
		differs("Scan(float32×2, Sum)", func(g *dist.Group) error { return g.Scan(ctx, part, dist.Sum) })
	}, func(t *testing.T, warnings []string) { require.Empty(t, warnings) })
}
