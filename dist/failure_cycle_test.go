package dist_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// A cycleCase runs on five ranks, with two groups of all of them.
type cycleCase struct {
	name    string
	timeout time.Duration
	run     func(g, other *dist.Group) error
	// The failing ranks get a MismatchError, or a TimeoutError if mismatch is nil.
	failing, mismatch []int
	says              []string
}

const (
	long = time.Minute
	// unbuffered is a count at which a Send waits for its Recv.
	unbuffered = 1 << 23
)

var everyRank = []int{0, 1, 2, 3, 4}

// byRank returns a run in which each rank makes its own call, or none.
func byRank(calls map[int]func(g, other *dist.Group) error) func(g, other *dist.Group) error {
	return func(g, other *dist.Group) error {
		if call := calls[g.Rank()]; call != nil {
			return call(g, other)
		}
		return nil
	}
}

type calls = map[int]func(g, other *dist.Group) error

func recvFrom(source int) func(g, _ *dist.Group) error {
	return func(g, _ *dist.Group) error { return g.Recv(ctx, floats(1), source) }
}

func barrier(g, _ *dist.Group) error { return g.Barrier(ctx) }

var cycleCases = []cycleCase{{
	name: "both receive first", timeout: long,
	run:     byRank(calls{0: recvFrom(3), 3: recvFrom(0)}),
	failing: []int{0, 3}, mismatch: []int{0, 3},
	says: []string{"dist: deadlock: ranks 0, 3 (", "rank 0 waits for rank 3 in Recv at failure_cycle_test.go:", "rank 3 waits for rank 0 in Recv at", "one Exchange"},
}, {
	name: "both send first", timeout: long,
	run: func(g, _ *dist.Group) error {
		if g.Rank() != 1 && g.Rank() != 2 {
			return nil
		}
		err := g.Send(ctx, floats(unbuffered), 3-g.Rank())
		for err == nil { // a socket can take much
			err = g.Send(ctx, floats(unbuffered), 3-g.Rank())
		}
		return err
	},
	failing: []int{1, 2}, mismatch: []int{1, 2},
	says: []string{"rank 1 waits for rank 2 in Send"},
}, {
	name: "the sender is in a barrier", timeout: long,
	run:     byRank(calls{0: barrier, 1: barrier, 2: recvFrom(4), 3: barrier, 4: barrier}),
	failing: everyRank, mismatch: []int{2, 4},
	says: []string{"rank 2 waits for rank 4 in Recv", "rank 4 waits for rank 2 in Barrier #1"},
}, {
	name: "a ring, and a rank that waits for it", timeout: long,
	run: byRank(calls{0: recvFrom(2), 2: recvFrom(4), 4: recvFrom(1), 3: recvFrom(0), 1: func(g, _ *dist.Group) error {
		return g.Exchange(ctx, dist.From(0, floats(1)), dist.To(3, floats(0)))
	}}),
	failing: everyRank, mismatch: []int{0, 1, 2, 4},
	says: []string{"rank 4 waits for rank 1 in Recv", "rank 1 waits for rank 0 in Exchange"},
}, {
	name: "a chain that ends in a slow rank", timeout: long,
	run: func(g, _ *dist.Group) error {
		if g.Rank() == 0 {
			time.Sleep(3 * time.Second)
		} else if err := g.Recv(ctx, floats(1), g.Rank()-1); err != nil {
			return err
		}
		if g.Rank() < 4 {
			if err := g.Send(ctx, floats(1), g.Rank()+1); err != nil {
				return err
			}
		}
		return g.Barrier(ctx)
	},
}, {
	name: "a goroutine ends a cycle across groups", timeout: long,
	run: byRank(calls{
		0: func(g, other *dist.Group) error {
			sent := make(chan error)
			time.AfterFunc(3*time.Second, func() { sent <- other.Send(ctx, floats(1), 4) })
			return errors.Join(g.Recv(ctx, floats(1), 4), <-sent)
		},
		4: func(g, other *dist.Group) error {
			return errors.Join(other.Recv(ctx, floats(1), 0), g.Send(ctx, floats(1), 0))
		},
	}),
}, {
	name: "a deadline", timeout: long,
	run: byRank(calls{1: recvFrom(4), 4: func(g, _ *dist.Group) error {
		soon, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		return g.Recv(soon, floats(1), 1)
	}}),
	failing: []int{1, 4},
	says:    []string{"reached its context's deadline", "wait in a cycle on group [0-4]: rank 1 waits for rank 4 in Recv"},
}}

