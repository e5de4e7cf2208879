package elastic

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestFixedNodesOutliveAHost(t *testing.T) {
	t.Parallel()
	c := newCluster(t, testjob.NewHosts(t, 3), "--nnodes 3 --node-rank NODE --master-addr node1 -n 2 --max-restarts 1", "-patience 2s").start(0, 1, 2)
	first := c.awaitWorld(6, always)
	c.after(6, func() { c.signalRank(first[0].pid, syscall.SIGKILL) })
	last := c.after(4, func() { c.end(1, syscall.SIGKILL) })
	require.Equal(t, pids(first[4:]), pids(last[2:]))
	require.Contains(t, c.finish(4), "node2 was silent")
}

func TestHostsComeAndGo(t *testing.T) {
	testjob.OnlyInCI(t)
	for _, store := range []string{"serve", "etcd"} {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, testjob.NewHosts(t, 4), "--nnodes 1:3 -n 2", "-patience 2s")
			if store == "serve" {
				c.serve(3)
				c.start(0).awaitWorld(2, always)
			} else {
				_, members := c.etcd(3, 3, 3)
				c.start(0).awaitWorld(2, always)
				require.NoError(t, members[0].Signal(syscall.SIGSTOP))
			}
			c.after(4, func() { c.start(1) })
			all := c.after(6, func() { c.start(2) })

			c.after(4, func() { c.hosts.LinkDown(t, 0) })
			require.ElementsMatch(t, pids(all), pids(c.after(6, func() { c.hosts.LinkUp(t, 0) })))
			c.after(4, func() {
				left := c.end(1, syscall.SIGTERM)
				require.Zero(t, left.ExitCode, left.Output)
				requireStopped(t, left.Output, 2)
			})
			require.Subset(t, pids(all), pids(c.after(2, func() { c.end(2, syscall.SIGKILL) })))
			require.Contains(t, c.finish(2), "node2 has left")

			late := c.start(1).launchers[1].Wait(t)
			require.Zero(t, late.ExitCode)
			require.Contains(t, late.Output, "has finished already")
		})
	}
}

// The launcher has to end that rank with a signal, which the rank takes for a request to stop the job.
func TestAHostLeavesWithAFrozenRank(t *testing.T) {
	t.Parallel()
	c := newCluster(t, testjob.NewHosts(t, 3), "--nnodes 1:2 -n 2", "-patience 1s")
	c.serve(2)
	c.start(0, 1).awaitWorld(4, always)
	c.after(2, func() {
		c.signalRank(c.ranksOf(1)[0], syscall.SIGSTOP)
		c.end(1, syscall.SIGTERM)
	})
	c.after(4, func() { c.start(1) })
	c.finish(4)
}

func TestAHostThatCannotBeSparedStopsTheJob(t *testing.T) {
	t.Parallel()
	c := newCluster(t, testjob.NewHosts(t, 3), "--nnodes 2:3", "-dir "+t.TempDir())
	c.serve(2)
	c.start(0, 1).awaitWorld(2, always)
	require.Zero(t, c.end(1, syscall.SIGTERM).ExitCode, c.output())
	require.Zero(t, c.launchers[0].Wait(t).ExitCode, c.output())
	requireStopped(t, c.output(), 2)
	require.Positive(t, c.after(2, func() { c.start(0, 1) })[0].step)
	c.finish(2)
}

func TestLosingTheStoreSavesAndFails(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	c := newCluster(t, testjob.NewHosts(t, 2), "--nnodes 1:2 --rdzv-backend c10d --rdzv-endpoint node1", "-patience 2s -dir "+dir+"/HOST")
	c.start(0, 1).awaitWorld(2, always)
	c.end(0, syscall.SIGKILL)
	r := c.launchers[1].Wait(t)
	require.Equal(t, 1, r.ExitCode, r.Output)
	require.Contains(t, r.Output, "distrun: lost the store at node1:29400")
	saved, err := os.ReadDir(filepath.Join(dir, "node2"))
	require.NoError(t, err)
	require.Len(t, saved, 1)
}

func TestOtherProgramsRestartWhenNodesChange(t *testing.T) {
	t.Parallel()
	c := newCluster(t, testjob.NewHosts(t, 3), "--nnodes 1:3 -n 2 --rdzv-backend c10d --rdzv-endpoint node1 --max-restarts 1", "")
	c.program = filepath.Join(t.TempDir(), "script")
	script := `#!/bin/sh
		echo "pid $$ is rank $RANK of $WORLD_SIZE on none, device none, and took step $TORCHELASTIC_RESTART_COUNT at $(date +%s%6N)"
		until [ -e "$2" ]; do sleep 0.1; done
		echo "pid $$ verified 0 steps as one of $WORLD_SIZE"
	`
	require.NoError(t, os.WriteFile(c.program, []byte(script), 0o700))
	c.start(0).awaitWorld(2, always)
	c.after(6, func() { c.start(1, 2) })
	world := c.after(4, func() { c.end(1, syscall.SIGTERM) })
	require.Zero(t, world[0].step, "a change of nodes is no failure")
	require.EqualValues(t, 1, c.after(4, func() { c.signalRank(world[3].pid, syscall.SIGKILL) })[0].step)
	require.Contains(t, c.finish(4), "restart 1 of 1")
}
