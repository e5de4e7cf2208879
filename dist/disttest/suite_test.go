package disttest_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/disttest"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

var alone testjob.Launcher

func raceFlags() []string {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return []string{"-race"}
	}
	return nil
}

// A suite is the test binary of testdata/suite.
type suite string

func (s suite) job(ranks int, flags ...string) testjob.Job {
	return testjob.Job{Ranks: ranks, Command: append([]string{string(s), "-test.v"}, flags...), Env: []string{"LOCKSTEP_NCCL_LIBRARY=/absent"}}
}

// requireOutcomes checks how each test ended, in each of so many processes.
func requireOutcomes(t *testing.T, out string, processes int, outcomes map[string]string) {
	t.Helper()
	for outcome, tests := range outcomes {
		for test := range strings.FieldsSeq(tests) {
			require.Equal(t, processes, strings.Count(out, "--- "+outcome+": Test"+test+" ("), "%s of %s in:\n%s", outcome, test, out)
		}
	}
}

func requireMatches(t *testing.T, out string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		require.Regexp(t, pattern, out)
	}
}

func requireCovered(t *testing.T, profile string) {
	t.Helper()
	text, err := os.ReadFile(profile)
	require.NoError(t, err)
	require.Regexp(t, `^mode: \w+\n(\S+/role.go:\S+ 1 [1-9]\d*\n){3}$`, string(text))
}

const plainTests = "-test.run=^Test(Fail|Skip|Five|Pass|Roles|Last)"

// requirePlainTests checks what is the same with a launcher and without.
func requirePlainTests(t *testing.T, r testjob.Result, processes int) {
	t.Helper()
	require.NotZero(t, r.ExitCode)
	requireOutcomes(t, r.Output, processes, map[string]string{
		"FAIL": "FailRequire FailAssert FailPanic FailSkip FailSubtest FailNested",
		"SKIP": "SkipAll SkipOne SkipBackend",
		"PASS": "PassTwice PassParallel PassInFile Roles Last",
	})
	requireMatches(t, r.Output, `rank 1 \(.+\) failed first, and then ranks 0, 2`, `expected: "left"`, "softly", "panic: boom", "deep down", "a dirty end",
		"before that rank 1 skipped the test", "inside Run", "not today", "not here", "backend nccl is missing", "green on the worker")
	require.NotContains(t, r.Output, "went on after")
}

func TestUsersSuite(t *testing.T) {
	s := suite(filepath.Join(t.TempDir(), "suite.test"))
	t.Chdir("testdata/suite")
	out, err := exec.CommandContext(t.Context(), "go", slices.Concat([]string{"test", "-c", "-cover", "-o", string(s)}, raceFlags())...).CombinedOutput()
	require.NoError(t, err, string(out))
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)

	// These mostly wait, so they run beside the others.
	unplaced := func(job testjob.Job) *testjob.Process {
		job.Env = []string{"RANK=", "LOCAL_RANK=", "WORLD_SIZE="}
		return testjob.Start(t, job)[0]
	}
	hangOne := unplaced(s.job(1, "-test.run=HangOne|Last"))
	hangAll := unplaced(s.job(1, "-test.run=HangAll", "-test.timeout=12s"))
	hangLaunched := testjob.Start(t, s.job(2, "-test.run=HangOne|Last"))

	t.Run("alone", s.alone)
	t.Run("crashes", s.crashes)
	t.Run("flags", s.flags)
	t.Run("launched", s.launched)
	t.Run("hangs", func(t *testing.T) {
		const hang = `(?s)TestHangOne hangs on rank 1 .*time.Sleep.*suite_test.go`
		out := hangOne.Wait(t).Output
		requireOutcomes(t, out, 1, map[string]string{"FAIL": "HangOne", "PASS": "Last"})
		requireMatches(t, out, hang)
		requireMatches(t, hangAll.Wait(t).Output, `(?s)\[rank \d\] panic: test timed out.*time.Sleep.*--- FAIL: TestHangAll`)
		requireMatches(t, hangLaunched[1].Wait(t).Output, hang)
		out = hangLaunched[0].Wait(t).Output
		requireOutcomes(t, out, 1, map[string]string{"FAIL": "HangOne Last"})
		requireMatches(t, out, "cannot run further tests, because in TestHangOne rank 1 did not leave the body")
	})
	left, err := filepath.Glob(filepath.Join(temporary, "disttest*"))
	require.NoError(t, err)
	require.Empty(t, left)
}

