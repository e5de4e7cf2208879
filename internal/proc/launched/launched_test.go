package launched_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

const notice = "this process runs alone"

func buildTool(t *testing.T) string    { return testjob.Build(t, "./testdata/tool") }
func buildDistrun(t *testing.T) string { return testjob.Build(t, "../../../cmd/distrun") }

// requireJob requires that the processes of the given name were one job.
func requireJob(t *testing.T, out, name string, size int) {
	t.Helper()
	require.Equal(t, size, strings.Count(out, name+": one of "), out)
	require.Equal(t, size, strings.Count(out, fmt.Sprint(name, ": one of ", size)), out)
}

func run(t *testing.T, env []string, command ...string) string {
	t.Helper()
	return testjob.Launcher{}.MustRun(t, testjob.Job{Ranks: 1, Command: command, Env: env})
}

func hydra(t *testing.T) testjob.Launcher {
	all := testjob.Launchers(t)
	i := slices.IndexFunc(all, func(l testjob.Launcher) bool { return !l.OpenMPI })
	if i < 0 {
		testjob.Unavailable(t, "it needs MPICH's mpirun")
	}
	return all[i]
}

func TestAChildOfARankRunsAlone(t *testing.T) {
	t.Parallel()
	tool := buildTool(t)
	check := func(t *testing.T, out string) {
		requireJob(t, out, "parent", 3)
		requireJob(t, out, "child", 1)
		requireJob(t, out, "descendant", 1)
		require.Equal(t, 1, strings.Count(out, notice), out)
	}
	// A wrapper script starts the rank, and a shell its child.
	family := func(parent, child string) []string {
		shell := []string{"sh", "-c", `"$@"; exit $?`, "sh"}
		return slices.Concat(shell, []string{tool, "parent", parent}, shell, []string{tool, "child", child, tool, "descendant", "dist"})
	}
	testjob.Each(t, func(t *testing.T, l testjob.Launcher) {
		check(t, l.MustRun(t, testjob.Job{Ranks: 3, Command: family("dist", "mpi")}))
		check(t, l.MustRun(t, testjob.Job{Ranks: 3, Command: family("mpi", "dist")}))
	})
	t.Run("distrun", func(t *testing.T) {
		check(t, run(t, nil, append([]string{buildDistrun(t), "-n", "3"}, family("dist", "dist")...)...))
	})
	t.Run("torchrun", func(t *testing.T) {
		torchrun := []string{testjob.Torchrun(t), "--standalone", "--nproc-per-node", "3", "--no-python"}
		host := testjob.NewHosts(t, 1) // its store listens on every interface
		check(t, run(t, nil, host.Command(0, append(torchrun, family("dist", "dist")...)...)...))
	})
	t.Run("srun", func(t *testing.T) {
		hosts := testjob.NewHosts(t, 2)
		hosts.StartSlurm(t)
		for plugin, parent := range map[string]string{"none": "dist", "pmi2": "mpi", "pmix": "mpi"} {
			check(t, testjob.Srun(plugin).MustRun(t, testjob.Job{Ranks: 3, Command: family(parent, "mpi")}.On(hosts, 0, 0, 1)))
		}
	})
}

func TestAPlaceThatIsGivenToTheChildWins(t *testing.T) {
	t.Parallel()
	tool, distrun, mpirun := buildTool(t), buildDistrun(t), hydra(t).Path
	byHand := fmt.Sprintf(`for r in 0 1 2; do RANK=$r LOCAL_RANK=$r WORLD_SIZE=3 MASTER_PORT=%d "$0" child dist & done; wait`, testjob.FreePort(t))
	for _, outer := range [][]string{{mpirun, "-n", "2"}, {distrun, "-n", "2"}} {
		for name, c := range map[string]struct {
			size    int
			command []string
			env     []string
		}{
			"the same Hydra": {2, []string{mpirun, "-n", "2", tool, "child", "mpi"}, nil},
			"distrun":        {2, []string{distrun, "-n", "2", tool, "child", "dist"}, nil},
			"Spawn":          {3, []string{tool, "child", "spawn"}, nil},
			"by hand":        {3, []string{"sh", "-c", byHand, tool}, nil},
			"WithRank":       {2, []string{tool, "child", "withrank"}, []string{"EVERY_RANK=1", "MEETING=" + filepath.Join(t.TempDir(), "meet")}},
		} {
			t.Run(name+" in "+filepath.Base(outer[0]), func(t *testing.T) {
				out := run(t, c.env, slices.Concat(outer, []string{tool, "parent", "dist"}, c.command)...)
				requireJob(t, out, "parent", 2)
				requireJob(t, out, "child", c.size)
				if name != "Spawn" { // which first finds that it is alone
					require.NotContains(t, out, notice)
				}
			})
		}
	}
}

func TestChildrenOfHandStartedRanksMeet(t *testing.T) {
	t.Parallel()
	tool := buildTool(t)
	out := testjob.Direct.MustRun(t, testjob.Job{Ranks: 3, Command: []string{tool, "parent", "dist", tool, "child", "dist"}, Env: []string{"EVERY_RANK=1"}})
	requireJob(t, out, "child", 3)
}

