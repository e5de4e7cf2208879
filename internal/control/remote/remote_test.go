package remote

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/control"
)

func as[E error](t *testing.T, err error) E {
	t.Helper()
	e, ok := errors.AsType[E](err)
	require.True(t, ok, "%v is no %T", err, e)
	return e
}

func TestTheMissingAreExact(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range []int{2, 3, 5, 16, 18, 19, 50} {
		// Rank 0 is always among them, and up to all but one of the relays.
		missing := slices.Concat(random.Perm(size - 1)[:random.IntN(size-1)], []int{-1})
		for i := range missing {
			missing[i]++
		}
		slices.Sort(missing)
		play(t, size, 100*time.Millisecond, func(t *testing.T, all players) {
			for _, rank := range missing {
				all[rank].silent.Store(random.IntN(2) == 0)
			}
			start := time.Now()
			for rank, err := range all.each(missing, waitInVain) {
				require.Equal(t, missing, as[*control.TimeoutError](t, err).Missing, "rank %d of %d: %v", rank, size, err)
			}
			require.Less(t, time.Since(start), 1600*time.Millisecond)
		})
	}
}

func TestARankThatWaitsForTheFrozenOneIsNotBlamed(t *testing.T) {
	play(t, 3, time.Second, func(t *testing.T, all players) {
		require.NoError(t, all[0].call(t.Context(), control.Barrier, func() bool { return true }))
		require.NoError(t, all[2].monitor.Begin(t.Context(), &control.Header{Call: control.Barrier}, nil))
		errs := all.each([]int{2}, func(p *player) error {
			if p == all[1] {
				return p.call(control.WithoutTimeout(t.Context()), control.Barrier, inVain)
			}
			return waitInVain(p)
		})
		require.ErrorContains(t, errs[0], "Barrier #2 on group g timed out after 1s: rank 2 (node2) stopped in the middle of it;")
		require.Equal(t, []int{2}, as[*control.TimeoutError](t, errs[1]).Missing)
	})
}

func TestTheLostAreFoundBehindFrozenRanks(t *testing.T) {
	for name, depart := range map[string]func(p *player){
		"killed":    (*player).kill,
		"closed":    func(p *player) { p.table.Release() },
		"finalized": func(p *player) { p.table.Release(); p.kill() },
		"forgotten": func(p *player) {
			p.table.Release()
			for id := range uint64(len(p.agent.closed)) {
				p.agent.Open(2+id, []int{0}, 0, control.NewPrivateTable(0, 1)).Release()
			}
		},
	} {
		for _, after := range []time.Duration{0, 2 * time.Second} {
			play(t, 20, time.Hour, func(t *testing.T, all players) {
				// They stand between rank 0 and every waiter, and on the paths of a failure.
				frozen := []int{1, 2, 12, 16, 17, 18, 19}
				for _, rank := range frozen {
					all[rank].silent.Store(true)
				}
				start := time.Now()
				time.AfterFunc(after, func() { depart(all[0]) })
				for _, err := range all.each(append(frozen, 0), waitInVain) {
					require.Equal(t, 0, as[*control.PeerLostError](t, err).Rank, name)
				}
				require.Less(t, time.Since(start)-after, 3*time.Second, name)
			})
		}
	}
}

func TestARankThatHasDoneItsPartMayGo(t *testing.T) {
	play(t, 3, time.Hour, func(t *testing.T, all players) {
		start := time.Now()
		for _, err := range all.each(nil, func(p *player) error {
			stay := map[bool]time.Duration{true: time.Second, false: time.Minute}[p == all[0]]
			err := p.call(t.Context(), control.Barrier, func() bool { return time.Since(start) > stay })
			p.table.Release()
			p.kill()
			return err
		}) {
			require.NoError(t, err)
		}
	})
}

func TestALibrarysErrorGetsItsRank(t *testing.T) {
	fail := func(p *player) error {
		defer p.monitor.End()
		return errors.Join(p.monitor.Begin(context.Background(), &control.Header{Call: control.Barrier}, nil), p.monitor.Fail(errReset))
	}
	play(t, 30, time.Hour, func(t *testing.T, all players) {
		all[7].kill()
		for _, err := range all.each([]int{7}, func(p *player) error { defer p.kill(); return fail(p) }) {
			require.Equal(t, 7, as[*control.PeerLostError](t, err).Rank)
		}
	})
	play(t, 3, time.Hour, func(t *testing.T, all players) {
		all[1].silent.Store(true)
		require.Equal(t, []int{1}, as[*control.TimeoutError](t, fail(all[0])).Missing)
	})
	play(t, 3, time.Hour, func(t *testing.T, all players) {
		require.ErrorIs(t, fail(all[0]), errReset)
		require.ErrorContains(t, waitInVain(all[2]), "failed on rank 0 (node0): connection reset")
	})
}

