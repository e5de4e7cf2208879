package dist_test

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/mem/scratch"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// residentAndOpen returns this process's resident bytes and open files.
func residentAndOpen(t *testing.T) (bytes, files int) {
	t.Helper()
	debug.FreeOSMemory()
	statm, err := os.ReadFile("/proc/self/statm")
	require.NoError(t, err)
	var mapped, resident int
	_, err = fmt.Sscan(string(statm), &mapped, &resident)
	require.NoError(t, err)
	open, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	return resident * os.Getpagesize(), len(open)
}

// cancelAndClose makes a group, and has one rank cancel a series of calls at some point.
func cancelAndClose(t *testing.T, world *dist.Group, round int, dst, src dist.Buffer) {
	t.Helper()
	g := copyOf(t, world)
	next, previous := (g.Rank()+1)%g.Size(), (g.Rank()+g.Size()-1)%g.Size()
	calls := []func(context.Context) error{
		func(ctx context.Context) error { return g.AllReduce(ctx, dst, dist.Sum) },
		func(ctx context.Context) error { return g.Exchange(ctx, dist.To(next, src), dist.From(previous, dst)) },
		func(ctx context.Context) error { return g.Broadcast(ctx, dst, 1) },
		func(ctx context.Context) error { return g.AllToAll(ctx, dst, src) },
	}
	call := calls[round%len(calls)]
	require.NoError(t, call(ctx))
	require.NoError(t, world.Barrier(ctx))
	cancelled, cancel := context.WithCancel(ctx)
	defer cancel()
	switch {
	case g.Rank() != round%g.Size():
	case round%5 == 0: // while the others wait for this rank
		cancel()
	default:
		time.AfterFunc(time.Duration(round%7)*time.Millisecond, cancel)
	}
	for err := error(nil); err == nil; {
		err = call(cancelled)
	}
	require.NoError(t, g.Close())
}

func TestCancelledGroupsLeakNothing(t *testing.T) {
	const warmUp, rounds, mib = 4, 16, 1 << 20
	onRank := joined(t, func(world *dist.Group) {
		dst, src := floats(3<<18), floats(3<<18)
		for round := range warmUp {
			cancelAndClose(t, world, round, dst, src)
		}
		bytesBefore, filesBefore := residentAndOpen(t)
		for round := range rounds {
			cancelAndClose(t, world, round, dst, src)
		}
		// MPI gives the memory back while later groups are made and closed.
		for inUse, groups := 1, 0; inUse > 0; groups++ {
			require.Less(t, groups, 100, "a rank still holds %d bytes of staging memory", inUse)
			require.NoError(t, copyOf(t, world).Close())
			var err error
			inUse, err = dist.AllReduceScalar(ctx, world, scratch.StagingInUse(), dist.Max)
			require.NoError(t, err)
		}
		bytes, files := residentAndOpen(t)
		require.Less(t, bytes-bytesBefore, rounds*mib)
		require.Less(t, files-filesBefore, rounds/2)
		sumOver(t, copyOf(t, world), mib) // on a context that MPI has used before
	})
	job := testjob.Self(t, 3, "LOCKSTEP_SHM=0")
	if testjob.IsRank() {
		testjob.Launcher{}.OnRanks(t, job, onRank)
		return
	}
	testjob.Each(t, func(t *testing.T, l testjob.Launcher) { l.OnRanks(t, job, onRank) })
	for _, w := range []way{overGloo, overTCP} {
		t.Run(w.name, func(t *testing.T) {
			job := testjob.Job{Ranks: job.Ranks, Command: slices.Clone(job.Command), Env: slices.Concat(job.Env, w.env)}
			if w.backend == "gloo" {
				job.Command[0] = testjob.BuildTests(t, ".", noRace, testjob.GlooTag(t))
			}
			testjob.Direct.OnRanks(t, job, onRank)
		})
	}
}