func (s suite) alone(t *testing.T) {
	profile := filepath.Join(t.TempDir(), "profile")
	r := alone.Run(t, s.job(1, plainTests, "-test.coverprofile="+profile))
	requirePlainTests(t, r, 1)
	requireOutcomes(t, r.Output, 1, map[string]string{"PASS": "FiveRanks", "FAIL": "FailCleanup"})
	requireMatches(t, r.Output, `\[rank 1\]\s+expected: "left"`, `coverage: 100.0%`)
	requireCovered(t, profile)

	testjob.Launchers(t)
	requireMatches(t, alone.MustRun(t, s.job(1, "-test.run=MPI")), `\[ranks 0-2\] .*MPI is up`)

	job := s.job(1, "-test.run=Last")
	job.Env = []string{"FORGET_MAIN=1"}
	requireMatches(t, alone.Run(t, job).Output, regexp.QuoteMeta("func TestMain(m *testing.M) { disttest.Main(m) }"), "--- FAIL: TestLast")
}

func (s suite) crashes(t *testing.T) {
	out := alone.Run(t, s.job(1, "-test.run=Die|Race|Last")).Output
	requireOutcomes(t, out, 1, map[string]string{"FAIL": "DieExit DieKill DieQuietly DieGoroutine DieUnreached", "PASS": "Last"})
	requireMatches(t, out, `rank 1 \(.+\) exited with code 7`, `rank 1 \(.+\) was ended by SIGKILL`, "rank 0 did not finish", `\[rank 1\] panic: far away`, "without reaching Run")
	if raceFlags() != nil {
		requireMatches(t, out, `\[rank 1\] WARNING: DATA RACE`, "--- FAIL: TestRace")
	}
}

func (s suite) flags(t *testing.T) {
	inputs := filepath.Join(t.TempDir(), "inputs")
	out := alone.MustRun(t, s.job(1, "-test.run=Roles/green|PassTwice|Input|Parallel/n=2", "-test.count=2", "-test.testlogfile="+inputs))
	requireOutcomes(t, out, 2, map[string]string{"PASS": "Roles PassTwice PassParallel/n=2_(a|b)"})
	require.Equal(t, 2, strings.Count(out, "green on the worker"), out)
	require.NotRegexp(t, "red on|n=1", out)
	text, err := os.ReadFile(inputs)
	require.NoError(t, err)
	requireMatches(t, string(text), "getenv READ_BY_A_RANK\n", "stat .*role.go\n", "getenv PMI_RANK\n")
}

