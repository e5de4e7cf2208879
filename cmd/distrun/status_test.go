package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/control/status"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// These tests ask without a PID only on hosts of their own, where no other job can be.

// stuckRank is a rank of a job in which rank 1 is held up at the place that $STUCK names, until
// there is a file at $RELEASE. In a step, rank 2 waits for its message, and the rest for both.
func stuckRank() {
	at := os.Getenv("STUCK")
	if at == "start" && os.Getenv("RANK") == "1" {
		loadBatch()
	}
	dist.Main(func(ctx context.Context, world *dist.Group) (err error) {
		rank := world.Rank()
		fmt.Printf("rank %d is process %d.\n", rank, os.Getpid())
		if err := world.Barrier(ctx); err != nil {
			return err
		}
		if at == "nowhere" {
			if err := keepBusy(ctx, world); err != nil {
				return err
			}
		}
		stuck, message := rank == min(1, world.Size()-1), dist.Slice(make([]float32, 3))
		if stuck && at == "step" {
			loadBatch() // site:step
		}
		switch {
		case rank == 1 && world.Size() > 2:
			err = world.Send(ctx, message, 2)
		case rank == 2:
			err = world.Recv(ctx, message, 1) // site:recv
		}
		if err != nil {
			return err
		}
		sum := []int32{1}
		err = world.AllReduce(ctx, dist.Slice(sum), dist.Sum) // site:reduce
		if stuck && at == "end" {
			loadBatch()
		}
		fmt.Printf("rank %d has the sum %d.\n", rank, sum[0])
		return err
	})
}

// keepBusy makes, uses and closes groups until all ranks are released.
func keepBusy(ctx context.Context, world *dist.Group) error {
	for done := []int32{0}; done[0] == 0; {
		if released() {
			done[0] = 1
		}
		g, err := world.NewGroup(ctx, world.Ranks())
		if err != nil {
			return err
		}
		work, err := g.StartAllReduce(ctx, dist.Slice(done), dist.Min)
		if err != nil {
			return err
		}
		if err := errors.Join(work.Wait(ctx), g.Close()); err != nil {
			return err
		}
	}
	return nil
}

func released() bool {
	_, err := os.Stat(os.Getenv("RELEASE"))
	return err == nil
}

func loadBatch() {
	for !released() {
		time.Sleep(50 * time.Millisecond) // site:load
	}
}

// site returns a pattern for the line of this file that has the given mark.
func site(t *testing.T, mark string) string {
	t.Helper()
	_, file, _, _ := runtime.Caller(0)
	source, err := os.ReadFile(filepath.Base(file))
	require.NoError(t, err)
	before, _, found := strings.Cut(string(source), "// site:"+mark+"\n")
	require.True(t, found)
	return fmt.Sprint(`status_test\.go:`, strings.Count(before, "\n")+1)
}

// A stuckJob is a job of stuckRank.
type stuckJob struct {
	testjob.Job
	release   string
	processes []*testjob.Process // launchers or ranks
}

// newStuckJob returns nil in a rank, once that has run.
func newStuckJob(t *testing.T, ranks int, at string) *stuckJob {
	t.Helper()
	if testjob.IsRank() {
		stuckRank()
		return nil
	}
	return &stuckJob{Job: testjob.Self(t, ranks, "STUCK="+at)}
}

// start starts a copy of j.
func (j stuckJob) start(t *testing.T, l testjob.Launcher) *stuckJob {
	t.Helper()
	j.release = filepath.Join(t.TempDir(), "release")
	j.Env = append(slices.Clone(j.Env), "RELEASE="+j.release)
	switch {
	case l == testjob.Direct:
		j.processes = testjob.Start(t, j.Job)
	case l == byDistrun && j.Hosts == nil:
		j.Command = append([]string{distrun, "-n", strconv.Itoa(j.Ranks)}, j.Command...)
		j.processes = append(j.processes, testjob.Launcher{}.Start(t, j.Job))
	case l == byDistrun:
		for host := range 4 {
			flags := fmt.Sprintf("--nnodes 4 --node-rank %d --master-addr node1 -n %d", host, j.Ranks/4)
			node := testjob.Job{Ranks: 1, Env: j.Env, Command: slices.Concat([]string{distrun}, strings.Fields(flags), j.Command)}
			j.processes = append(j.processes, testjob.Launcher{}.Start(t, node.On(j.Hosts, host)))
		}
	default:
		j.processes = append(j.processes, l.Start(t, j.Job))
	}
	return &j
}

var byDistrun = testjob.Launcher{Name: "distrun"}

func (j *stuckJob) output() (text string) {
	for _, p := range j.processes {
		text += p.Output()
	}
	return text
}

