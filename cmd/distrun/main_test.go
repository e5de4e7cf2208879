package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// The test binary is also distrun and a program to start, under these links to it.
var distrun, app string

func TestMain(m *testing.M) {
	switch filepath.Base(os.Args[0]) {
	case "distrun":
		main()
	case "app":
		appMain(os.Args[1])
	default:
		dir, err := os.MkdirTemp("", "distrun")
		self, _ := os.Executable()
		distrun, app = filepath.Join(dir, "distrun"), filepath.Join(dir, "app")
		if err := errors.Join(err, os.Symlink(self, distrun), os.Symlink(self, app)); err != nil {
			panic(err)
		}
		defer os.RemoveAll(dir) //nolint:errcheck // it holds two links
		m.Run()
	}
}

func appMain(mode string) {
	if mode == "slow exit" { // the last rank's peers lose it, and exit before it does
		ctx := context.Background()
		world, err := dist.Init(ctx)
		if err == nil && world.Rank() == world.Size()-1 {
			_ = dist.Finalize()
			time.Sleep(200 * time.Millisecond)
			os.Exit(42)
		}
		fmt.Println(errors.Join(err, world.Barrier(ctx)))
		os.Exit(1)
	}
	dist.Main(func(ctx context.Context, world *dist.Group) error {
		attempt := os.Getenv("TORCHELASTIC_RESTART_COUNT")
		if mode == "fail once" && attempt == "0" && world.Rank() == world.Size()-1 {
			return errors.New("a bad batch")
		}
		if mode == "list listeners" && world.Rank() == 0 {
			out, _ := exec.CommandContext(ctx, "ss", "-Hltn").CombinedOutput() // the test reads it
			fmt.Print(string(out))
		}
		sum, err := dist.AllReduceScalar(ctx, world, world.Rank()+1, dist.Sum)
		if err == nil {
			fmt.Printf("attempt %s: rank %d of %d has %d\n", attempt, world.Rank(), world.Size(), sum)
		}
		return err
	})
}

// start starts a command that is no rank of any job.
func start(t *testing.T, env []string, command ...string) *testjob.Process {
	t.Helper()
	unplaced := []string{"RANK=", "LOCAL_RANK=", "WORLD_SIZE=", "MASTER_ADDR=", "MASTER_PORT=", "OMP_NUM_THREADS=", "GOMAXPROCS="}
	return testjob.Start(t, testjob.Job{Ranks: 1, Command: command, Env: append(unplaced, env...), Timeout: time.Minute})[0]
}

// script starts distrun with flags on a shell script, which has a folder in $DIR.
func script(t *testing.T, flags, text string, env ...string) *testjob.Process {
	t.Helper()
	return start(t, append([]string{"DIR=" + t.TempDir()}, env...), slices.Concat([]string{distrun}, strings.Fields(flags), []string{"sh", "-c", text})...)
}

// shell starts a shell script that calls distrun as $DISTRUN.
func shell(t *testing.T, text string) *testjob.Process {
	t.Helper()
	return start(t, []string{"DISTRUN=" + distrun, "DIR=" + t.TempDir()}, "bash", "-c", "set -o pipefail; "+text)
}

// ends requires an exit code, and returns the output.
func ends(t *testing.T, p *testjob.Process, code int) string {
	t.Helper()
	r := p.Wait(t)
	require.Equal(t, code, r.ExitCode, r.Output)
	return r.Output
}

// installed returns a file under the prefix that variable names.
func installed(t *testing.T, variable, file string) string {
	t.Helper()
	if os.Getenv(variable) == "" {
		testjob.Unavailable(t, variable+" names no installation")
	}
	return filepath.Join(os.Getenv(variable), file)
}

// gather is a piece of script that waits until all ranks of one node have reached it.
const gather = `touch $DIR/$RANK; until [ $(ls $DIR | wc -l) -ge $WORLD_SIZE ]; do sleep 0.02; done; `