func (s suite) launched(t *testing.T) {
	for _, l := range append([]testjob.Launcher{testjob.Direct}, testjob.Launchers(t)...) {
		t.Run(l.Name, func(t *testing.T) {
			// Each rank has its own file, since a launcher may cut lines.
			dir := t.TempDir()
			job := s.job(4, plainTests+"|MPI", "-test.shuffle=on", "-test.parallel=1", "-test.coverprofile="+filepath.Join(dir, "profile"))
			// The exit code goes there too: Open MPI 5's mpirun has hung, deaf to SIGTERM, after
			// one rank exited with 1 while the others were exiting.
			job.Command = append([]string{"sh", "-c", `exec >"$0/$$.log" 2>&1; "$@"; echo "the rank's exit code: $?"`, dir}, job.Command...)
			r := testjob.Result{Output: l.MustRun(t, job), ExitCode: 1}
			logs, _ := filepath.Glob(filepath.Join(dir, "*.log"))
			for _, log := range logs {
				text, err := os.ReadFile(log)
				require.NoError(t, err)
				r.Output += string(text)
			}
			require.Equal(t, 4, strings.Count(r.Output, "the rank's exit code: 1\n"), r.Output)
			requirePlainTests(t, r, 4)
			requireOutcomes(t, r.Output, 4, map[string]string{"SKIP": "FiveRanks"})
			requireOutcomes(t, r.Output, 4, map[string]string{map[bool]string{true: "SKIP", false: "PASS"}[l == testjob.Direct]: "MPI"})
			requireMatches(t, r.Output, "needs 5 ranks, and the launcher started 4", "see the output of rank 1", "that was on rank 1")
			requireCovered(t, filepath.Join(dir, "profile"))
		})
	}
	t.Run("a rank goes astray", func(t *testing.T) {
		out := testjob.Direct.Run(t, s.job(3, "-test.run=Astray|PassTwice|Last", "-test.count=2")).Output
		requireOutcomes(t, out, 6, map[string]string{"FAIL": "Astray", "PASS": "PassTwice Last"})
		requireMatches(t, out, "rank 1 did not reach this call of Run")
	})
	t.Run("two hosts", func(t *testing.T) {
		useUCC(t)
		hosts := testjob.NewHosts(t, 2)
		for _, l := range []testjob.Launcher{testjob.Direct, testjob.Launchers(t)[0]} {
			out := l.Run(t, s.job(4, "-test.run=FailRequire|PassTwice|Last").On(hosts, 0, 1, 0, 1)).Output
			requireOutcomes(t, out, 4, map[string]string{"FAIL": "FailRequire", "PASS": "PassTwice Last"})
			requireMatches(t, out, `rank 1 \(node2\) failed first`)
		}
	})
}

func TestGoToolWithMPIRun(t *testing.T) {
	l := testjob.Launchers(t)[0]
	profile := filepath.Join(t.TempDir(), "profile")
	goTest := slices.Concat([]string{"go", "test", "./testdata/suite", "-count=1", "-run=Roles|Last", "-coverprofile=" + profile}, raceFlags())
	require.Equal(t, 2, strings.Count(l.MustRun(t, testjob.Job{Ranks: 2, Command: goTest}), "ok  "))
	requireCovered(t, profile)

	require.NoError(t, os.Remove(profile))
	require.Contains(t, alone.MustRun(t, testjob.Job{
		Command: append(goTest, "-exec="+l.Path+" -np 2"),
		Env:     []string{"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1", "OMPI_MCA_rmaps_base_oversubscribe=1"},
	}), "ok  ")
	requireCovered(t, profile)
}

func useUCC(t *testing.T) {
	t.Setenv("LOCKSTEP_UCC_LIBRARY", filepath.Join(testjob.UCCPrefix(t), "lib", "libucc.so.1"))
}

func TestOptionsReachTheJob(t *testing.T) {
	useUCC(t)
	t.Setenv("LOCKSTEP_SHM", "0")
	t.Setenv("UCX_TLS", "")
	ran := filepath.Join(disttest.SharedDir(t), "ran")
	defer require.FileExists(t, ran, "the test must not skip")
	disttest.Run(t, 2, func(t *testing.T, world *dist.Group) {
		require.Equal(t, "ucc", world.Backend())
		require.Equal(t, 2, dist.NumNodes())
		require.Contains(t, []string{"tcp", "tcp,cuda_copy"}, os.Getenv("UCX_TLS"))
		require.NoError(t, world.Barrier(t.Context()))
		require.NoError(t, os.WriteFile(ran, nil, 0o600))
	}, dist.WithBackend("ucc"), dist.WithRanksPerNode(1))
	require.Empty(t, os.Getenv("UCX_TLS"))
}
