package coordinator_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/coordinator"
	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/disttest"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestPriorityExecution(t *testing.T) {
	for _, backend := range []string{"shm", "mpi"} {
		t.Run(backend, func(t *testing.T) {
			if backend == "mpi" {
				testjob.Launchers(t) // in CI a missing MPI is a failure
				t.Setenv("LOCKSTEP_SHM", "0")
			}
			disttest.Run(t, 3, func(t *testing.T, world *dist.Group) {
				c := get(t)
				os.Stderr = nil // or the failures below would print their flight recorders
				for _, check := range []func(*testing.T, *coordinator.Coordinator){goesFirst, passesOnFailures, endsWithContext, endsWithExecutor} {
					g, err := world.Split(ctx, 0, 0, dist.WithTimeout(time.Second))
					require.NoError(t, err)
					require.NoError(t, c.BlockAll(ctx))
					check(t, c.In(g))
					require.NoError(t, c.BlockAll(ctx))
				}
			}, dist.WithBackend(backend))
		})
	}
}

// goesFirst has the executor take longer than the group's timeout.
func goesFirst(t *testing.T, c *coordinator.Coordinator) {
	path, runs := filepath.Join(disttest.SharedDir(t), "download"), 0
	require.NoError(t, c.PriorityExecution(ctx, 1, func() error {
		runs++
		if c.Rank() == 1 {
			time.Sleep(1500 * time.Millisecond)
			return os.WriteFile(path, nil, 0o600)
		}
		_, err := os.Stat(path)
		return err
	}))
	require.Equal(t, 1, runs)
}

func passesOnFailures(t *testing.T, c *coordinator.Coordinator) {
	failure, runs := errors.New("no route to the mirror"), 0
	err := c.PriorityExecution(ctx, 2, func() error { runs++; return failure })
	panicking := func() error { return c.PriorityExecution(ctx, 2, func() error { runs++; panic("boom") }) }
	if c.Rank() == 2 {
		require.ErrorIs(t, err, failure)
		require.PanicsWithValue(t, "boom", func() { _ = panicking() })
	} else {
		require.ErrorContains(t, err, "the executor, rank 2, failed: no route to the mirror")
		require.Regexp(t, "(?s)the executor, rank 2, panicked: boom.*priority_test.go", panicking().Error())
		require.Zero(t, runs)
	}

	own, cancel := context.WithCancel(ctx)
	defer cancel()
	err = c.PriorityExecution(own, 0, func() error { cancel(); return failure })
	require.ErrorContains(t, err, failure.Error(), "the message arrives although the executor's context has ended")

	never := func() error { panic("fn must not run") }
	require.ErrorContains(t, c.PriorityExecution(ctx, 3, never), "out of range")
	require.ErrorContains(t, c.PriorityExecution(ctx, 0, nil), "fn is nil")
	require.NoError(t, c.BlockAll(ctx), "the group is still usable")
	require.ErrorAs(t, c.PriorityExecution(ctx, c.Rank(), never), new(*dist.MismatchError))
}

func endsWithContext(t *testing.T, c *coordinator.Coordinator) {
	soon, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
	defer cancel()
	// The executor is still in fn when the others, having given up, join it there.
	othersGaveUp := func() error { return dist.World().Barrier(ctx) }
	if c.IsMaster() {
		require.ErrorIs(t, c.PriorityExecution(ctx, 0, othersGaveUp), context.DeadlineExceeded)
		return
	}
	require.ErrorIs(t, c.PriorityExecution(soon, 0, nil), context.DeadlineExceeded)
	require.NoError(t, othersGaveUp())
}

func endsWithExecutor(t *testing.T, c *coordinator.Coordinator) {
	err := c.PriorityExecution(ctx, 0, c.Destroy)
	if c.IsMaster() {
		require.ErrorContains(t, err, "after Close")
		return
	}
	var lost *dist.PeerLostError
	require.ErrorAs(t, err, &lost)
	require.Equal(t, 0, lost.Rank)
}