func TestARankThatIsSlowToMakeTheGroupIsNotLost(t *testing.T) {
	play(t, 2, time.Hour, func(t *testing.T, all players) {
		ranks := []int{0, 1}
		m := control.NewMonitor(control.Config{Ranks: ranks}, all[0].agent.Open(2, ranks, 0, control.NewPrivateTable(0, 2)))
		time.AfterFunc(time.Second, func() { all[1].agent.Open(2, ranks, 1, control.NewPrivateTable(1, 2)) })
		require.NoError(t, m.Begin(t.Context(), &control.Header{Call: control.Barrier}, nil))
		require.ErrorIs(t, m.Fail(errReset), errReset)
	})
}

func TestARefusalReachesAllWaiters(t *testing.T) {
	play(t, 20, time.Hour, func(t *testing.T, all players) {
		start := time.Now()
		time.AfterFunc(time.Second, func() {
			_ = all[5].monitor.Begin(t.Context(), &control.Header{Call: control.Barrier}, errors.New("bad root"))
		})
		for _, err := range all.each([]int{5}, waitInVain) {
			require.Equal(t, []int{5}, as[*control.MismatchError](t, err).Ranks)
			require.ErrorContains(t, err, "bad root")
		}
		require.Less(t, time.Since(start), 1200*time.Millisecond)
	})
}

func TestABadSendEndsItsRecvUnlessItIsRetried(t *testing.T) {
	play(t, 2, time.Minute/2, func(t *testing.T, all players) {
		send := func(invalid error) {
			_ = all[0].monitor.Begin(t.Context(), &control.Header{Call: control.Send}, invalid)
			all[0].monitor.End()
		}
		go func() {
			send(errors.New("first"))
			time.Sleep(900 * time.Millisecond)
			send(nil)
			time.Sleep(5 * time.Second)
			send(errors.New("second"))
		}()
		err := all[1].call(t.Context(), control.Recv, inVain, 0)
		require.ErrorContains(t, as[*control.MismatchError](t, err), "rank 0 (node0) did not join it, after this error in Send: second")
	})
}

func TestARecvWatchesOnlyItsSource(t *testing.T) {
	play(t, 20, time.Hour, func(t *testing.T, all players) {
		all[4].kill()
		time.AfterFunc(2*time.Minute, all[9].kill) // when an idle line would long be closed
		start := time.Now()
		require.Equal(t, 9, as[*control.PeerLostError](t, all[3].call(t.Context(), control.Recv, inVain, 9)).Rank)
		require.WithinRange(t, time.Now(), start.Add(2*time.Minute), start.Add(2*time.Minute+3*time.Second))
	})
}

func TestAFailureLeavesItsNode(t *testing.T) {
	// Ranks 1, 2, 4 and 8 are on the node of rank 0, and in no call.
	playSharing(t, 10, 9, time.Minute/2, func(t *testing.T, all players) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		go func() { _ = all[0].call(ctx, control.Recv, inVain, 1) }()
		start := time.Now()
		require.ErrorContains(t, all[9].call(t.Context(), control.Recv, inVain, 3), "was given up by rank 0")
		require.Less(t, time.Since(start), 1200*time.Millisecond)
	})
}

func TestCostsStayLowInALargeJob(t *testing.T) {
	const size = 100
	play(t, size, 2*time.Second, func(t *testing.T, all players) {
		most := func(count func(p *player) int64) (most int64) {
			for _, p := range all {
				most = max(most, count(p))
			}
			return most
		}
		dials := func(p *player) int64 { return p.dials.Load() }
		time.Sleep(time.Minute)
		require.Zero(t, most(dials), "an idle job is silent")

		var waitingDials, waitingWrites atomic.Int64
		time.AfterFunc(1900*time.Millisecond, func() {
			waitingDials.Store(most(dials))
			waitingWrites.Store(most(func(p *player) int64 { return p.writes.Load() }))
		})
		for _, err := range all.each([]int{0}, waitInVain) {
			require.Equal(t, []int{0}, as[*control.TimeoutError](t, err).Missing)
		}
		require.LessOrEqual(t, waitingDials.Load(), int64(3))
		require.LessOrEqual(t, waitingWrites.Load(), int64(20))
		require.LessOrEqual(t, most(dials), int64(2*11+7+3), "2√n for the query, and log n for the failure")

		time.Sleep(3 * idleAfter)
		require.Zero(t, most(func(p *player) int64 {
			p.agent.mu.Lock()
			defer p.agent.mu.Unlock()
			return int64(len(p.agent.conns) + len(p.table.watchers))
		}))
	})
}