// pid waits until a rank has left Init, and returns its process id.
func (j *stuckJob) pid(t *testing.T, rank int) (pid int) {
	t.Helper()
	pattern := regexp.MustCompile(fmt.Sprintf(`rank %d is process (\d+)\.`, rank))
	require.EventuallyWithT(t, func(c *assert.CollectT) { require.Regexp(c, pattern, j.output()) }, 90*time.Second, 10*time.Millisecond)
	pid, err := strconv.Atoi(pattern.FindStringSubmatch(j.output())[1])
	require.NoError(t, err)
	return pid
}

// freeze stops a rank, and returns a function that lets it go on.
func (j *stuckJob) freeze(t *testing.T, rank int) (thaw func()) {
	t.Helper()
	p, err := os.FindProcess(j.pid(t, rank))
	require.NoError(t, err)
	require.NoError(t, p.Signal(syscall.SIGSTOP))
	thaw = func() { _ = p.Signal(syscall.SIGCONT) } // it may have ended
	t.Cleanup(thaw)
	return thaw
}

// finish releases rank 1, and requires the job to end with the right sums.
func (j *stuckJob) finish(t *testing.T) {
	t.Helper()
	require.NoError(t, os.WriteFile(j.release, nil, 0o600))
	for _, p := range j.processes {
		ends(t, p, 0)
	}
	require.Equal(t, j.Ranks, strings.Count(j.output(), fmt.Sprintf("has the sum %d.", j.Ranks)), j.output())
}

// statusOf returns the command that asks about a process.
func statusOf(pid int, flags ...string) []string {
	return append([]string{distrun, "status", strconv.Itoa(pid)}, flags...)
}

// shows runs command until it gives the exit code and, within 3 s, just the lines that the patterns
// describe. The job may still be on its way there, and a busy machine may hold up a try.
func shows(t *testing.T, command []string, code int, lines ...string) (output string) {
	t.Helper()
	pattern, giveUp := regexp.MustCompile("^"+strings.Join(lines, "\n")+"\n$"), time.Now().Add(time.Minute)
	for {
		began := time.Now()
		r := start(t, nil, command...).Wait(t)
		took := time.Since(began)
		if r.ExitCode == code && pattern.MatchString(r.Output) && took < 3*time.Second {
			return r.Output
		}
		require.True(t, time.Now().Before(giveUp), "exit code %d after %v:\n%s\nwant:\n%s", r.ExitCode, took, r.Output, pattern)
		time.Sleep(50 * time.Millisecond)
	}
}

// stuckInStep returns the status of a job that is stuck in a step. silent and reducing say which
// ranks are frozen, if any, and which are in AllReduce, for whom.
func stuckInStep(t *testing.T, size int, silent, reducing, awaited string) []string {
	t.Helper()
	lines := []string{
		fmt.Sprintf(`job of %d ranks, at \d\d:\d\d:\d\d`, size),
		`rank 1 \(\S+, pid \d+\): late, in no call`,
		`    last call: #1 Barrier\(\) on group "world"`,
		`    1 goroutine in time\.Sleep at ` + site(t, "load") + ` \(distrun\.loadBatch\), from ` + site(t, "step") + ", .*",
	}
	lines = slices.Insert(lines, 3, mainOfTest)
	if silent != "" {
		lines = append(lines, silent+`: late, no answer \(frozen, or cut off by the network\)`)
	}
	return append(lines,
		`rank 2 \(\S+, pid \d+\): late, waiting \S+ in Recv\(float32×3, source 1\) on group "world" at `+site(t, "recv")+", for rank 1",
		mainOfTest,
		reducing+`: waiting \S+( to \S+)? in #2 AllReduce\(int32×1, Sum\) on group "world" at `+site(t, "reduce")+", for "+awaited)
}

const mainOfTest = `    main goroutine in testing\.\(\*M\)\.Run at main_test\.go:\d+ \(distrun\.TestMain\)`

func TestStatusUnderEachLauncher(t *testing.T) {
	job := newStuckJob(t, 5, "step")
	if job == nil {
		return
	}
	want := stuckInStep(t, 5, "", `ranks 0, 3, 4 \(\S+\)`, "ranks 1, 2")
	for _, l := range append([]testjob.Launcher{byDistrun, testjob.Direct}, testjob.Launchers(t)...) {
		t.Run(l.Name, func(t *testing.T) {
			j := job.start(t, l)
			shows(t, statusOf(j.pid(t, 3)), 0, want...)
			shows(t, statusOf(j.processes[0].Pid), 0, want...)
			j.finish(t)
		})
	}
}

