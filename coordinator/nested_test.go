package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/coordinator"
	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

const dirVariable = "LOCKSTEP_TEST_DIR"

// A nest is one of five ranks.
type nest struct {
	*testing.T
	*coordinator.Coordinator
	world *dist.Group
	logs  int
}

func TestNestedPriorityExecution(t *testing.T) {
	for name, placement := range map[string][]int{"one host": nil, "three hosts": {0, 0, 1, 1, 2}, "mpi on two hosts": {0, 0, 0, 1, 1}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l, job := testjob.Direct, testjob.Self(t, 5, dirVariable+"="+t.TempDir(), "LOCKSTEP_UCC_LIBRARY=")
			if placement != nil && !testjob.IsRank() {
				job = job.On(testjob.NewHosts(t, slices.Max(placement)+1), placement...)
				if strings.HasPrefix(name, "mpi") {
					l = testjob.Launchers(t)[0]
				}
			}
			l.OnRanks(t, job, func() {
				n := &nest{T: t, Coordinator: start(t), world: dist.World()}
				for _, check := range []func(){
					n.worldInWorld, n.nodeInWorld, n.worldInNode, n.threeDeep, n.nodeInLeaders, n.onlyOnAColdCache, n.sideBySide,
					n.passesOnFailures, n.endsWithExecutorOrContext, n.pausesTimeouts, n.keepsDeadlines, n.endsAnExecutorsDeadlock,
				} {
					check()
					require.NoError(t, n.BlockAll(ctx))
				}
				require.NoError(t, dist.Finalize())
			})
		})
	}
}