// requireGone checks that each process which was printed as "pid N" ends.
func requireGone(t *testing.T, output string, count int) {
	t.Helper()
	pids := regexp.MustCompile(`pid (\d+)`).FindAllStringSubmatch(output, -1)
	require.Len(t, pids, count, output)
	for _, pid := range pids {
		require.Eventually(t, func() bool { return slices.Contains([]string{"", "Z"}, state(pid[1])) }, 20*time.Second, 5*time.Millisecond, pid[0])
	}
}

// state returns a process's state as ps shows it, or "" if there is none.
func state(pid string) string {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	if err != nil || len(stat) == 0 {
		return ""
	}
	return strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))[0]
}

func TestRanksGetTheirPlaces(t *testing.T) {
	dir := t.TempDir()
	outer := []string{"OMPI_COMM_WORLD_RANK=0", "OMPI_COMM_WORLD_SIZE=1", "SLURM_JOB_ID=7", "LOCKSTEP_STORE_TOKEN=secret", "DIR=" + dir}
	out := ends(t, script(t, "-n 3", `env -0 > $DIR/$RANK`, outer...), 0)
	require.Regexp(t, `^distrun: each rank gets OMP_NUM_THREADS=1 and GOMAXPROCS=\d+ by default\n$`, out)
	for rank := range 3 {
		text, err := os.ReadFile(filepath.Join(dir, strconv.Itoa(rank)))
		require.NoError(t, err)
		environ := strings.Split(string(text), "\x00")
		p, err := cluster.Detect(environ)
		require.NoError(t, err)
		require.Equal(t, cluster.Placement{
			Rank: rank, Size: 3, LocalRank: rank, LocalSize: 3, NumNodes: 1, MasterAddr: "127.0.0.1", MasterPort: p.MasterPort, Launcher: cluster.Torchrun,
		}, p)
		require.Subset(t, environ, []string{"OMP_NUM_THREADS=1", "SLURM_JOB_ID=7", "LOCKSTEP_STORE_TOKEN=secret"})
		require.NotContains(t, environ, "OMPI_COMM_WORLD_RANK=0")
	}

	limits := `echo $OMP_NUM_THREADS/$GOMAXPROCS`
	require.Equal(t, "4/3\n4/3\n", ends(t, script(t, "-n 2", limits, "OMP_NUM_THREADS=4", "GOMAXPROCS=3"), 0))
	require.Equal(t, "/\n", ends(t, script(t, "", limits), 0))
}

func TestTwentyJobsAtOnce(t *testing.T) {
	var jobs []*testjob.Process
	for i := range 20 {
		jobs = append(jobs, start(t, []string{[]string{"LOCKSTEP_STORE_TOKEN=", "LOCKSTEP_STORE_TOKEN=secret"}[i%2]}, distrun, "-n", strconv.Itoa(2+i%3), app, "sum"))
	}
	for i, job := range jobs {
		n := 2 + i%3
		require.Equal(t, n, strings.Count(ends(t, job, 0), fmt.Sprintf(" of %d has %d\n", n, n*(n+1)/2)), job.Output())
	}
}

func TestProgramThatCannotStart(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, errors.Join(os.WriteFile("plain", nil, 0o600), os.WriteFile("here", []byte("junk"), 0o700), os.WriteFile("a.py", nil, 0o600)))
	require.NoError(t, os.WriteFile("dos", []byte("#!/bin/sh\r\n"), 0o700))
	for _, c := range []struct {
		program, want string
		code          int
	}{
		{"./absent", "no such file", 127},
		{"here", "write ./here", 127},
		{"./plain", "chmod +x", 126},
		{"./here", "without a #! line", 126},
		{"./dos", "carriage return", 126},
	} {
		require.Contains(t, ends(t, start(t, nil, distrun, "-n", "2", c.program), c.code), c.want)
	}
	require.Contains(t, ends(t, start(t, nil, distrun, "--no-python", "a.py"), 127), "python3 a.py")
	require.Contains(t, ends(t, shell(t, `ulimit -n 40; $DISTRUN -n 64 sleep 100`), 1), "raise ulimit -n")
	require.Contains(t, ends(t, start(t, nil, distrun, "-n", "0", "true"), 2), "distrun -h")
	require.Equal(t, usage, ends(t, start(t, nil, distrun, "--help"), 0))
}
