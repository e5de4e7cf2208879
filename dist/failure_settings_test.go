package dist_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// A failureSetting is a way to run four ranks. On two hosts, ranks 0 and 2 share the first.
type failureSetting struct {
	backend  string
	env      []string
	hosts    bool
	launcher func(t *testing.T, h *testjob.Hosts) testjob.Launcher // nil for none
	// mortal says that the job goes on when a rank dies.
	mortal bool
}

func mpirun(openMPI bool) func(*testing.T, *testjob.Hosts) testjob.Launcher {
	return func(t *testing.T, _ *testjob.Hosts) testjob.Launcher {
		for _, l := range testjob.Launchers(t) {
			if l.OpenMPI == openMPI {
				return l
			}
		}
		testjob.Unavailable(t, "it needs both Open MPI and MPICH")
		return testjob.Launcher{}
	}
}

func srun(plugin string) func(*testing.T, *testjob.Hosts) testjob.Launcher {
	return func(t *testing.T, h *testjob.Hosts) testjob.Launcher {
		h.StartSlurm(t)
		return testjob.Srun(plugin)
	}
}

var failureSettings = map[string]failureSetting{
	"shm":             {backend: "shm", mortal: true},
	"tcp":             {backend: "tcp", mortal: true, env: []string{apartVariable + "=1"}},
	"openmpi":         {backend: "mpi", launcher: mpirun(true), env: []string{"LOCKSTEP_SHM=0"}},
	"openmpi-hosts":   {backend: "mpi", launcher: mpirun(true), hosts: true},
	"mpich-srun":      {backend: "mpi", launcher: srun("pmi2"), hosts: true, mortal: true},
	"tcp-hosts":       {backend: "tcp", hosts: true, mortal: true, env: []string{"LOCKSTEP_BACKEND=tcp"}},
	"tcp-openmpi":     {backend: "tcp", launcher: mpirun(true), hosts: true, env: []string{"LOCKSTEP_BACKEND=tcp"}},
	"tcp-last-resort": {backend: "tcp", hosts: true, mortal: true, env: []string{withoutUCC}},
	"gloo-hosts":      {backend: "gloo", hosts: true, mortal: true, env: []string{"LOCKSTEP_BACKEND=gloo"}},
	"ucc-hosts":       {backend: "ucc", hosts: true, mortal: true, env: []string{"LOCKSTEP_BACKEND=ucc"}},
}

const (
	// apartVariable makes the kernel refuse this rank's segments.
	apartVariable = "LOCKSTEP_TEST_APART"
	// cableVariable names a directory in which a file "down" cuts the second host off.
	cableVariable = "LOCKSTEP_TEST_CABLE"
	survived      = "this rank did all that it should\n"
)

func TestFailures(t *testing.T) {
	// The jobs mostly wait, so more of them run at once than t.Parallel would allow.
	var wg sync.WaitGroup
	defer wg.Wait()
	turns := make(chan struct{}, 4)
	// They also have time limits, so none runs beside the compiler.
	var building sync.WaitGroup
	building.Add(len(failureSettings))
	for name, s := range failureSettings {
		built := sync.OnceFunc(building.Done)
		check := func(t *testing.T) {
			if testjob.IsRank() {
				failureRows(t, s)
				return
			}
			l, job := testjob.Direct, testjob.Self(t, 4, s.env...)
			switch s.backend {
			case "gloo":
				job.Command[0] = testjob.BuildTests(t, ".", testjob.GlooTag(t))
			case "ucc":
				job.Env = append(job.Env, testjob.UCCVariables(t)...)
			}
			built()
			building.Wait()
			turns <- struct{}{}
			defer func() { <-turns }()
			if s.hosts {
				job = job.On(testjob.NewHosts(t, 2), 0, 1, 0, 1)
				job.Env = append(job.Env, cableVariable+"="+operateCable(t, job.Hosts))
			}
			if s.launcher != nil {
				l = s.launcher(t, job.Hosts)
			}
			out := l.Run(t, job).Output
			brief := regexp.MustCompile(`(?m)^(dist: flight recorder.*|  group .*|    (#|Send|Recv|Exchange|no call).*)\n`).ReplaceAllString(out, "")
			require.Equal(t, 4, strings.Count(out, survived), brief)
			require.NotContains(t, brief, "DATA RACE")

			if slices.Contains(s.env, apartVariable+"=1") {
				require.Equal(t, 1, strings.Count(out, "using the backend, which is slower"), brief)
			}
			warnings := 1
			if s.hosts {
				warnings = 2
			}
			require.Equal(t, warnings, strings.Count(out, "AllReduce #1 on group [3, 2, 1, 0] has waited 400ms on rank"), brief)
			require.Regexp(t, `WARN dist: AllReduce #1 on group \[3, 2, 1, 0\] has waited .*: rank 3 \(.+\) never arrived; to see where all ranks are, run distrun status \d+ on \S+\n`, brief)
			require.Regexp(t, `flight recorder of rank 3 \(.+\), after a mismatch on group \[0-3\]:\s+group \[0-3\]\s+`+
				`#1 Broadcast\(float32×1024, root 0\) at failure_test.go:\d+,.* failed`, out)
			require.Regexp(t, `flight recorder of rank 1 \(.+\), after a timeout on group \[1, 0, 3, 2\]`, out)
		}
		wg.Go(func() {
			defer built() // also if it is skipped or not selected
			t.Run(name, check)
		})
	}
}

