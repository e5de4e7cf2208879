package dist_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// runVariable names the entry of mainRuns that a rank runs.
const runVariable = "LOCKSTEP_TEST_RUN"

var errDiskFull = errors.New("disk full")

// In each of these the job has to end although some rank is in no call.
var mainRuns = map[string]struct {
	run  func(world *dist.Group) error
	want string
}{
	"one error": {func(world *dist.Group) error {
		g, err := world.Split(ctx, 0, 0)
		if err != nil {
			return err
		}
		defer g.Close() //nolint:errcheck // it makes the others fail too, and sooner
		switch world.Rank() {
		case 0:
			time.Sleep(time.Hour)
		case 3:
			return errDiskFull
		}
		return g.Barrier(ctx)
	}, `rank 3 \(.+\): disk full\n`},
	"all panic": {func(world *dist.Group) error {
		if world.Rank() == 2 {
			time.Sleep(time.Hour)
		}
		panic(errDiskFull)
	}, `(?s)rank \d \(.+\): panic: disk full.*failure_main_test.go`},
}

func TestMainSpeaksOnceAndEndsTheJob(t *testing.T) {
	if testjob.IsRank() {
		dist.Main(func(_ context.Context, world *dist.Group) error {
			if world.Rank() == 0 {
				fmt.Println("began at", time.Now().UnixMilli())
			}
			return mainRuns[os.Getenv(runVariable)].run(world)
		})
		return
	}
	job, hosts := testjob.Self(t, 4), testjob.NewHosts(t, 2)
	hosts.StartSlurm(t)
	apart := job.On(hosts, 0, 1, 0, 1)
	apart.Env = append(testjob.UCCVariables(t), job.Env...)
	var wg sync.WaitGroup
	defer wg.Wait()
	for name, c := range map[string]struct {
		launcher testjob.Launcher
		job      testjob.Job
	}{
		"no launcher":          {testjob.Direct, job},
		"no launcher, 2 hosts": {testjob.Direct, apart},
		"srun without MPI":     {testjob.Srun("none"), apart},
		"srun with MPI":        {testjob.Srun("pmi2"), job.On(hosts, 0, 1, 0, 1)},
		"mpirun, 2 hosts":      {mpirun(true)(t, nil), job.On(hosts, 0, 1, 0, 1)},
	} {
		check := func(t *testing.T) {
			for run, r := range mainRuns {
				job := c.job
				job.Env = append([]string{runVariable + "=" + run}, job.Env...)
				result := c.launcher.Run(t, job)
				out := result.Output
				require.NotZero(t, result.ExitCode, out)
				require.Regexp(t, r.want, out)
				require.Len(t, regexp.MustCompile(`(?m)^rank \d \(`).FindAllString(out, -1), 1, out)
				began := regexp.MustCompile(`began at (\d+)`).FindStringSubmatch(out)
				require.NotNil(t, began, out)
				ms, err := strconv.ParseInt(began[1], 10, 64)
				require.NoError(t, err)
				require.Less(t, time.Since(time.UnixMilli(ms)), 5*time.Second, run)
			}
		}
		wg.Go(func() { t.Run(name, check) })
	}
}

func TestMainPrintsTheCauseAfterASlowCleanUp(t *testing.T) {
	if testjob.IsRank() {
		dist.Main(func(ctx context.Context, world *dist.Group) error {
			g := copyOf(t, world)
			if world.Rank() == 0 {
				return g.Barrier(ctx)
			}
			defer time.Sleep(700 * time.Millisecond)
			return errors.Join(errDiskFull, g.Close())
		})
		return
	}
	out := testjob.Direct.Run(t, testjob.Self(t, 2)).Output
	require.Regexp(t, `rank 1 \(.+\): disk full\n`, out)
	require.NotContains(t, out, "cannot complete")
}

// A launcher such as srun leaves a rank running when the others exit.
func TestMainEndsTheJobWhenItsFinalizeFails(t *testing.T) {
	if testjob.IsRank() {
		dist.Main(func(ctx context.Context, world *dist.Group) error {
			if world.Rank() == 0 {
				time.Sleep(40 * time.Second)
				fmt.Println("left running")
			}
			_ = world.Barrier(ctx) // a program that drops the error
			return nil
		}, dist.WithTimeout(200*time.Millisecond))
		return
	}
	hosts := testjob.NewHosts(t, 2)
	hosts.StartSlurm(t)
	result := testjob.Srun("pmi2").Run(t, testjob.Self(t, 4).On(hosts, 0, 1, 0, 1))
	out := result.Output
	require.NotZero(t, result.ExitCode, out)
	require.Contains(t, out, "dist: Finalize: rank 0 did not call it within 5s of a failure")
	require.Len(t, regexp.MustCompile(`(?m)^rank \d \(`).FindAllString(out, -1), 1, out)
	require.NotContains(t, out, "left running")
}

