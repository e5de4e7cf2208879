package launch_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/launch"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// With the arguments "app MODE RANKS" the test binary is a program that calls Spawn.
func TestMain(m *testing.M) {
	if len(os.Args) < 4 || os.Args[1] != "app" {
		os.Exit(m.Run())
	}
	mode, cfg := os.Args[2], launch.Config{}
	cfg.ProcsPerNode, _ = strconv.Atoi(os.Args[3])
	var opts []dist.Option
	if method := os.Getenv("METHOD"); method != "" {
		cfg.Nodes, opts = 2, append(opts, dist.WithInitMethod(method))
		cfg.NodeRank, _ = strconv.Atoi(os.Getenv("NODE"))
	}
	if mode == "twice" {
		start, _ := os.Getwd()
		err := errors.Join(os.Chdir(".."), launch.Spawn(context.Background(), launch.Config{ProcsPerNode: 2}, func(context.Context, *dist.Group) error {
			_, err := fmt.Println("first job, from", start)
			return err
		}))
		if err != nil {
			panic(err)
		}
	}
	err := launch.Spawn(context.Background(), cfg, func(ctx context.Context, world *dist.Group) error { return work(ctx, world, mode) }, opts...)
	if failure, ok := errors.AsType[*launch.RankError](err); ok {
		fmt.Println("blamed", failure.Rank)
	}
	fmt.Println("returned:", err)
	if err != nil {
		os.Exit(1)
	}
}

func work(ctx context.Context, world *dist.Group, mode string) error {
	if world.Rank() == 1 {
		switch mode {
		case "error":
			return errors.New("no such dataset")
		case "panic":
			panic("boom")
		case "goexit":
			runtime.Goexit()
		}
	}
	sum, err := dist.AllReduceScalar(ctx, world, 1, dist.Sum)
	if err == nil {
		fmt.Printf("rank %d has %d and %q%s\n", world.Rank(), sum, os.Args[4:], os.Getenv("LOCKSTEP_SPAWN"))
	}
	return err
}

func app(t *testing.T, args ...string) testjob.Job {
	self, err := os.Executable()
	require.NoError(t, err)
	return testjob.Job{Ranks: 1, Command: append([]string{self, "app"}, args...)}
}

var alone testjob.Launcher

func TestSpawnRunsTheProgramAgain(t *testing.T) {
	out := alone.MustRun(t, app(t, "twice", "3", "two words", ""))
	for rank := range 3 {
		require.Equal(t, 1, strings.Count(out, fmt.Sprintf("rank %d has 3 and [\"two words\" \"\"]\n", rank)), out)
	}
	here, err := os.Getwd()
	require.NoError(t, err)
	require.Equal(t, 2, strings.Count(out, "first job, from "+here+"\n"), out)
	require.Equal(t, 1, strings.Count(out, "returned: <nil>\n"), out)
}

func TestSpawnReturnsTheFirstFailure(t *testing.T) {
	for mode, want := range map[string]string{"error": "no such dataset", "panic": `panic: boom\n(?s:.*)spawn_test.go`, "goexit": "run ended its goroutine"} {
		out := alone.Run(t, app(t, mode, "3")).Output
		require.Regexp(t, `blamed 1\nreturned: launch: rank 1 \(.+\) exited with code 1: `+want, out)
		require.Equal(t, 1, strings.Count(out, "returned:"), out)
	}
}

func TestSpawnJoinsAnotherLaunchersJob(t *testing.T) {
	for _, l := range []testjob.Launcher{testjob.Direct, testjob.Launchers(t)[0]} {
		job := app(t, "sum", "5")
		job.Ranks = 2
		out := l.MustRun(t, job)
		require.Equal(t, 2, strings.Count(out, " has "), out)
		require.Equal(t, 2, strings.Count(out, " has 2 "), out)
		require.Equal(t, 2, strings.Count(out, "returned: <nil>"), out)

		job.Command[2] = "error"
		r := l.Run(t, job)
		require.NotZero(t, r.ExitCode)
		require.Regexp(t, `returned: rank 1 \(.+\): no such dataset`, r.Output)
	}
}

func TestSpawnOnSeveralNodes(t *testing.T) {
	method := "METHOD=file://" + filepath.Join(t.TempDir(), "meeting")
	var nodes []*testjob.Process
	for node := range 2 {
		job := app(t, "sum", strconv.Itoa(1+node))
		job.Env = []string{method, fmt.Sprint("NODE=", node), "RANK=", "LOCAL_RANK=", "WORLD_SIZE="}
		nodes = append(nodes, testjob.Start(t, job)...)
	}
	for node, p := range nodes {
		r := p.Wait(t)
		require.Zero(t, r.ExitCode, r.Output)
		require.Contains(t, r.Output, fmt.Sprintf("rank %d has 3", 2*node))
	}
}

func TestWorldOfOneRunsInline(t *testing.T) {
	failure := errors.New("mine")
	for _, cfg := range []launch.Config{{}, {ProcsPerNode: 1, Nodes: 1}, {InitMethod: "file:///unused"}} {
		require.ErrorIs(t, launch.Spawn(t.Context(), cfg, func(ctx context.Context, world *dist.Group) error {
			require.Equal(t, 1, world.Size())
			require.ErrorContains(t, launch.Spawn(ctx, cfg, func(context.Context, *dist.Group) error { return nil }), "inside a job")
			return failure
		}), failure)
		require.Nil(t, dist.World())
	}
}

func TestBadConfigs(t *testing.T) {
	never := func(context.Context, *dist.Group) error { panic("it must not run") }
	for want, cfg := range map[string]launch.Config{
		"ranks per node is -1":   {ProcsPerNode: -1},
		"nodes is -2":            {Nodes: -2},
		"node rank is 1":         {NodeRank: 1},
		"master port is 70000":   {MasterPort: 70000},
		"restarts is -1":         {MaxRestarts: -1},
		"grace period is -1s":    {Grace: -time.Second},
		"tcp://a:1 already says": {InitMethod: "tcp://a:1", MasterPort: 2},
		"absolute path":          {InitMethod: "file://x"},
	} {
		require.ErrorContains(t, launch.Spawn(t.Context(), cfg, never), want)
	}
	require.ErrorContains(t, launch.Spawn(t.Context(), launch.Config{MasterAddr: "a"}, never, dist.WithInitMethod("file:///x")), "already says where")
	require.ErrorContains(t, launch.Spawn(t.Context(), launch.Config{}, never, dist.WithBackend("pigeon")), "no backend")
	require.ErrorContains(t, launch.Spawn(t.Context(), launch.Config{}, nil), "run is nil")
	t.Setenv("MASTER_PORT", "http")
	require.ErrorContains(t, launch.Run(t.Context(), launch.Config{Nodes: 2}, "true"), "MASTER_PORT=http")
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) { f(p); return len(p), nil }

func TestContextStopsTheJob(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cause, stderr := errors.New("enough"), new(bytes.Buffer)
	cfg := launch.Config{MaxRestarts: 3, Grace: time.Minute, Stderr: stderr, Stdout: writerFunc(func([]byte) {
		// Threads that end must not take the ranks with them.
		for range 20 {
			go runtime.LockOSThread()
		}
		time.Sleep(50 * time.Millisecond)
		cancel(cause)
	})}
	require.ErrorIs(t, launch.Run(ctx, cfg, "sh", "-c", `trap 'echo saved >&2; exit 1' TERM; echo ready; while :; do sleep 0.05 & wait; done`), cause)
	require.Equal(t, "saved\n", stderr.String())
	require.ErrorIs(t, launch.Run(ctx, cfg, "true"), cause)
}
