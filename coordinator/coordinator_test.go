package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/coordinator"
	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testjob"
)

var ctx = context.Background()

func start(t *testing.T, opts ...dist.Option) *coordinator.Coordinator {
	t.Helper()
	_, err := dist.Init(ctx, opts...)
	require.NoError(t, err)
	c, err := coordinator.Get()
	require.NoError(t, err)
	return c
}

func TestOneInstanceForEachJob(t *testing.T) {
	_, err := coordinator.Get()
	require.ErrorContains(t, err, "call Get after dist.Init")

	first := start(t)
	again, err := coordinator.Get()
	require.NoError(t, err)
	require.Same(t, first, again)
	require.NoError(t, first.Destroy())
	_, err = coordinator.Get()
	require.Error(t, err)
	require.ErrorContains(t, first.BlockAll(ctx), "after Finalize")

	second := start(t)
	require.ErrorContains(t, first.Destroy(), "has already ended")
	require.NoError(t, second.BlockAll(ctx))
	require.NoError(t, second.Destroy())
}

func describe(c *coordinator.Coordinator) string {
	return fmt.Sprint(c.Rank(), c.WorldSize(), c.LocalRank(), c.IsMaster(), c.IsNodeMaster(), c.IsLastProcess())
}

func TestRoles(t *testing.T) {
	var l testjob.Launcher
	if !testjob.IsRank() {
		l = testjob.Launchers(t)[0]
	}
	out := l.OnRanks(t, testjob.Self(t, 4), func() {
		c := start(t, dist.WithRanksPerNode(2))
		require.Equal(t, []string{
			"0 4 0 true true false", "1 4 1 false false false", "2 4 0 false true false", "3 4 1 false false true",
		}[dist.Rank()], describe(c))
		c.PrintOnMaster("master", c.Rank())
		c.PrintOnNodeMaster("node", c.Rank())
		failure := errors.New("only here")
		require.Equal(t, c.IsMaster(), errors.Is(c.OnMasterOnly(func() error { return failure }), failure))

		g, err := dist.World().NewGroup(ctx, []int{3, 1, 2})
		require.NoError(t, err)
		require.Equal(t, []string{
			"-1 3 -1 false false false", "1 3 0 false true false", "2 3 1 false false true", "0 3 0 true true false",
		}[dist.Rank()], describe(c.In(g)))
		require.NoError(t, c.In(g).BlockAll(ctx))
		require.NoError(t, c.In(g).Destroy())
		require.ErrorContains(t, g.Barrier(ctx), "after Close")

		require.NoError(t, c.BlockAll(ctx))
		require.NoError(t, c.Destroy())
		require.Nil(t, dist.World())
	})
	if !testjob.IsRank() {
		for line, want := range map[string]int{"master": 1, "master 0\n": 1, "node ": 2, "node 0\n": 1, "node 2\n": 1} {
			require.Equal(t, want, strings.Count(out, line), out)
		}
	}
}
