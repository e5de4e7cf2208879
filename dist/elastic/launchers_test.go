package elastic

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// requireStopped checks that so many ranks stopped at one step, and returns that.
func requireStopped(t *testing.T, out string, ranks int) string {
	t.Helper()
	steps := matches(out, `stopped after (\d+) steps`)
	require.Len(t, steps, ranks, out)
	require.Len(t, slices.Compact(steps), 1, out)
	return steps[0]
}

// endSoon returns a file for -until that exists, so that the next step is the last.
func endSoon(t *testing.T) string { return t.TempDir() }

func TestStopAndResumeUnderEveryLauncher(t *testing.T) {
	hosts := testjob.NewHosts(t, 2)
	check := func(name, signal string, run func(t *testing.T, ranks int, command []string) string) {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			step := requireStopped(t, run(t, 3, built(t, "elasticjob", "-dir %s -every 4 -fault %s:compute:1:9", dir, signal)), 3)
			out := run(t, 2, built(t, "elasticjob", "-dir %s -until %s", dir, endSoon(t)))
			require.Equal(t, []string{step, step}, matches(out, `took step (\d+)`), out)
			require.Len(t, matches(out, `(verified)`), 2, out)
		})
	}
	for i, l := range append(testjob.Launchers(t), testjob.Direct) {
		check(l.Name, []string{"term", "usr1"}[i%2], func(t *testing.T, ranks int, command []string) string {
			return l.MustRun(t, testjob.Job{Ranks: ranks, Command: command})
		})
	}
	hosts.StartSlurm(t)
	check("srun", "usr1", func(t *testing.T, ranks int, command []string) string {
		return testjob.Srun("pmix").MustRun(t, testjob.Job{Ranks: ranks, Command: command}.On(hosts))
	})
	check("distrun", "term", func(t *testing.T, ranks int, command []string) string {
		return testjob.Launcher{}.MustRun(t, testjob.Job{Command: append(built(t, "distrun", "-n %d", ranks), command...)})
	})
	check("torchrun", "term", func(t *testing.T, ranks int, command []string) string {
		words := []string{testjob.Torchrun(t), "--no-python", "--nproc-per-node", string(rune('0' + ranks))}
		return testjob.Launcher{}.MustRun(t, testjob.Job{Command: hosts.Command(0, append(words, command...)...)})
	})
}

func TestResumeFromOneHostsFile(t *testing.T) {
	hosts, root := testjob.NewHosts(t, 3), t.TempDir()
	run := func(ranks, steps int) string {
		command := built(t, "elasticjob", "-dir %s/HOST -every 10 -steps %d -ballast %d", root, steps, copyChunk+1)
		return testjob.Direct.MustRun(t, testjob.Job{Ranks: ranks, Command: command}.On(hosts))
	}
	folder := func(host int) string { return filepath.Join(root, testjob.HostName(host)) }
	run(6, 25)
	for host := range 3 {
		requireFiles(t, folder(host), 20, 25)
	}
	require.NoError(t, os.RemoveAll(folder(0)))
	require.NoError(t, os.Truncate(filepath.Join(folder(1), fileName(25)), 100))
	out := run(3, 26)
	require.Equal(t, []string{"25", "25", "25"}, matches(out, `took step (\d+)`), out)
	require.Len(t, matches(out, `(passing over)`), 1, out)
	require.Len(t, matches(out, `(verified) 26 steps`), 3, out)
}

// ownFaults are mistakes of a program, and what the job then says.
var ownFaults = map[string]string{
	"error:compute:1:5":    "Compute of step 5: the program's own error",
	"error:apply:2:5":      "Apply of step 5: the program's own error",
	"error:finish:1:20":    "Finish: the program's own error",
	"panic:compute:1:5":    "the program's own panic",
	"mismatch:compute:1:5": "differs",
	"diverge:apply:2:5":    "the state of rank 2 differs from that of rank 0",
	"done:apply:1:5":       "Done on",
}

func TestOwnFaultsEndTheJob(t *testing.T) {
	for fault, want := range ownFaults {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			r := testjob.Launchers(t)[0].Run(t, testjob.Job{Ranks: 3, Command: built(t, "elasticjob", "-steps 20 -fault %s", fault)})
			require.NotZero(t, r.ExitCode, r.Output)
			require.Contains(t, r.Output, want)
		})
	}
}
