package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// writeNoise writes a small data set, which is enough to tell two runs apart.
func writeNoise(t *testing.T) (folder string) {
	const examples = 512
	folder = t.TempDir()
	images, labels := make([]byte, examples*pixels), make([]byte, examples)
	_, _ = rand.NewChaCha8([32]byte{}).Read(images) // it cannot fail
	for i := range labels {
		labels[i] = byte(i % classes)
	}
	for _, name := range []string{"train", "t10k"} {
		require.NoError(t, os.WriteFile(filepath.Join(folder, name+"-images-idx3-ubyte"), idx(images, 0x803, examples, side, side), 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(folder, name+"-labels-idx1-ubyte"), idx(labels, 0x801, examples), 0o600))
	}
	return folder
}

// A trial runs one binary in many ways.
type trial struct {
	hosts      *testjob.Hosts
	command    []string // it lacks only the checkpoint's path
	submitFrom string   // shell words that come before sbatch
}

// run returns the checkpoint and the output. The words come before the program.
func (tr trial) run(t *testing.T, l testjob.Launcher, job testjob.Job, words ...string) (checkpoint []byte, out string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model")
	job.Command = slices.Concat(words, tr.command, []string{path})
	out = l.MustRun(t, job)
	checkpoint, err := os.ReadFile(path)
	require.NoError(t, err, out)
	return checkpoint, out
}

// onFirstHost runs a launcher that testjob does not know. torchrun listens on every
// interface, so it must not run outside the testbed.
func (tr trial) onFirstHost(t *testing.T, env []string, words ...string) (checkpoint []byte, out string) {
	t.Helper()
	return tr.run(t, testjob.Launcher{}, testjob.Job{Env: env}, tr.hosts.Command(0, words...)...)
}

// inBatch runs words in the script of a job of four tasks.
func (tr trial) inBatch(t *testing.T, nodes int, words ...string) (checkpoint []byte, out string) {
	t.Helper()
	dir := t.TempDir()
	script, log := filepath.Join(dir, "job.sh"), filepath.Join(dir, "log")
	require.NoError(t, os.WriteFile(script, []byte("#!/bin/sh\n\"$@\"\necho \"the script ends with $?\"\n"), 0o700))
	// sbatch --wait looks only every few seconds.
	submit := fmt.Sprintf(`%s sbatch --nodes %d --ntasks 4 --output %[3]s %s "$@" && until grep -qs 'script ends' %[3]s; do sleep 0.05; done && cat %[3]s`,
		tr.submitFrom, nodes, log, script)
	checkpoint, out = tr.onFirstHost(t, nil, append([]string{"sh", "-c", submit, "sh"}, words...)...)
	require.Contains(t, out, "the script ends with 0")
	return checkpoint, out
}

// failingOnce wraps a rank so that the first attempt of a job trains to the end, which
// leaves its keys in the store, and then fails. Only the second leaves the checkpoint.
// distrun restarts no job that it knows to be in elastic.Run, so the rank does not tell it.
var failingOnce = []string{"sh", "-c", `
	unset LOCKSTEP_MEMBERSHIP
	[ "$TORCHELASTIC_RESTART_COUNT" = 1 ] && exec "$@"
	for path; do :; done
	"$@" || exit
	[ "$RANK" != 0 ] || { mv "$path" "$path.first"; echo failing once; exit 1; }`, "sh"}

func torchrun(t *testing.T) string {
	prefix := os.Getenv("LOCKSTEP_TEST_TORCH")
	if prefix == "" {
		testjob.Unavailable(t, "LOCKSTEP_TEST_TORCH does not name a prefix with PyTorch")
	}
	return filepath.Join(prefix, "bin", "torchrun")
}

// requireNodes checks that PrintAll wrote one line for each node, with its number of ranks.
func requireNodes(t *testing.T, out string, ranks ...int) {
	t.Helper()
	var want []string
	for node, n := range ranks {
		want = append(want, fmt.Sprintf("%d: ranks on this node: %d", node, n))
	}
	require.ElementsMatch(t, want, regexp.MustCompile(`.*ranks on this node.*`).FindAllString(out, -1), out)
}

