package builds

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

var alone testjob.Launcher

func TestLibrariesSayHowToRebuild(t *testing.T) {
	eachBuild(t, func(t *testing.T, b build) {
		program := b.program(t, "./testdata/libraries")

		t.Run("alone", func(t *testing.T) {
			// A static program could open the installed libraries, and would crash in them.
			out := alone.MustRun(t, testjob.Job{Command: []string{program}, Env: testjob.UCCVariables(t)})
			require.Equal(t, 13, strings.Count(out, "\n"), out)
			for line := range strings.Lines(out) {
				require.Contains(t, line, b.reason)
			}
		})

		testjob.Each(t, func(t *testing.T, l testjob.Launcher) {
			for _, api := range []string{"mpi", "dist"} {
				result := l.Run(t, testjob.Job{Ranks: 3, Command: []string{program, api}})
				require.NotZero(t, result.ExitCode, result.Output)
				require.Contains(t, result.Output, b.reason)
				require.NotContains(t, result.Output, "a world of")
				require.Equal(t, api == "dist", strings.Contains(result.Output, "LOCKSTEP_INIT_METHOD"), result.Output)
			}

			store := "LOCKSTEP_INIT_METHOD=file://" + filepath.Join(t.TempDir(), "store")
			out := l.MustRun(t, testjob.Job{Ranks: 3, Command: []string{program, "dist"}, Env: []string{store}})
			require.Equal(t, 3, strings.Count(out, "a world of 3 on shm\n"), out)
		})

		t.Run("srun", func(t *testing.T) {
			testjob.OnlyInCI(t)
			hosts := testjob.NewHosts(t, 2)
			hosts.StartSlurm(t)
			for _, plugin := range []string{"pmix", "pmi2", "none"} {
				out := testjob.Srun(plugin).MustRun(t, testjob.Job{Ranks: 3, Command: []string{program, "dist"}}.On(hosts))
				require.Equal(t, 3, strings.Count(out, "a world of 3 on tcp\n"), out)
			}
		})
	})
}

func TestDoctorSaysHowToRebuild(t *testing.T) {
	eachBuild(t, func(t *testing.T, b build) {
		job := testjob.Job{Ranks: 1, Command: []string{b.program(t, "../../../cmd/distrun"), "doctor"}, Env: testjob.UCCVariables(t)}
		out := alone.MustRun(t, job)
		for _, topic := range []string{"GPUs", "MPI", "NCCL", "UCC"} {
			require.Regexp(t, "(?m)^note +"+topic+" .*"+b.reason, out)
		}
		require.Regexp(t, "(?m)^ok +backends +shm, tcp$", out)

		result := testjob.Launchers(t)[0].Run(t, job)
		require.NotZero(t, result.ExitCode)
		require.Regexp(t, "(?m)^FAIL +MPI .*"+b.reason, result.Output)
	})
}