// order returns the world ranks in the order in which they ran the function that run is given.
// Each rank must run it once. Those that are slow would come last if nobody waited for them.
func (n *nest) order(run func(fn func() error) error, slow ...int) (ranks []int) {
	n.logs++
	path := filepath.Join(os.Getenv(dirVariable), fmt.Sprint(n.logs))
	log, err := os.OpenFile(path, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	require.NoError(n, err)
	require.NoError(n, run(func() error {
		if slices.Contains(slow, n.Rank()) {
			time.Sleep(100 * time.Millisecond)
		}
		_, err := log.Write([]byte{byte(n.Rank())})
		return err
	}))
	require.NoError(n, errors.Join(log.Close(), n.BlockAll(ctx)))
	text, err := os.ReadFile(path)
	require.NoError(n, err)
	for _, rank := range text {
		ranks = append(ranks, int(rank))
	}
	require.ElementsMatch(n, n.world.Ranks(), ranks)
	return ranks
}

func (n *nest) on(g *dist.Group, executor int, fn func() error) func() error {
	return func() error { return n.In(g).PriorityExecution(ctx, executor, fn) }
}

func (n *nest) group(ranks []int, opts ...dist.Option) *dist.Group {
	g, err := n.world.NewGroup(ctx, ranks, opts...)
	require.NoError(n, err)
	require.NoError(n, n.BlockAll(ctx))
	return g
}

// firstOnNode returns the local rank that comes first in order, other than the given world rank.
func firstOnNode(order []int, except int) int {
	node := dist.NodeGroup().Ranks()
	first := slices.IndexFunc(order, func(rank int) bool { return rank != except && slices.Contains(node, rank) })
	return slices.Index(node, order[first])
}

func (n *nest) worldInWorld() {
	same := n.order(func(fn func() error) error { return n.on(n.world, 3, n.on(n.world, 3, fn))() }, 3)
	require.Equal(n, 3, same[0])
	other := n.order(func(fn func() error) error { return n.on(n.world, 1, n.on(n.world, 4, fn))() }, 1, 4)
	require.Equal(n, []int{1, 4}, other[:2])
}

func (n *nest) nodeInWorld() {
	for _, outer := range []int{0, 1} {
		order := n.order(func(fn func() error) error { return n.on(n.world, outer, n.on(dist.NodeGroup(), 0, fn))() }, 0, 2, 3)
		require.Equal(n, outer, order[0])
		require.Zero(n, firstOnNode(order, 1))
	}
}

func (n *nest) worldInNode() {
	leaders, err := dist.AllGatherObjects(ctx, n.world, n.IsNodeMaster() && dist.LocalSize() > 1)
	require.NoError(n, err)
	for range 2 {
		order := n.order(func(fn func() error) error { return n.on(dist.NodeGroup(), 0, n.on(n.world, 1, fn))() }, 1)
		require.Equal(n, 1, slices.DeleteFunc(order, func(rank int) bool { return leaders[rank] })[0])
	}
}

func (n *nest) threeDeep() {
	order := n.order(func(fn func() error) error { return n.on(n.world, 4, n.on(n.world, 0, n.on(n.world, 2, fn)))() }, 4, 0, 2)
	require.Equal(n, []int{4, 0, 2}, order[:3])
}

// nodeInLeaders has a call that is nested on only one of its members.
func (n *nest) nodeInLeaders() {
	leaders, err := n.world.Split(ctx, -n.LocalRank(), 0)
	require.NoError(n, err)
	order := n.order(func(fn func() error) error {
		if n.IsNodeMaster() {
			return n.on(leaders, 0, n.on(dist.NodeGroup(), 0, fn))()
		}
		return n.on(dist.NodeGroup(), 0, fn)()
	}, 0, 2, 3)
	require.Zero(n, order[0])
	require.Zero(n, firstOnNode(order, -1))
}

func (n *nest) onlyOnAColdCache() {
	n.order(func(fn func() error) error {
		if n.IsMaster() {
			fn = n.on(n.world, 1, fn)
		}
		return n.on(n.world, 0, fn)()
	})
	order := n.order(func(fn func() error) error { return n.on(n.world, 2, n.on(n.world, 0, fn))() }, 0)
	require.Equal(n, []int{2, 0}, order[:2])
}

// sideBySide has a call during another goroutine's section, which is not nested.
func (n *nest) sideBySide() {
	other := n.group(n.world.Ranks())
	order := n.order(func(fn func() error) error {
		var wg sync.WaitGroup
		var err error
		begun, ended := make(chan struct{}), make(chan struct{})
		wg.Go(func() { err = n.on(other, 0, func() error { close(begun); <-ended; return nil })() })
		if n.IsMaster() {
			<-begun
		}
		second := n.on(n.world, 3, fn)()
		close(ended)
		wg.Wait()
		return errors.Join(err, second)
	}, 3)
	require.Equal(n, 3, order[0])
}

func (n *nest) passesOnFailures() {
	for _, inner := range []int{0, 2} {
		var err error
		ran := false
		require.NoError(n, n.on(n.world, 0, func() error {
			err = n.on(n.world, inner, func() error { ran = true; return errors.New("no mirror") })()
			require.ErrorContains(n, n.on(n.world, 5, nil)(), "executor 5 is out of range")
			return nil
		})())
		require.Equal(n, n.Rank() == 0 || n.Rank() == inner, ran)
		require.ErrorContains(n, err, "no mirror")
		if !ran {
			require.ErrorContains(n, err, fmt.Sprintf("the executor, rank %d, failed", inner))
		}
	}
}

func (n *nest) endsWithExecutorOrContext() {
	g := n.group([]int{0, 1, 2})
	err := n.on(g, 0, n.on(g, 1, func() error {
		if n.Rank() != 1 {
			return nil
		}
		return errors.Join(g.Close(), n.BlockAll(ctx))
	}))()
	if n.Rank() == 2 {
		require.Equal(n, 1, as[*dist.PeerLostError](n, err).Rank)
	}
	if n.Rank() != 1 {
		require.NoError(n, n.BlockAll(ctx))
	}

	g, data := n.group([]int{0, 1, 4}), dist.Slice([]int{1})
	require.NoError(n, n.on(g, 0, func() error {
		switch n.Rank() {
		case 0:
			return nil
		case 1:
			return n.world.Recv(ctx, data, 4)
		}
		soon, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
		require.Equal(n, []int{1}, as[*dist.TimeoutError](n, n.In(g).PriorityExecution(soon, 1, nil)).Missing)
		return n.world.Send(ctx, data, 1)
	})())
}

func as[E error](t require.TestingT, err error) E {
	e, ok := errors.AsType[E](err)
	require.True(t, ok, "%v is no %T", err, e)
	return e
}

// pausesTimeouts has rank 0 in a section of ranks 0 and 1. Rank 2 waits for both in a collective,
// and ranks 3 and 4 for it, through messages on another group. Later rank 0 is merely late.
func (n *nest) pausesTimeouts() {
	const timeout = 1500 * time.Millisecond
	pair, three := n.group([]int{0, 1}), n.group([]int{0, 1, 2}, dist.WithTimeout(timeout))
	chain, data := n.group([]int{2, 3, 4}, dist.WithTimeout(timeout)), dist.Slice([]int{1})
	require.NoError(n, n.on(pair, 0, func() error {
		if n.IsMaster() {
			time.Sleep(2 * timeout)
		}
		return nil
	})())
	require.NoError(n, three.Barrier(ctx))
	if rank := chain.Rank(); rank > 0 {
		require.NoError(n, chain.Recv(ctx, data, rank-1))
	}
	if rank := chain.Rank(); rank == 0 || rank == 1 {
		require.NoError(n, chain.Send(ctx, data, rank+1))
	}

	// An executor that the call does not wait for pauses nothing.
	require.NoError(n, n.BlockAll(ctx))
	require.NoError(n, n.on(pair, 0, func() error {
		if n.IsMaster() {
			return n.world.Recv(ctx, data, 3)
		}
		return nil
	})())
	if n.Rank() == 3 {
		require.Equal(n, []int{4}, as[*dist.TimeoutError](n, chain.Recv(ctx, data, 2)).Missing)
		require.NoError(n, n.world.Send(ctx, data, 0))
	}
}

func (n *nest) keepsDeadlines() {
	alone, g, data := n.group([]int{0}), n.group([]int{0, 4}), dist.Slice([]int{1})
	require.NoError(n, n.on(alone, 0, func() error { return n.world.Recv(ctx, data, 4) })())
	if n.Rank() == 4 {
		soon, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
		defer cancel()
		err := g.Barrier(soon)
		require.Equal(n, []int{0}, as[*dist.TimeoutError](n, err).Missing)
		require.ErrorContains(n, err, "reached its context's deadline")
		require.NoError(n, n.world.Send(ctx, data, 0))
	}
}

// endsAnExecutorsDeadlock has the executor wait for a rank that waits for it.
func (n *nest) endsAnExecutorsDeadlock() {
	g, other := n.group([]int{0, 4}), n.group([]int{0, 4}, dist.WithTimeout(time.Second))
	err := n.on(g, 0, func() error { return other.Barrier(ctx) })()
	if g.Rank() >= 0 {
		require.ErrorContains(n, err, "wait in a cycle: rank 0 waits for rank 4 in Barrier #1")
	}
}
