package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

const nft = "/usr/sbin/nft"

// firewalled returns two hosts that take TCP connections, also from themselves, only on the given ports.
func firewalled(t *testing.T, open string) *testjob.Hosts {
	t.Helper()
	if _, err := os.Stat(nft); err != nil {
		testjob.Unavailable(t, "a firewall needs nftables")
	}
	hosts := testjob.NewHosts(t, 2)
	rules := "add table inet f; add chain inet f in { type filter hook input priority 0; }; " +
		"add rule inet f in tcp flags & (syn|ack) == syn tcp dport != { " + open + " } drop"
	for host := range 2 {
		if r := start(t, nil, hosts.Command(host, nft, rules)...).Wait(t); r.ExitCode != 0 {
			t.Skip("this kernel takes no nftables rules:", r.Output)
		}
	}
	return hosts
}

func onTwoHosts(t *testing.T, hosts *testjob.Hosts, flags string, env ...string) (all []*testjob.Process) {
	t.Helper()
	for node := range 2 {
		words := strings.Fields(fmt.Sprintf("%s --nnodes 2 --node-rank %d -n 2 %s %s sum", distrun, node, flags, app))
		all = append(all, start(t, env, hosts.Command(node, words...)...))
	}
	return all
}

func TestAJobPassesAFirewall(t *testing.T) {
	// UCX's listeners are not ours, so it gets ports of its own.
	env := append(testjob.UCCVariables(t), "UCX_TCP_PORT_RANGE=22000-22099", "LOCKSTEP_PORTS=21000-21002")
	hosts := firewalled(t, "2222, 21000-21002, 22000-22099")
	for _, flags := range []string{"--master-addr node1", "--init-method file://" + filepath.Join(t.TempDir(), "meeting")} {
		for _, p := range onTwoHosts(t, hosts, flags, env...) {
			out := ends(t, p, 0)
			require.Equal(t, 2, strings.Count(out, " of 4 has 10\n"), out)
			require.NotContains(t, out, "will show only as a timeout")
		}
	}
	for _, p := range onTwoHosts(t, hosts, "--master-addr node1", "LOCKSTEP_INIT_TIMEOUT=3") {
		require.Regexp(t, "firewall.*LOCKSTEP_PORTS", ends(t, p, 1))
	}
}

func TestEveryListenerIsInTheRange(t *testing.T) {
	hosts := testjob.NewHosts(t, 1)
	p := start(t, []string{"LOCKSTEP_PORTS=21000-21002"}, hosts.Command(0, distrun, "-n", "2", app, "list listeners")...)
	out := ends(t, p, 0)
	require.Equal(t, 3, strings.Count(out, "LISTEN"), out)
	for port := 21000; port <= 21002; port++ {
		require.Contains(t, out, fmt.Sprintf("127.0.0.1:%d ", port))
	}
}

func TestTooFewPorts(t *testing.T) {
	hosts, env := testjob.NewHosts(t, 1), []string{"LOCKSTEP_PORTS=21000-21001"}
	out := ends(t, start(t, env, hosts.Command(0, distrun, "-n", "3", app, "sum")...), 1)
	require.Contains(t, out, "no port is free in LOCKSTEP_PORTS=21000-21001; this host needs 4 ports")
	testjob.Each(t, func(t *testing.T, l testjob.Launcher) {
		r := l.Run(t, testjob.Job{Ranks: 3, Command: []string{app, "sum"}, Env: env}.On(hosts))
		require.NotZero(t, r.ExitCode)
		require.Contains(t, r.Output, "cannot listen: no port is free in LOCKSTEP_PORTS=21000-21001; this host needs 4 ports")
	})
}

func TestABadRangeOfPorts(t *testing.T) {
	const want = "LOCKSTEP_PORTS=9-1: that is no range of ports; write it as lo-hi"
	require.Contains(t, ends(t, script(t, "-n 2", "true", "LOCKSTEP_PORTS=9-1"), 2), want)
	require.Contains(t, ends(t, start(t, []string{"LOCKSTEP_PORTS=9-1"}, app, "sum"), 1), want)
}