func refuseSegments(t *testing.T) {
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 4096, Max: unix.RLIM_INFINITY}))
}

func failureRows(t *testing.T, s failureSetting) {
	if os.Getenv(apartVariable) != "" {
		refuseSegments(t)
	}
	testjob.QuietLoad() // while the process is idle
	world, err := dist.Init(ctx, dist.WithTimeout(30*time.Second))
	require.NoError(t, err)
	require.Equal(t, s.backend, world.Backend())
	for _, row := range []func(*testing.T, *dist.Group){
		mismatchRow, messageMismatchRow, badArgumentRow, lateRow, cancelRow, closedRow, goroutinesRow, panicRow,
		warningRow, quietRow, frozenRow, cutOffRow,
	} {
		row(t, world)
		require.NoError(t, world.Barrier(ctx))
	}
	departureRow(t, world, s.mortal)
}

// warningRow also has a quiet wait in a collective of all ranks.
func warningRow(t *testing.T, world *dist.Group) {
	g, data := groupOf(t, world, []int{3, 2, 1, 0}), floats(1<<16)
	require.NoError(t, world.Barrier(ctx))
	least := make(chan float64)
	go func() { least <- leastLoad(5) }()
	if world.Rank() == 3 {
		time.Sleep(1200 * time.Millisecond)
	} else {
		control.WarnAfter = 400 * time.Millisecond
	}
	require.NoError(t, g.AllReduce(ctx, data, dist.Sum))
	control.WarnAfter = time.Minute
	require.Less(t, <-least, testjob.QuietLoad())
}

// leastLoad returns the least share of a core that this process uses in some periods of 200 ms,
// from just after now.
func leastLoad(periods int) float64 {
	time.Sleep(50 * time.Millisecond)
	return testjob.LeastLoad(periods, func() { time.Sleep(200 * time.Millisecond) })
}

// timesOut requires that a call on g, whose timeout is shortTimeout, names the missing in time.
func timesOut(t *testing.T, g *dist.Group, missing ...int) {
	t.Helper()
	start := time.Now()
	err := g.AllReduce(ctx, floats(1), dist.Sum)
	require.Equal(t, missing, as[*dist.TimeoutError](t, err).Missing, err)
	require.Less(t, time.Since(start), shortTimeout+2*time.Second)
}

const shortTimeout = 500 * time.Millisecond

