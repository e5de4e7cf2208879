package gpu_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/gpudouble"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func runSuite(t *testing.T, l testjob.Launcher, job testjob.Job) string {
	t.Helper()
	job.Timeout = 10 * time.Minute
	out := l.MustRun(t, job)
	require.Equal(t, job.Ranks, strings.Count(out, "PASS\n"), out)
	return out
}

func TestSuitesOnTheDouble(t *testing.T) {
	latest, oldest := gpudouble.Build(t), gpudouble.Build(t, "-DVERSION=21403")

	suite := []string{testjob.BuildTests(t, "../testing/gpusuite")}
	t.Run("the GPU suite", func(t *testing.T) {
		runSuite(t, testjob.Direct, testjob.Job{Ranks: 3, Command: suite, Env: latest.Env(t, 4)})
	})
	t.Run("the GPU suite on NCCL 2.14", func(t *testing.T) {
		runSuite(t, testjob.Launchers(t)[0], testjob.Job{Ranks: 2, Command: suite, Env: append(oldest.Env(t, 2), "LOCKSTEP_SHM=0")})
	})
	t.Run("the GPU suite on NCCL 2.21", func(t *testing.T) {
		runSuite(t, testjob.Direct, testjob.Job{Ranks: 3, Command: suite, Env: gpudouble.Build(t, "-DVERSION=22105").Env(t, 3)})
	})
	t.Run("the GPU suite on one rank", func(t *testing.T) {
		runSuite(t, testjob.Launcher{}, testjob.Job{Ranks: 1, Command: suite, Env: append(latest.Env(t, 1), "NCCL_COMM_BLOCKING=1")})
	})

	t.Run("aborts that wait for peers, of kernels that run", func(t *testing.T) {
		env := append(gpudouble.Build(t, "-DVERSION=21805").Env(t, 3), "LOCKSTEP_TEST_DOUBLE_ABORT_WAITS=1", "LOCKSTEP_TEST_DOUBLE_CONNECTED=1")
		command := []string{suite[0], "-test.run=TestAContextEndsAWait|TestADeadlineAbortsNCCL", "-test.timeout=1m"}
		runSuite(t, testjob.Direct, testjob.Job{Ranks: 3, Command: command, Env: env})
	})

	conformance := []string{testjob.BuildTests(t, "../testing/conformance")}
	for _, c := range []struct {
		name        string
		ranks, gpus int
		asks, gets  string
	}{
		{"conformance on NCCL", 3, 3, "nccl", "nccl"},
		{"conformance with communicators made at first use", 2, 2, "auto", "nccl"},
		{"conformance on one shared GPU, staged", 2, 1, "auto", "shm"},
	} {
		t.Run(c.name, func(t *testing.T) {
			env := append(latest.Env(t, c.gpus), "LOCKSTEP_TEST_DEVICE=1", "LOCKSTEP_BACKEND="+c.asks)
			out := runSuite(t, testjob.Direct, testjob.Job{Ranks: c.ranks, Command: conformance, Env: env})
			require.Contains(t, out, fmt.Sprintf("conformance: %d ranks, 1 nodes, backend %s", c.ranks, c.gets))
			if c.gets != "nccl" {
				require.Equal(t, 1, strings.Count(out, "device memory goes through the host, which is slower, because ranks 0 and 1"), out)
			}
		})
	}
}