func TestOneBinaryUnderEveryLauncher(t *testing.T) {
	tr := trial{
		hosts:   testjob.NewHosts(t, 2),
		command: []string{testjob.Build(t, "."), "-data", writeNoise(t), "-cache", t.TempDir(), "-epochs", "2", "-batch", "64", "-checkpoint"},
	}
	tr.hosts.StartSlurm(t)
	four := testjob.Job{Ranks: 4}
	alone, out := tr.run(t, testjob.Launcher{}, testjob.Job{})
	require.Contains(t, out, "ranks: 1,")
	byHand, _ := tr.run(t, testjob.Direct, four)
	require.False(t, bytes.Equal(alone, byHand), "rounding should tell four ranks from one")

	// same makes a subtest of a run of four ranks on one host.
	same := func(name string, run func(t *testing.T) ([]byte, string)) {
		t.Run(name, func(t *testing.T) {
			checkpoint, out := run(t)
			require.Contains(t, out, "ranks: 4, backend: shm")
			require.True(t, bytes.Equal(byHand, checkpoint), "the checkpoint differs:\n%s", out)
		})
	}
	for _, l := range testjob.Launchers(t) {
		same(l.Name, func(t *testing.T) ([]byte, string) { return tr.run(t, l, four) })
	}
	for _, plugin := range []string{"pmix", "pmi2", "none"} {
		l := testjob.Srun(plugin)
		same(l.Name, func(t *testing.T) ([]byte, string) { return tr.run(t, l, four.On(tr.hosts, 1, 1, 1, 1)) })
	}
	same("sbatch-srun", func(t *testing.T) ([]byte, string) { return tr.inBatch(t, 1, "srun") })
	same("sbatch-mpirun", func(t *testing.T) ([]byte, string) {
		return tr.inBatch(t, 1, testjob.Launchers(t)[0].Path, "-bind-to", "none")
	})
	restarted := func(t *testing.T, words ...string) ([]byte, string) {
		checkpoint, out := tr.onFirstHost(t, nil, slices.Concat(words, []string{"--nproc-per-node=4", "--max-restarts=1"}, failingOnce)...)
		require.Contains(t, out, "failing once")
		first, err := os.ReadFile(regexp.MustCompile(`checkpoint: (.*)`).FindStringSubmatch(out)[1] + ".first")
		require.NoError(t, err)
		require.True(t, bytes.Equal(first, checkpoint), "the two attempts differ")
		return checkpoint, out
	}
	same("torchrun", func(t *testing.T) ([]byte, string) { return restarted(t, torchrun(t), "--no-python") })
	same("distrun", func(t *testing.T) ([]byte, string) { return restarted(t, testjob.Build(t, "../../cmd/distrun")) })

	t.Run("sbatch-without-srun", func(t *testing.T) {
		checkpoint, out := tr.inBatch(t, 2)
		require.True(t, bytes.Equal(alone, checkpoint), "the checkpoint is not that of one process:\n%s", out)
	})
	t.Run("sbatch-from-a-step", func(t *testing.T) {
		submitter := tr
		submitter.submitFrom = `srun --mpi=pmi2 --ntasks 2 --nodes 1 sh -c '[ $SLURM_PROCID = 0 ] || exec "$@"' sh`
		checkpoint, out := submitter.inBatch(t, 1)
		require.True(t, bytes.Equal(alone, checkpoint), "the checkpoint is not that of one process:\n%s", out)
	})
	t.Run("rank-0-on-the-second-host", func(t *testing.T) {
		_, out := tr.run(t, testjob.Srun("none"), testjob.Job{Ranks: 4, Env: testjob.UCCVariables(t)}.On(tr.hosts, 1, 0, 1, 1))
		requireNodes(t, out, 3, 1)
	})
	t.Run("srun-torchrun", func(t *testing.T) {
		_, out := tr.run(t, testjob.Srun("none"), testjob.Job{Ranks: 2, Env: testjob.UCCVariables(t)}.On(tr.hosts),
			"sh", "-c", `exec "$0" --no-python --nnodes 2 --nproc-per-node 2 --node-rank "$SLURM_NODEID" --master-addr node1 "$@"`, torchrun(t))
		require.Contains(t, out, "ranks: 4, backend: ucc")
		requireNodes(t, out, 2, 2)
	})
	t.Run("srun-pmi2-on-2-hosts", func(t *testing.T) { // on one host, srun's MPI is not started
		_, out := tr.run(t, testjob.Srun("pmi2"), four.On(tr.hosts, 0, 1, 0, 1))
		require.Contains(t, out, "ranks: 4, backend: mpi")
		requireNodes(t, out, 2, 2)
	})
	t.Run("16-ranks-on-2-hosts", func(t *testing.T) {
		var first []byte
		for _, l := range []testjob.Launcher{testjob.Launchers(t)[0], testjob.Srun("pmix")} {
			job := testjob.Job{Ranks: 16}
			if l.Path == "srun" {
				job.Flags = []string{"--ntasks-per-node=8"}
			}
			checkpoint, out := tr.run(t, l, job.On(tr.hosts))
			require.Contains(t, out, "ranks: 16, backend: mpi", l.Name)
			requireNodes(t, out, 8, 8)
			if first == nil {
				first = checkpoint
			}
			require.True(t, bytes.Equal(first, checkpoint), "%s wrote another checkpoint", l.Name)
		}
	})
}

func TestFourHostsWithOnlyDistrun(t *testing.T) {
	const nodes, perNode = 4, 2
	tr := trial{
		hosts:   testjob.NewHosts(t, nodes),
		command: []string{testjob.Build(t, "."), "-data", writeNoise(t), "-cache", t.TempDir(), "-epochs", "2", "-batch", "64", "-checkpoint"},
	}
	underMPI, out := tr.run(t, testjob.Launchers(t)[0], testjob.Job{Ranks: nodes * perNode}.On(tr.hosts))
	require.Contains(t, out, "ranks: 8, backend: mpi")

	// Each host runs one distrun, with an empty environment. Gloo is not linked in.
	script := fmt.Sprintf(`exec env -i "$0" --nnodes %d --nproc-per-node %d --node-rank "$RANK" --master-addr %s "$@"`,
		nodes, perNode, testjob.HostName(0))
	checkpoint, out := tr.run(t, testjob.Direct, testjob.Job{Ranks: nodes}.On(tr.hosts), "sh", "-c", script, testjob.Build(t, "../../cmd/distrun"))
	require.Contains(t, out, "ranks: 8, backend: tcp")
	require.Equal(t, 1, strings.Count(out, "using plain TCP between hosts"), out)
	requireNodes(t, out, perNode, perNode, perNode, perNode)
	require.True(t, bytes.Equal(underMPI, checkpoint), "the checkpoint differs from mpirun's:\n%s", out)
}