// frozenRow stops rank 0 while it is in a call on one group and has yet to call another.
func frozenRow(t *testing.T, world *dist.Group) {
	inside, outside := copyOf(t, world, dist.WithTimeout(shortTimeout)), copyOf(t, world, dist.WithTimeout(shortTimeout))
	rest := groupOf(t, world, []int{1, 2, 3})
	pid, err := dist.BroadcastObject(ctx, world, os.Getpid(), 0)
	require.NoError(t, err)
	if world.Rank() == 0 {
		freeze := func() { require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP)); time.Sleep(50 * time.Millisecond) }
		frozen := false
		err := inside.AllReduce(treacherous{ctx, func() {
			if !frozen {
				frozen = true
				freeze()
			}
		}}, floats(1), dist.Sum)
		if err == nil { // the others' data had arrived
			err = inside.Barrier(ctx)
		}
		require.Equal(t, []int{0}, as[*dist.TimeoutError](t, err).Missing)
		return
	}
	defer func() {
		if world.Rank() == 1 {
			require.NoError(t, syscall.Kill(pid, syscall.SIGCONT))
		}
	}()
	both := make(chan error)
	go func() { both <- outside.Barrier(ctx) }()
	timesOut(t, inside, 0)
	require.Equal(t, []int{0}, as[*dist.TimeoutError](t, <-both).Missing)
	require.NoError(t, rest.Barrier(ctx), "a group without it still works")
}

// operateCable returns a directory in which ranks ask for the second host's link to go
// down or up, by making such a file. It is removed when that is done.
func operateCable(t *testing.T, h *testjob.Hosts) string {
	dir, done := t.TempDir(), make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for t.Context().Err() == nil {
			for name, do := range map[string]func(testing.TB, int){"down": h.LinkDown, "up": h.LinkUp} {
				if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
					do(t, 1)
					_ = os.Remove(filepath.Join(dir, name)) // or else the job times out
				}
			}
			time.Sleep(20 * time.Millisecond)
		}
	}()
	return dir
}

func cutOffRow(t *testing.T, world *dist.Group) {
	dir := os.Getenv(cableVariable)
	if dir == "" {
		return
	}
	// All ranks meet in the directory, and then the link changes.
	setLink := func(state string) {
		exists := func(name string) bool { _, err := os.Stat(filepath.Join(dir, name)); return err == nil }
		until := func(condition func() bool) { require.Eventually(t, condition, time.Minute, 10*time.Millisecond) }
		create := func(name string) { require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600)) }
		create(fmt.Sprint(state, world.Rank()))
		if world.Rank() == 0 {
			until(func() bool { return exists(state+"1") && exists(state+"2") && exists(state+"3") })
			create(state)
			until(func() bool { return !exists(state) })
			create(state + "-done")
		}
		until(func() bool { return exists(state + "-done") })
	}
	g := copyOf(t, world, dist.WithTimeout(shortTimeout))
	require.NoError(t, g.Barrier(ctx))
	setLink("down")
	timesOut(t, g, 1-world.Rank()%2, 3-world.Rank()%2)
	setLink("up")
}

// departureRow ends the ranks one by one: 3 finalizes early, 0 is killed in the middle of
// a collective, and 2 exits without a word.
func departureRow(t *testing.T, world *dist.Group, mortal bool) {
	three, two := groupOf(t, world, []int{0, 1, 2}), groupOf(t, world, []int{1, 2})
	loses := func(rank int, since time.Time, err error) {
		t.Helper()
		limit := 10 * time.Second
		if dist.NumNodes() == 1 || rank%2 == world.Rank()%2 {
			limit = time.Second
		}
		require.Equal(t, rank, as[*dist.PeerLostError](t, err).Rank, err)
		require.Less(t, time.Since(since), limit, err)
	}
	// Finalize may report the ranks that died, but it returns.
	finalize := func() {
		if err := dist.Finalize(); !mortal {
			require.NoError(t, err)
		}
		fmt.Print(survived)
	}
	require.NoError(t, world.Barrier(ctx))
	if world.Rank() == 3 {
		finalize()
		return
	}
	loses(3, time.Now(), world.Barrier(ctx))
	if !mortal {
		finalize()
		return
	}

	data := floats(1 << 20)
	death, err := dist.BroadcastObject(ctx, three, time.Now().Add(300*time.Millisecond), 0)
	require.NoError(t, err)
	if world.Rank() == 0 {
		fmt.Print(survived)
		time.AfterFunc(time.Until(death), func() { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) })
	}
	for err == nil {
		err = three.AllReduce(ctx, data, dist.Sum)
	}
	loses(0, death, err)
	require.ErrorIs(t, three.Barrier(ctx), err)

	require.NoError(t, two.Barrier(ctx))
	if world.Rank() == 2 {
		fmt.Print(survived)
		syscall.Exit(0)
	}
	loses(2, time.Now(), two.Recv(ctx, data, 1))
	finalize()
}