type timelineEvent struct {
	Ph, Name string
	Pid      int
	Dur      float64
	Args     map[string]any
}

// readTrace returns the names of each track's calls, and the summary.
func readTrace(t *testing.T, dir string) (tracks map[int][]string, summary string) {
	t.Helper()
	var timeline struct{ TraceEvents []timelineEvent }
	text, err := os.ReadFile(filepath.Join(dir, "trace.json"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &timeline))
	tracks = map[int][]string{}
	for _, e := range timeline.TraceEvents {
		if e.Ph == "X" {
			tracks[e.Pid-1] = append(tracks[e.Pid-1], e.Name)
			require.Regexp(t, `^failure_main_test.go:\d+$`, e.Args["site"])
		}
	}
	text, err = os.ReadFile(filepath.Join(dir, "summary.txt"))
	require.NoError(t, err)
	return tracks, string(text)
}

func TestTraceNamesTheSlowRank(t *testing.T) {
	dir := t.TempDir()
	testjob.Direct.OnRanks(t, testjob.Self(t, 3, "LOCKSTEP_TRACE="+dir), func() {
		world, err := dist.Init(ctx)
		require.NoError(t, err)
		for range 2 {
			if world.Rank() == 1 {
				time.Sleep(200 * time.Millisecond)
			}
			require.NoError(t, world.AllReduce(ctx, floats(8), dist.Sum))
		}
		require.NoError(t, dist.Finalize())
	})
	if !testjob.IsRank() {
		tracks, summary := readTrace(t, dir)
		calls := []string{"AllReduce", "AllReduce"}
		require.Equal(t, map[int][]string{0: calls, 1: calls, 2: calls}, tracks)
		require.Contains(t, summary, "The others waited most for rank 1 ")
	}
}

func TestInitRejectsATraceThatCannotBeWritten(t *testing.T) {
	t.Setenv("LOCKSTEP_TRACE", os.DevNull)
	_, err := dist.Init(ctx)
	require.ErrorContains(t, err, "set LOCKSTEP_TRACE to a directory that it can write to")
	require.NoError(t, dist.Finalize())
}

// hang has rank 1 stay away from the second call.
func hang(ctx context.Context, world *dist.Group) error {
	if err := world.Broadcast(ctx, floats(5), 2); err != nil {
		return err
	}
	if world.Rank() == 1 {
		time.Sleep(time.Hour)
	}
	time.AfterFunc(200*time.Millisecond, func() { fmt.Println("waiting") })
	return world.Barrier(ctx)
}

func TestTimeoutUnderMainLeavesRecordsAndATrace(t *testing.T) {
	if testjob.IsRank() {
		dist.Main(hang, dist.WithTimeout(500*time.Millisecond))
		return
	}
	dir := t.TempDir()
	speakers := 0
	for rank, p := range testjob.Start(t, testjob.Self(t, 3, "LOCKSTEP_TRACE="+dir)) {
		r := p.Wait(t)
		require.Equal(t, 1, r.ExitCode, r.Output)
		record := strings.Index(r.Output, fmt.Sprintf("dist: flight recorder of rank %d ", rank))
		require.GreaterOrEqual(t, record, 0, "the late rank prints one too: %s", r.Output)
		require.Contains(t, r.Output, "    #1 Broadcast(float32×5, root 2) at failure_main_test.go:")
		if message := strings.Index(r.Output, "timed out after 500ms: rank 1 "); message >= 0 {
			speakers++
			require.Less(t, message, record)
		}
	}
	require.Equal(t, 1, speakers)
	tracks, summary := readTrace(t, dir)
	calls := []string{"Broadcast", "Barrier, failed"}
	require.Equal(t, map[int][]string{0: calls, 1: calls[:1], 2: calls}, tracks)
	require.Contains(t, summary, "The others waited most for rank 1 ")
}

func TestSIGQUITPrintsTheRecorderAndTheGoroutines(t *testing.T) {
	if testjob.IsRank() {
		dist.Main(hang)
		return
	}
	ranks := testjob.Start(t, testjob.Self(t, 3))
	ranks[2].Await(t, "waiting")
	require.NoError(t, ranks[2].Signal(syscall.SIGQUIT))
	r := ranks[2].Wait(t)
	require.Equal(t, 2, r.ExitCode)
	require.Regexp(t, `(?s)flight recorder of rank 2 .*on SIGQUIT:\n  group "world"\n    #1 Broadcast\(float32×5, root 2\).*`+
		`#2 Barrier\(\) at failure_main_test.go:\d+, waited \S+, still in it\n.*SIGQUIT: quit.*dist_test.hang`, r.Output)
	require.Contains(t, ranks[0].Wait(t).Output, "cannot complete: rank 2 ")
	require.Equal(t, 1, ranks[1].Wait(t).ExitCode)
}
