package elastic

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/gpudouble"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

var always time.Time

func TestSurvivorsGoOnInTheirOwnProcesses(t *testing.T) {
	for _, backend := range []string{"shm", "tcp", "gloo", "nccl"} {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, nil, "-n 4 --max-restarts 1", "")
			if backend != "shm" { // auto would take UCC under another launcher
				c.env = append(testjob.UCCVariables(t), "LOCKSTEP_SHM=0")
			}
			if backend == "gloo" {
				c.program = testjob.Build(t, "../../internal/testing/elasticjob", testjob.GlooTag(t))
			}
			if backend == "nccl" {
				c.env = gpudouble.Build(t).LeakyEnv(t, 4)
			}
			first := c.start(0).awaitWorld(4, always)
			replaced := c.after(4, func() { c.signalRank(first[0].pid, syscall.SIGKILL) })
			require.Equal(t, pids(first[1:]), pids(replaced[1:]))
			require.Positive(t, replaced[0].step)
			shrunk := c.after(3, func() { c.signalRank(first[2].pid, syscall.SIGKILL) })
			require.Equal(t, slices.Delete(pids(replaced), 2, 3), pids(shrunk))
			require.Equal(t, backend, shrunk[0].backend)
			require.Equal(t, first[3].device, shrunk[2].device)
			require.Len(t, matches(c.finish(3), `elastic: rank (\d) \(.*\) was ended by signal 9.*going on`), 2, c.output())
		})
	}
}

func TestALossAtEveryStage(t *testing.T) {
	for _, place := range []string{"setup:0:0", "compute:1:7", "apply:0:7", "write:0:10", "write:2:20", "finish:1:20"} {
		t.Run(place, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			c := newCluster(t, nil, "-n 3 --nnodes 1:2 --master-port "+fmt.Sprint(testjob.FreePort(t)), fmt.Sprintf("-steps 20 -every 10 -dir %s -fault kill:%s", dir, place))
			require.Contains(t, c.start(0).requireSuccess(2), "verified 20 steps")
			requireFiles(t, dir, 10, 20)
		})
	}
}

func TestOwnFaultsEndAJobThatCouldRegroup(t *testing.T) {
	for fault, want := range ownFaults {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			r := newCluster(t, nil, "-n 3 --max-restarts 3", "-steps 20 -fault "+fault).start(0).launchers[0].Wait(t)
			require.Contains(t, []int{2, 3}, r.ExitCode, r.Output)
			require.Contains(t, r.Output, want)
			require.Len(t, matches(r.Output, `(starts) on`), 3, r.Output)
		})
	}
}

func TestAFrozenRankIsDroppedAndJoinsAgain(t *testing.T) {
	t.Parallel()
	c := newCluster(t, nil, "-n 3 --max-restarts 1", "-patience 2s -fault freeze:apply:0:30").start(0)
	c.awaitWorld(2, always)
	frozen := c.sightings()[slices.IndexFunc(c.sightings(), func(s sighting) bool { return s.rank == 0 })].pid
	world := c.after(3, func() { c.signalRank(frozen, syscall.SIGCONT) })
	require.Equal(t, frozen, world[0].pid)
	c.after(2, func() { c.signalRank(world[1].pid, syscall.SIGSTOP) })
	require.Contains(t, c.finish(2), "was silent for 2s")
}

func TestASlowRankIsNotDropped(t *testing.T) {
	t.Parallel()
	c := newCluster(t, nil, "-n 3 --max-restarts 1", "-patience 2s -steps 10 -fault slow:compute:1:5").start(0)
	require.NotContains(t, c.requireSuccess(3), "going on")
}

func TestSignalsStopAJobThatCouldRegroup(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	c := newCluster(t, nil, "-n 3 --max-restarts 1", "-dir "+dir).start(0)
	c.awaitWorld(3, always)
	r := c.end(0, syscall.SIGTERM)
	require.Zero(t, r.ExitCode, r.Output)
	step := requireStopped(t, r.Output, 3)
	require.Equal(t, step, fmt.Sprint(c.start(0).awaitWorld(3, time.Now())[0].step))
	c.finish(3)
}

func TestTooFewRanksSaveAndFail(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	c := newCluster(t, nil, "-n 3 --max-restarts 1", "-min-ranks 3 -dir "+dir).start(0)
	world := c.awaitWorld(3, always)
	world = c.after(3, func() { c.signalRank(world[1].pid, syscall.SIGKILL) })
	c.signalRank(world[0].pid, syscall.SIGKILL)
	r := c.launchers[0].Wait(t)
	require.NotZero(t, r.ExitCode)
	require.Contains(t, r.Output, "too few ranks: the job has 2, and MinRanks is 3, and none can be replaced")
	require.NotContains(t, r.Output, " of 2 on")
	saved, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.NotEmpty(t, saved)
}

func TestLosingEveryHolderNeedsACheckpoint(t *testing.T) {
	t.Parallel()
	c := newCluster(t, nil, "--max-restarts 1", "-every 100 -fault kill:compute:0:250 -steps 300 -dir "+t.TempDir()).start(0)
	require.Equal(t, []string{"0", "200"}, matches(c.requireSuccess(1), `took step (\d+)`))
	r := newCluster(t, nil, "--max-restarts 1", "-fault kill:compute:0:250").start(0).launchers[0].Wait(t)
	require.NotZero(t, r.ExitCode)
	require.Contains(t, r.Output, "every rank that held the state was lost")
}

func TestARankThatNeverCallsRunIsNotAwaitedForEver(t *testing.T) {
	t.Parallel()
	c := newCluster(t, nil, "-n 2 --max-restarts 1", "")
	c.env, c.program = []string{"LOCKSTEP_INIT_TIMEOUT=2s"}, filepath.Join(t.TempDir(), "script")
	script := fmt.Sprintf("#!/bin/sh\n[ $RANK = 1 ] && exec sleep 300\nexec %s\n", built(t, "elasticjob", "")[0])
	require.NoError(t, os.WriteFile(c.program, []byte(script), 0o700))
	r := c.start(0).launchers[0].Wait(t)
	require.NotZero(t, r.ExitCode)
	require.Contains(t, r.Output, "some have not called elastic.Run")
}

func TestRanksThatCannotMeetEndTheJob(t *testing.T) {
	t.Parallel()
	c := newCluster(t, nil, "-n 2 --max-restarts 1", "")
	c.env = []string{"LOCKSTEP_BACKEND=ucc"}
	r := c.start(0).launchers[0].Wait(t)
	require.NotZero(t, r.ExitCode)
	require.Regexp(t, "failed 3 times without a step.*UCC cannot close", r.Output)
}