func TestAQueryDialsFewWhenAllHaveArrived(t *testing.T) {
	const size, root = 144, 12 + 1
	for name, c := range map[string]struct {
		stuck, silent []int
		text          string
	}{
		"all wait":       {text: "every rank arrived, but the data did not"},
		"half are stuck": {stuck: rand.New(rand.NewPCG(3, 4)).Perm(size)[:size/2], text: "stopped in the middle of it"},
		"one is silent":  {silent: []int{5}, text: "rank 5 (node5) gave no answer"},
	} {
		play(t, size, time.Second, func(t *testing.T, all players) {
			for _, rank := range c.stuck {
				require.NoError(t, all[rank].monitor.Begin(t.Context(), &control.Header{Call: control.Barrier}, nil))
			}
			for _, rank := range c.silent {
				all[rank].silent.Store(true)
			}
			start, missing := time.Now(), slices.Sorted(slices.Values(slices.Concat(c.stuck, c.silent)))
			for _, err := range all.each(missing, waitInVain) {
				require.ErrorContains(t, err, c.text, name)
				require.Equal(t, missing, as[*control.TimeoutError](t, err).Missing, name)
			}
			require.Less(t, time.Since(start), 2500*time.Millisecond, name)
			var most int64
			for _, p := range all {
				most = max(most, p.dials.Load())
			}
			t.Logf("%s: a rank dials at most %d of %d", name, most, size)
			require.LessOrEqual(t, most, int64(3*root+8+3), "%s: √n each for relays, its block and other blocks, and log n for the failure", name)
		})
	}
}

func TestARankThatSticksLateIsFoundBehindARelayThatFreezes(t *testing.T) {
	play(t, 36, time.Second, func(t *testing.T, all players) {
		const relay, stuck = 7, 9 // rank 0 asks the first of each block of 7
		ctx := control.WithoutTimeout(t.Context())
		start := time.Now()
		time.AfterFunc(1200*time.Millisecond, func() { all[relay].silent.Store(true) })
		errs := all.each(nil, func(p *player) error {
			if p == all[0] {
				return waitInVain(p)
			}
			return p.call(ctx, control.Barrier, func() bool {
				if p == all[stuck] && time.Since(start) > 1100*time.Millisecond {
					time.Sleep(5 * time.Second)
				}
				return time.Since(start) > 5*time.Second
			})
		})
		require.Contains(t, as[*control.TimeoutError](t, errs[0]).Missing, stuck)
	})
}

func TestOneRankSpeaks(t *testing.T) {
	for _, harm := range []func(p *player){func(*player) {}, (*player).kill, func(p *player) { p.silent.Store(true) }} {
		play(t, 12, time.Hour, func(t *testing.T, all players) {
			harm(all[0])
			var speakers []int
			for rank, err := range all.each([]int{0}, func(p *player) error { return map[bool]error{false: errReset}[p.agent.ClaimReport()] }) {
				if err == nil {
					speakers = append(speakers, rank)
				}
			}
			require.Len(t, speakers, 1)
			all[speakers[0]].agent.End()
			time.Sleep(time.Millisecond)
			for rank := 1; rank < len(all); rank++ {
				require.True(t, rank == speakers[0] || all[rank].agent.Ended() == speakers[0])
			}
		})
	}
}

func TestAnEndlessMessageIsCutOff(t *testing.T) {
	play(t, 2, time.Hour, func(t *testing.T, all players) {
		near, far := net.Pipe()
		all[0].agent.Serve(1, far)
		n, err := near.Write(bytes.Repeat([]byte{' '}, 2*messageLimit))
		require.Error(t, err)
		require.LessOrEqual(t, n, messageLimit)
	})
}

func FuzzMessage(f *testing.F) {
	for _, m := range []message{
		{Kind: ask, Group: 1}, {Kind: relayAsk, Group: 1, Ranks: []int{0, 2}}, {Kind: claim}, {Kind: end},
		{Kind: update, Group: 1, Reports: []report{{2, control.Status{Presence: control.Gone, Position: 3}}}},
		{Kind: update, Group: 1, Failure: &control.Failure{Kind: control.Lost, Ranks: []int{2}}},
		{Kind: update, Group: 1, Failure: &control.Failure{Kind: control.Lost}},
		{Kind: update, Group: 1, Failure: &control.Failure{Kind: control.TimedOut, Ranks: []int{1 << 30}}},
	} {
		f.Add(m.encode())
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		play(t, 3, time.Millisecond, func(t *testing.T, all players) {
			near, far := net.Pipe()
			all[0].agent.Serve(1, far)
			_, _ = near.Write(text) // it may hang up
			require.Error(t, waitInVain(all[0]))
		})
	})
}
