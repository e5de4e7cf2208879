package testjob

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// command returns the words that start job, and the variables that they need.
func (l Launcher) command(t testing.TB, job Job) (words, env []string) {
	t.Helper()
	placement := job.placement(t)
	switch {
	case l.Path == "":
	case l.slurmPlugin != "":
		words, env = l.srun(t, job)
	case l.OpenMPI:
		words, env = l.openMPI(t, job)
	default:
		words = []string{l.Path, "-np", strconv.Itoa(job.Ranks)}
		if job.Hosts != nil {
			words = append(words, "-hosts", hydraHosts(t, placement))
		}
	}
	if l.Path != "" {
		words = append(words, job.Flags...)
	}
	words = append(words, job.Command...)
	if job.Hosts != nil {
		words = job.Hosts.Command(placement[0], words...)
	}
	return words, env
}

func (l Launcher) openMPI(t testing.TB, job Job) (words, env []string) {
	t.Helper()
	words = []string{l.Path, "-np", strconv.Itoa(job.Ranks), "--oversubscribe"}
	if os.Geteuid() == 0 {
		env = []string{"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"}
	}
	if job.Hosts == nil {
		return words, env
	}
	// Each host takes the machine's CPUs for its own, so none may bind to them or spin.
	words = append(words, "--hostfile", hostFile(t, job.placement(t)), "--map-by", "seq",
		"--bind-to", "none", "--mca", "mpi_yield_when_idle", "1")
	for _, variable := range job.variables() {
		name, _, _ := strings.Cut(variable, "=")
		words = append(words, "-x", name)
	}
	return words, env
}

func (l Launcher) srun(t testing.TB, job Job) (words, env []string) {
	t.Helper()
	if job.Hosts == nil {
		t.Fatal("srun needs a job on hosts")
	}
	words = []string{l.Path, "--mpi=" + l.slurmPlugin, "--ntasks", strconv.Itoa(job.Ranks)}
	env = []string{"OMPI_MCA_mpi_yield_when_idle=1"}
	if job.Placement == nil {
		return append(words, "--nodes", strconv.Itoa(min(job.Ranks, job.Hosts.count))), env
	}
	nodes := len(slices.Compact(slices.Sorted(slices.Values(job.Placement))))
	return append(words, "--nodes", strconv.Itoa(nodes), "--distribution", "arbitrary"),
		append(env, "SLURM_HOSTFILE="+hostFile(t, job.placement(t)))
}
