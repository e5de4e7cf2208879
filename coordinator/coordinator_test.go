package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/coordinator"
	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/disttest"
)

var ctx = context.Background()

func TestMain(m *testing.M) { disttest.Main(m) }

func start(t *testing.T) *coordinator.Coordinator {
	t.Helper()
	_, err := dist.Init(ctx)
	require.NoError(t, err)
	return get(t)
}

func get(t *testing.T) *coordinator.Coordinator {
	t.Helper()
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

// printed returns what f writes to the standard output.
func printed(t *testing.T, f func()) string {
	file, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	require.NoError(t, err)
	stdout := os.Stdout
	os.Stdout = file
	f()
	os.Stdout = stdout
	text, err := os.ReadFile(file.Name())
	require.NoError(t, errors.Join(err, file.Close()))
	return string(text)
}

func TestRoles(t *testing.T) {
	disttest.Run(t, 4, func(t *testing.T, world *dist.Group) {
		c := get(t)
		require.Equal(t, []string{
			"0 4 0 true true false", "1 4 1 false false false", "2 4 0 false true false", "3 4 1 false false true",
		}[world.Rank()], describe(c))
		require.Equal(t, []string{"master 0\nnode 0\n", "", "node 2\n", ""}[world.Rank()], printed(t, func() {
			c.PrintOnMaster("master", c.Rank())
			c.PrintOnNodeMaster("node", c.Rank())
		}))
		failure := errors.New("only here")
		require.Equal(t, c.IsMaster(), errors.Is(c.OnMasterOnly(func() error { return failure }), failure))

		g, err := world.NewGroup(ctx, []int{3, 1, 2})
		require.NoError(t, err)
		require.Equal(t, []string{
			"-1 3 -1 false false false", "1 3 0 false true false", "2 3 1 false false true", "0 3 0 true true false",
		}[world.Rank()], describe(c.In(g)))
		require.NoError(t, c.In(g).BlockAll(ctx))
		require.NoError(t, c.In(g).Destroy())
		require.ErrorContains(t, g.Barrier(ctx), "after Close")

		require.NoError(t, c.BlockAll(ctx))
		require.NoError(t, c.Destroy())
		require.Nil(t, dist.World())
	}, dist.WithRanksPerNode(2))
}