func TestAnInteractiveStep(t *testing.T) {
	t.Parallel()
	tool, hosts := buildTool(t), testjob.NewHosts(t, 2)
	hosts.StartSlurm(t)
	// script provides the terminal, and types its input there.
	onTerminal := func(command, typed string) string {
		return run(t, nil, hosts.Command(0, "sh", "-c", `printf '%s\n' "$1" | script -qec "$0" /dev/null`, command, typed)...)
	}
	typed := fmt.Sprintf(`%[1]s plain dist; %[1]s library mpi; %[1]s spawned spawn; srun --overlap -n2 %[1]s step dist; exit`, tool)
	out := onTerminal("srun --mpi=pmi2 -N2 -n2 --pty bash --norc", typed)
	for name, size := range map[string]int{"plain": 1, "library": 1, "spawned": 3, "step": 2} {
		requireJob(t, out, name, size)
	}
	// Only task 0's output is shown.
	for _, command := range []string{tool + " task dist", fmt.Sprintf(`bash -c '%s task dist; exit'`, tool)} {
		require.Contains(t, onTerminal("srun -N2 -n2 --pty "+command, ""), "task: one of 2")
	}
}

func TestCopiesThatCannotMeetAreAnError(t *testing.T) {
	t.Parallel()
	tool := buildTool(t)
	for entry, launcher := range map[string]string{
		"PET_NNODES=1:4": "several nodes", "LSF_PM_TASKID=1": "blaunch", "PBS_TASKNUM=0000000A": "pbsdsh", "FLUX_JOB_SIZE=2": "Flux",
		"JSM_NAMESPACE_SIZE=6": "jsrun", "AWS_BATCH_JOB_NUM_NODES=2": "AWS Batch", "_CONDOR_NPROCS=4": "HTCondor", "HOROVOD_SIZE=2": "horovodrun",
	} {
		for _, mode := range []string{"dist", "mpi", "spawn"} {
			result := testjob.Launcher{}.Run(t, testjob.Job{Ranks: 1, Command: []string{tool, "copy", mode}, Env: []string{entry}})
			require.NotZero(t, result.ExitCode, result.Output)
			require.Regexp(t, entry+" .*"+launcher+".*; start it ", result.Output)
		}
	}
	requireJob(t, run(t, []string{"PBS_TASKNUM=1", "FLUX_JOB_SIZE=1"}, tool, "script", "dist"), "script", 1)
	// A scheduler may have started the launcher's daemons.
	out := run(t, []string{"LSF_PM_TASKID=2"}, hydra(t).Path, "-n", "2", tool, "parent", "dist", tool, "child", "dist")
	requireJob(t, out, "parent", 2)
	requireJob(t, out, "child", 1)
}

func TestLaunchersOfVendors(t *testing.T) {
	t.Parallel()
	prefixes := filepath.SplitList(os.Getenv("LOCKSTEP_TEST_VENDORS"))
	if len(prefixes) == 0 {
		testjob.Unavailable(t, "set LOCKSTEP_TEST_VENDORS to conda prefixes that have the packages impi_rt and mvapich")
	}
	tool := buildTool(t)
	for _, prefix := range prefixes {
		for _, mode := range []string{"dist", "mpi"} {
			// Intel MPI needs what its environment module sets.
			module := []string{"I_MPI_ROOT=" + prefix, "FI_PROVIDER_PATH=" + filepath.Join(prefix, "lib", "libfabric", "prov"), "I_MPI_FABRICS=shm", "UCX_TLS=self,sm"}
			out := run(t, module, filepath.Join(prefix, "bin", "mpiexec.hydra"), "-n", "3", tool, "rank", mode)
			requireJob(t, out, "rank", 3)
			require.Equal(t, 3, strings.Count(out, " at "+prefix), out)
		}
	}
}

func TestSrunFindsAnMPIThatIsOnlyInPATH(t *testing.T) {
	t.Parallel()
	tool, hosts := buildTool(t), testjob.NewHosts(t, 2)
	hosts.StartSlurm(t)
	ran := false
	for _, l := range testjob.Launchers(t) {
		bin := filepath.Dir(l.Path)
		if bin == "." || bin == "/usr/bin" {
			continue
		}
		plugin := map[bool]string{true: "pmix", false: "pmi2"}[l.OpenMPI]
		job := testjob.Job{Ranks: 2, Command: []string{tool, "rank", "mpi"}, Env: []string{"PATH=" + bin + ":" + os.Getenv("PATH")}}
		out := testjob.Srun(plugin).MustRun(t, job.On(hosts))
		requireJob(t, out, "rank", 2)
		require.Equal(t, 2, strings.Count(out, " at "+filepath.Dir(bin)), out)
		ran = true
	}
	if !ran {
		testjob.Unavailable(t, "it needs an MPI outside the system's folders, in LOCKSTEP_TEST_MPIRUN")
	}
}

// The plugin is real. Without Cray's library the ranks meet at the step's store.
func TestSrunWithCraysPlugin(t *testing.T) {
	t.Parallel()
	tool, hosts := buildTool(t), testjob.NewHosts(t, 2)
	hosts.StartSlurm(t)
	job := testjob.Job{Ranks: 3, Command: []string{"sh", "-c", `test -n "$PALS_RANKID" && exec "$0" rank dist`, tool}, Env: []string{"LOCKSTEP_BACKEND=tcp"}}
	requireJob(t, testjob.Srun("cray_shasta").MustRun(t, job.On(hosts)), "rank", 3)
}