// torchrun listens on every interface, so it must not run outside the testbed.
func TestStatusUnderTorchrun(t *testing.T) {
	job := newStuckJob(t, 5, "step")
	if job == nil {
		return
	}
	torchrun, hosts := installed(t, "LOCKSTEP_TEST_TORCH", "bin/torchrun"), testjob.NewHosts(t, 1)
	job.Command = hosts.Command(0, append([]string{torchrun, "--standalone", "--no-python", "--nproc-per-node=5"}, job.Command...)...)
	j := job.start(t, testjob.Launcher{})
	j.pid(t, 0)
	shows(t, hosts.Command(0, statusOf(j.processes[0].Pid)...), 0, stuckInStep(t, 5, "", `ranks 0, 3, 4 \(node1\)`, "ranks 1, 2")...)
	j.finish(t)
}

func TestStatusOnFourHostsWithAFrozenRank(t *testing.T) {
	job := newStuckJob(t, 8, "step")
	if job == nil {
		return
	}
	hosts := testjob.NewHosts(t, 4)
	job.Job = job.On(hosts, 0, 0, 1, 1, 2, 2, 3, 3)
	for _, l := range []testjob.Launcher{byDistrun, testjob.Direct, testjob.Launchers(t)[0], testjob.Srun("none")} {
		t.Run(l.Name, func(t *testing.T) {
			if l.Path == "srun" {
				testjob.OnlyInCI(t)
				hosts.StartSlurm(t)
			}
			j := job.start(t, l)
			j.pid(t, 0)
			shows(t, hosts.Command(0, statusOf(j.processes[0].Pid)...), 0,
				stuckInStep(t, 8, "", `ranks 0, 3-7 \(node1, node2, node3, node4\)`, "ranks 1, 2")...)

			thaw := j.freeze(t, 6)
			const reducing, awaited = `ranks 0, 3-5, 7 \(node1, node2, node3, node4\)`, "ranks 1, 2, 6"
			shows(t, hosts.Command(2, distrun, "status"), 0, stuckInStep(t, 8, `rank 6 \(node4\)`, reducing, awaited)...)
			if l == testjob.Direct { // even the frozen rank leads to the job
				shows(t, hosts.Command(3, statusOf(j.pid(t, 6))...), 0, stuckInStep(t, 8, `rank 6 \(node4, pid \d+\)`, reducing, awaited)...)
			}
			thaw()
			j.finish(t)
		})
	}
}

func TestStatusWithAHostCutOff(t *testing.T) {
	job := newStuckJob(t, 6, "step")
	if job == nil {
		return
	}
	hosts := testjob.NewHosts(t, 3)
	job.Job = job.On(hosts)
	j := job.start(t, testjob.Direct)
	j.pid(t, 0)
	ask := hosts.Command(0, distrun, "status")
	shows(t, ask, 0, stuckInStep(t, 6, "", `ranks 0, 3-5 \(node1, node2, node3\)`, "ranks 1, 2")...)
	hosts.LinkDown(t, 2)
	shows(t, ask, 0, stuckInStep(t, 6, `ranks 4, 5 \(node3\)`, `ranks 0, 3 \(node1, node2\)`, "ranks 1, 2, 4, 5")...)
	hosts.LinkUp(t, 2)
	j.finish(t)
}

// Above 64 ranks, relays ask the others. Rank 4 is the first choice for one.
func TestStatusThroughRelays(t *testing.T) {
	testjob.OnlyInCI(t)
	job := newStuckJob(t, 68, "step")
	if job == nil {
		return
	}
	hosts := testjob.NewHosts(t, 4)
	job.Job = job.On(hosts)
	j := job.start(t, testjob.Direct)
	j.pid(t, 0)
	const everywhere = ` \(node1, node2, node3, node4\)`
	ask := hosts.Command(3, distrun, "status")
	shows(t, ask, 0, stuckInStep(t, 68, "", "ranks 0, 3-67"+everywhere, "ranks 1, 2")...)
	thaw := j.freeze(t, 4)
	shows(t, ask, 0, stuckInStep(t, 68, `rank 4 \(node1\)`, "ranks 0, 3, 5-67"+everywhere, "ranks 1, 2, 4")...)
	thaw()
	j.finish(t)
}

func TestStatusDoesNotDisturbABusyJob(t *testing.T) {
	job := newStuckJob(t, 3, "nowhere")
	if job == nil {
		return
	}
	j := job.start(t, byDistrun)
	for i := range 20 {
		out := ends(t, start(t, nil, statusOf(j.pid(t, i%3), "-timeout", "30s")...), 0)
		require.NotRegexp(t, "no answer|not known|ended", out)
	}
	j.finish(t)
}

