package store

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// The test runs on a host of its own, which has three networks and Debian's /etc/hosts.
func TestWhereTheServerListens(t *testing.T) {
	t.Parallel()
	job := testjob.Self(t, 1)
	if hosts := testjob.NewHosts(t, 1); hosts != nil {
		job.Command = hosts.Command(0, job.Command...)
	}
	testjob.Launcher{}.OnRanks(t, job, func() {
		sh := func(script string) {
			out, err := exec.CommandContext(t.Context(), "sh", "-ec", script).CombinedOutput()
			require.NoError(t, err, "%s", out)
		}
		names := filepath.Join(t.TempDir(), "hosts")
		require.NoError(t, os.WriteFile(names, []byte("127.0.0.1 localhost\n127.0.1.1 node1\n10.1.0.1 node1-ib\n10.1.0.2 node2\n"), 0o600))
		sh("mount --bind " + names + ` /etc/hosts
			ip address flush dev eth0
			ip address add 10.0.0.1/24 dev eth0
			ip link add fast type veth peer name public
			ip address add 10.1.0.1/24 dev fast
			ip address add 10.2.0.1/24 dev public
			ip link set fast up
			ip link set public up`)

		listens := func(host string, manyHosts bool, environ ...string) (addrs []string) {
			s, err := Host(t.Context(), Config{URL: fmt.Sprintf("tcp://%s:29500", host), ManyHosts: manyHosts, Environ: environ})
			require.NoError(t, err)
			for _, l := range s.listeners {
				addrs = append(addrs, strings.TrimSuffix(l.Addr().String(), ":29500"))
			}
			require.NoError(t, s.Close())
			return addrs
		}
		require.Equal(t, []string{"127.0.1.1"}, listens("node1", false))
		require.Equal(t, []string{"127.0.0.1"}, listens("localhost", true))
		require.Equal(t, []string{"127.0.0.1"}, listens("127.0.0.1", true))
		require.Equal(t, []string{"10.1.0.1"}, listens("node1-ib", true))
		require.ElementsMatch(t, []string{"127.0.1.1", "10.0.0.1", "10.1.0.1", "10.2.0.1"}, listens("node1", true))
		sh("ip route add default via 10.2.0.9")
		require.Equal(t, []string{"127.0.1.1", "10.2.0.1"}, listens("node1", true))
		require.Equal(t, []string{"127.0.1.1", "10.1.0.1"}, listens("node1", true, "SLURM_STEP_NODELIST=node[1-2]"))

		_, err := Host(t.Context(), Config{URL: "tcp://node2:29500"})
		require.ErrorContains(t, err, "node2 is not this host")

		other, err := net.Listen("tcp", "10.2.0.1:29500")
		require.NoError(t, err)
		_, err = Host(t.Context(), Config{URL: "tcp://node1:29500", ManyHosts: true})
		require.ErrorContains(t, err, "port 29500 is in use")
		require.NoError(t, other.Close())
		require.Len(t, listens("node1", true), 2, "the failure left no listener behind")
	})
}
