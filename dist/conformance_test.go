package dist_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testjob"
)

func TestConformance(t *testing.T) {
	suite := []string{testjob.BuildTests(t, "../internal/conformance")}
	run := func(t *testing.T, l testjob.Launcher, job testjob.Job, nodes int, backend string) {
		job.Command, job.Timeout = suite, 10*time.Minute
		out := l.MustRun(t, job)
		require.Contains(t, out, fmt.Sprintf("conformance: %d ranks, %d nodes, backend %s", job.Ranks, nodes, backend))
		require.Equal(t, job.Ranks, strings.Count(out, "PASS\n"), out)
	}

	for i, l := range testjob.Launchers(t) {
		// The sizes test our code, which is the same under every library.
		sizes := []int{1, 2, 3, 4, 7, 16}
		if i > 0 || testing.Short() {
			sizes = []int{4}
		}
		for _, ranks := range sizes {
			for shm, backend := range []string{"mpi", "shm"} {
				t.Run(fmt.Sprintf("%s/%d ranks/%s", l.Name, ranks, backend), func(t *testing.T) {
					job := testjob.Job{Ranks: ranks, Env: []string{fmt.Sprint("LOCKSTEP_SHM=", shm)}}
					if shm == 0 && ranks == 1 {
						job.Env = append(job.Env, "LOCKSTEP_BACKEND=mpi")
					}
					run(t, l, job, 1, backend)
				})
			}
		}
	}
	t.Run("two hosts", func(t *testing.T) {
		l, job := onHosts(t, testjob.Job{Ranks: 4}, roundRobin)
		run(t, l, job, 2, "mpi")
	})
}