func TestStatusAsJSON(t *testing.T) {
	job := newStuckJob(t, 2, "step")
	if job == nil {
		return
	}
	j := job.start(t, testjob.Direct)
	out := shows(t, []string{distrun, "status", "-json", strconv.Itoa(j.pid(t, 0))}, 0, `.*loadBatch.*AllReduce.*"waits_for":\[1\].*`)
	var report status.Report
	require.NoError(t, json.Unmarshal([]byte(out), &report))
	require.Equal(t, 1, report.Version)
	require.Len(t, report.Lines, 2)
	require.Equal(t, j.pid(t, 1), report.Lines[0].Ranks[0].PID)
	require.Regexp(t, site(t, "reduce"), report.Lines[1].Calls[0].Site)
	j.finish(t)
}

func TestStatusInInit(t *testing.T) {
	job := newStuckJob(t, 4, "start")
	if job == nil {
		return
	}
	j := job.start(t, byDistrun)
	shows(t, statusOf(j.processes[0].Pid), 0, `job of 4 ranks, .*`,
		`ranks 0, 2, 3 \(\S+\): waiting .* in Init`, mainOfTest, `    1 goroutine in dist\.Main at status_test\.go:.*`,
		`rank 1: not known \(not yet in Init, .*`)
	j.finish(t)
}

func TestStatusInFinalize(t *testing.T) {
	job := newStuckJob(t, 4, "end")
	if job == nil {
		return
	}
	j := job.start(t, testjob.Launchers(t)[0])
	shows(t, statusOf(j.pid(t, 0)), 0, `job of 4 ranks, .*`,
		`rank 1 .*: late, in no call`, `    last call: #2 AllReduce.*`, mainOfTest, `    1 goroutine in time\.Sleep at `+site(t, "load")+".*",
		`ranks 0, 2, 3 \(\S+\): waiting .* in Finalize, for rank 1`, mainOfTest, `    1 goroutine in dist\.Main at status_test\.go:.*`)
	j.finish(t)
}

func TestStatusFindsTheJobOrSaysWhyNot(t *testing.T) {
	job := newStuckJob(t, 1, "step")
	if job == nil {
		return
	}
	hosts := testjob.NewHosts(t, 2)
	job.Job = job.On(hosts, 0)
	ask := hosts.Command(0, distrun, "status")
	shows(t, ask, 1, "distrun status: you have no job on node1; ask on a host that has one of the job's ranks, .*")

	first := job.start(t, testjob.Launcher{})
	pid := first.pid(t, 0)
	alone := []string{"job of 1 rank, .*", fmt.Sprintf(`rank 0 \(node1, pid %d\): in no call`, pid), "    last call: .*", mainOfTest, ".*loadBatch.*"}
	shows(t, ask, 0, alone...)

	second := job.start(t, testjob.Launcher{})
	choice := fmt.Sprintf(`  distrun status (%d|%d)    # \S+, with rank 0 here`, pid, second.pid(t, 0))
	shows(t, ask, 1, "distrun status: you have 2 jobs on node1; choose one:", choice, choice)
	shows(t, hosts.Command(0, statusOf(pid)...), 0, alone...)
	shows(t, hosts.Command(1, statusOf(pid)...), 1, `.* is in another network namespace; run this in its container, .*`)

	thaw := first.freeze(t, 0)
	shows(t, hosts.Command(0, statusOf(pid, "-timeout", "100ms")...), 1, "distrun status: rank 0 on node1 gave no answer within 100ms; .*")
	thaw()

	// The path of the test binary is closed to other users.
	stranger := exec.CommandContext(t.Context(), "/proc/self/exe")
	stranger.Args, stranger.Dir = statusOf(pid), "/"
	stranger.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 54321, Gid: 54321}}
	out, err := stranger.CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), "belongs to user 0, and only a job's user may ask")

	first.finish(t)
	second.finish(t)
	shows(t, hosts.Command(0, statusOf(pid)...), 1, `distrun status: node1 has no process \d+; .*`)
	sleeper := start(t, nil, "sleep", "100")
	shows(t, statusOf(sleeper.Pid), 1, `distrun status: process \d+ \(sleep\) is no rank, and has started none on .*`)
}

func TestStatusArguments(t *testing.T) {
	for _, words := range []string{"-json -timeout 2s 7", "7 --json --timeout=2s", "-json 7 -timeout 2s"} {
		args, err := parseStatusArgs(strings.Fields(words))
		require.NoError(t, err)
		require.Equal(t, statusArgs{pid: 7, json: true, timeout: 2 * time.Second}, args)
	}
	for words, want := range map[string]string{
		"train": `"train" is no process id`, "0": `"0" is no process id`, "7 8": "give one process id",
		"-timeout 0": "must be above 0", "-timeout 1h": "at most 10m0s", "7 -yaml": "not defined: -yaml",
	} {
		_, err := parseStatusArgs(strings.Fields(words))
		require.ErrorContains(t, err, want)
	}
}
