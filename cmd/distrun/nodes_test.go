package main

import (
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// nodes starts a launcher for each count of ranks, node 0's last.
func nodes(t *testing.T, counts []int, flags string, command ...string) []*testjob.Process {
	t.Helper()
	all := make([]*testjob.Process, len(counts))
	for node, count := range slices.Backward(counts) {
		words := strings.Fields(fmt.Sprintf("--nnodes %d --node-rank %d -n %d %s", len(counts), node, count, flags))
		all[node] = start(t, nil, slices.Concat([]string{distrun}, words, command)...)
	}
	return all
}

func onFreePort(t *testing.T) string { return fmt.Sprint("--master-port ", testjob.FreePort(t)) }

func TestNodesMeetAndRestartTogether(t *testing.T) {
	file := filepath.Join(t.TempDir(), "meeting")
	for _, flags := range []string{onFreePort(t), fmt.Sprint("--init-method tcp://localhost:", testjob.FreePort(t)), "--init-method file://" + file} {
		all := nodes(t, []int{1, 2, 1}, flags+" --max-restarts 1", app, "fail once")
		for node, rank := range []int{0, 2, 3} {
			out := ends(t, all[node], 0)
			require.Regexp(t, `distrun: rank 3 \(.+\) exited with code 1: a bad batch\ndistrun: restart 1 of 1\n`, out, flags)
			require.Contains(t, out, fmt.Sprintf("attempt 1: rank %d of 4 has 10\n", rank), flags)
		}
	}
	require.NoFileExists(t, file)
}

func TestAllNodesReportTheCause(t *testing.T) {
	for _, p := range nodes(t, []int{2, 1}, onFreePort(t), app, "slow exit") {
		require.Contains(t, ends(t, p, 42), "distrun: rank 2 ")
	}
	// Node 0 has succeeded by then, and node 1 is busy.
	for _, p := range nodes(t, []int{1, 1, 1}, onFreePort(t), "sh", "-c", `case $RANK in 1) sleep 100;; 2) sleep 0.2; exit 6;; esac`) {
		require.Contains(t, ends(t, p, 6), "distrun: rank 2 ")
	}
}

func TestLauncherOfOneNodeIsKilled(t *testing.T) {
	for victim := range 2 {
		all := nodes(t, []int{1, 1, 1}, onFreePort(t)+" --max-restarts 5", "sh", "-c", "echo pid $$; exec sleep 100")
		for _, p := range all {
			p.Await(t, "pid")
		}
		require.NoError(t, all[victim].Kill())
		for node, p := range all {
			if node != victim {
				require.Contains(t, ends(t, p, 1), fmt.Sprint("lost the launcher of node ", victim))
			}
			requireGone(t, p.Output(), 1)
		}
	}
}

func TestNodesThatCannotMeet(t *testing.T) {
	port := onFreePort(t)
	out := ends(t, script(t, "--nnodes 3 "+port, "true", "LOCKSTEP_INIT_TIMEOUT=0.3"), 1)
	require.Regexp(t, `nodes 1, 2 never came to tcp://127.0.0.1:\d+: .*LOCKSTEP_INIT_TIMEOUT`, out)

	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close() //nolint:errcheck // the test is over
	require.Contains(t, ends(t, script(t, "--init-method tcp://"+taken.Addr().String(), "true"), 1), "is in use")
	for flags, want := range map[string]string{
		"--init-method file:///x --master-addr head": "leave out either it or the master address",
		"--init-method tcp://head:1 --master-port 2": "leave out either it or the master address",
		"--init-method udp://head:1":                 "tcp://host:port",
		"--master-addr head:1":                       "holds a port",
		"--nnodes 2 --node-rank 2":                   "node ranks run from 0 to 1",
	} {
		require.Contains(t, ends(t, script(t, flags, "true"), 2), want, flags)
	}
}

func TestSeparateHosts(t *testing.T) {
	ucc := testjob.UCCVariables(t)
	hosts := testjob.NewHosts(t, 2)
	for flags, want := range map[string]string{
		"--master-addr node1": "node1:2222",
		"--init-method file://" + filepath.Join(t.TempDir(), "meeting"): `10\.[0-9.]+:\d+`,
	} {
		var all []*testjob.Process
		for node := range 2 {
			words := strings.Fields(fmt.Sprintf("%s --nnodes 2 --node-rank %d -n 2 --max-restarts 1 %s", distrun, node, flags))
			all = append(all, start(t, ucc, hosts.Command(node, append(words, "sh", "-c", `echo at $MASTER_ADDR:$MASTER_PORT; exec $0 "fail once"`, app)...)...))
		}
		for _, p := range all {
			out := ends(t, p, 0)
			require.Regexp(t, "at "+want, out)
			require.Contains(t, out, "distrun: rank 3 (node2) exited with code 1")
			require.Equal(t, 2, strings.Count(out, " of 4 has 10\n"), out)
		}
	}
}
