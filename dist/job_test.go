package dist_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

var ctx = context.Background()

// inJob runs body on each rank of a real job, under every launcher.
func inJob(t *testing.T, ranks int, env []string, body func(world *dist.Group), opts ...dist.Option) {
	t.Helper()
	testjob.OnRanksOfEach(t, testjob.Self(t, ranks, env...), func() {
		world, err := dist.Init(ctx, opts...)
		require.NoError(t, err)
		body(world)
		require.NoError(t, dist.Finalize())
	})
}

// alone runs body in a process of its own, with no launcher.
func alone(t *testing.T, env []string, body func()) string {
	t.Helper()
	return testjob.Launcher{}.OnRanks(t, testjob.Self(t, 1, env...), body)
}

// setenv sets variables, given as NAME=value, for the length of a test.
func setenv(t *testing.T, entries ...string) {
	t.Helper()
	for _, entry := range entries {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
}

// copyOf returns a new group with g's members.
func copyOf(t *testing.T, g *dist.Group, opts ...dist.Option) *dist.Group {
	t.Helper()
	c, err := g.Split(ctx, 0, 0, opts...)
	require.NoError(t, err)
	return c
}

// onHosts makes Hydra take loopback addresses for separate hosts, as in
// "127.0.0.1:3,127.0.0.2:1". MPICH then splits its shared-memory communicators by them.
func onHosts(t *testing.T, job testjob.Job, hosts string) (testjob.Launcher, testjob.Job) {
	t.Helper()
	if testjob.IsRank() {
		return testjob.Launcher{}, job
	}
	job.Flags = []string{"-launcher", "fork", "-localhost", "127.0.0.1", "-hosts", hosts}
	job.Env = append(job.Env, "UCX_TLS=self,sm", "FI_PROVIDER=tcp", "FI_TCP_IFACE=lo")
	for _, l := range testjob.Launchers(t) {
		if !l.OpenMPI {
			return l, job
		}
	}
	testjob.Unavailable(t, "placing ranks on several hosts needs MPICH's launcher")
	return testjob.Launcher{}, job
}