// acrossGroups runs alone, since the calls of other goroutines would make further cycles.
var acrossGroups = cycleCase{
	name: "across groups", timeout: 2 * time.Second,
	run: func(g, other *dist.Group) error {
		if g.Rank() != 3 {
			return errors.Join(g.Barrier(ctx), other.Close())
		}
		_ = other.Barrier(ctx) // until the others close it
		return g.Barrier(ctx)
	},
	failing: everyRank,
	says:    []string{"timed out after 2s", "wait in a cycle: ", "in Barrier #1 on group [0-4]", "reorder these calls"},
}

// TestCycles runs the cases side by side, and then has the warning name a cycle.
func TestCycles(t *testing.T) {
	for _, name := range []string{"shm", "tcp-hosts", "openmpi-hosts"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := failureSettings[name]
			l, job := testjob.Direct, testjob.Self(t, 5, s.env...)
			if s.hosts && !testjob.IsRank() {
				job = job.On(testjob.NewHosts(t, 3), 0, 1, 2, 0, 1)
			}
			if s.launcher != nil && !testjob.IsRank() {
				l = s.launcher(t, job.Hosts)
			}
			out := l.OnRanks(t, job, func() {
				world, err := dist.Init(ctx)
				require.NoError(t, err)
				runCycleCases(t, world, cycleCases...)
				runCycleCases(t, world, acrossGroups)
				warnOfCycle(t, world)
				require.NoError(t, dist.Finalize())
			})
			if !testjob.IsRank() {
				require.Regexp(t, `has waited 1s on rank \d .*wait in a cycle: rank 0 waits for rank 4 in Recv on group \[0, 4\] at \S+, rank 4 waits for rank 0 in Barrier #1 on group \[4, 0\]`, out)
			}
		})
	}
}

func runCycleCases(t *testing.T, world *dist.Group, cases ...cycleCase) {
	var wg sync.WaitGroup
	defer wg.Wait()
	begin := make(chan struct{})
	defer close(begin)
	for _, c := range cases {
		g, other := copyOf(t, world, dist.WithTimeout(c.timeout)), copyOf(t, world, dist.WithTimeout(long))
		wg.Go(func() {
			<-begin
			c.check(t, g, other)
		})
	}
	require.NoError(t, world.Barrier(ctx))
}

func (c *cycleCase) check(t *testing.T, g, other *dist.Group) {
	err := c.run(g, other)
	if !slices.Contains(c.failing, g.Rank()) {
		assert.NoError(t, err, c.name)
		return
	}
	var mismatch *dist.MismatchError
	if c.mismatch == nil {
		assert.ErrorAs(t, err, new(*dist.TimeoutError), c.name)
	} else if assert.ErrorAs(t, err, &mismatch, c.name) {
		assert.Equal(t, c.mismatch, mismatch.Ranks, c.name)
	}
	for _, text := range c.says {
		assert.ErrorContains(t, err, text, c.name)
	}
}

func warnOfCycle(t *testing.T, world *dist.Group) {
	g, other := groupOf(t, world, []int{0, 4}), groupOf(t, world, []int{4, 0})
	control.WarnAfter = time.Second
	require.NoError(t, world.Barrier(ctx))
	soon, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	switch world.Rank() {
	case 0:
		require.Error(t, g.Recv(soon, floats(1), 1))
	case 4:
		require.Error(t, other.Barrier(soon))
	}
	control.WarnAfter = time.Minute
	require.NoError(t, world.Barrier(ctx))
}
