package main

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

const module = "github.com/lockstep/lockstep"

func run(t *testing.T, dir string, env []string, command ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%v\n%s", command, out)
	return strings.TrimSpace(string(out))
}

func TestAtMostFifteenLinesChange(t *testing.T) {
	out, _ := exec.CommandContext(t.Context(), "git", "diff", "--no-index", "--numstat", "../single/main.go", "main.go").Output() // it exits with 1
	var added, removed int
	_, err := fmt.Sscan(string(out), &added, &removed)
	require.NoError(t, err)
	require.LessOrEqual(t, max(added, removed), 15)
}

// weights returns the model's variables in a job's last checkpoint.
func weights(t *testing.T, dir string, steps int) map[string][]float32 {
	const checkpointHeader = 44
	file, err := os.ReadFile(filepath.Join(dir, fmt.Sprintf("step-%012d.ckpt", steps)))
	require.NoError(t, err)
	file = file[checkpointHeader:]
	size := binary.LittleEndian.Uint64(file)
	var entries map[string]struct {
		Offsets [2]int `json:"data_offsets"`
	}
	require.NoError(t, json.Unmarshal(file[8:8+size], &entries))
	found := map[string][]float32{}
	for name, entry := range entries {
		if strings.HasPrefix(name, "/hidden/") || strings.HasPrefix(name, "/output/") {
			data := file[8+size:][entry.Offsets[0]:entry.Offsets[1]]
			found[name] = make([]float32, len(data)/4)
			require.NoError(t, binary.Read(bytes.NewReader(data), binary.LittleEndian, found[name]))
		}
	}
	require.Len(t, found, 4)
	return found
}

func accuracyIn(t *testing.T, output string) float64 {
	found := regexp.MustCompile(`test accuracy: (\S+)`).FindAllStringSubmatch(output, -1)
	require.Len(t, found, 1, output)
	accuracy, err := strconv.ParseFloat(found[0][1], 64)
	require.NoError(t, err)
	return accuracy
}

// killARank kills one of a launcher's ranks as soon as their job has saved for the first time.
func killARank(t *testing.T, launcher *testjob.Process, dir string) {
	require.Eventually(t, func() bool {
		saved, _ := filepath.Glob(filepath.Join(dir, "*.ckpt"))
		return saved != nil
	}, time.Minute, time.Millisecond)
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", launcher.Pid))
	require.NoError(t, err)
	for _, thread := range threads {
		children, _ := os.ReadFile(thread) // a thread may have ended
		var rank int
		if _, err := fmt.Sscan(string(children), &rank); err == nil {
			require.NoError(t, syscall.Kill(rank, syscall.SIGKILL))
			return
		}
	}
	t.Fatal("the launcher has no rank", launcher.Output())
}

func TestTraining(t *testing.T) {
	distrun := filepath.Join(t.TempDir(), "distrun")
	run(t, "../../../..", nil, "go", "build", "-o", distrun, "./cmd/distrun")
	example := testjob.Build(t, ".")
	start := func(ranks int, flags ...string) *testjob.Process {
		command := []string{distrun, "--max-restarts", "1", "-n", strconv.Itoa(ranks), example}
		return testjob.Launcher{}.Start(t, testjob.Job{Command: append(command, flags...), Timeout: 5 * time.Minute})
	}
	finish := func(job *testjob.Process) string {
		result := job.Wait(t)
		require.Zero(t, result.ExitCode, result.Output)
		return result.Output
	}

	const steps = 50
	var alone map[string][]float32
	for _, ranks := range []int{1, 2, 3, 4} {
		dir := t.TempDir()
		job := start(ranks, "-steps", strconv.Itoa(steps), "-dir", dir, "-every", "5")
		if ranks == 3 {
			killARank(t, job, dir)
			require.Regexp(t, `signal 9;.* going on from step [1-4]?\d,`, finish(job))
		} else {
			finish(job)
		}
		if ranks == 1 {
			alone = weights(t, dir, steps)
		}
		var largest float32
		for name, values := range weights(t, dir, steps) {
			for i, value := range values {
				largest = max(largest, value-alone[name][i], alone[name][i]-value)
			}
		}
		t.Logf("%d ranks differ from one by up to %.1e", ranks, largest)
		require.Less(t, largest, float32(1e-4))
	}

	t.Run("to the end", func(t *testing.T) {
		testjob.OnlyInCI(t)
		accuracy := accuracyIn(t, finish(start(2)))
		t.Log("accuracy:", accuracy)
		require.GreaterOrEqual(t, accuracy, 0.85)
	})
}

func TestThePlainProgramLearns(t *testing.T) {
	require.Greater(t, accuracyIn(t, run(t, "", nil, testjob.Build(t, "../single"), "-steps", "50")), 0.7)
}

func TestItBuildsOutsideTheCheckout(t *testing.T) {
	testjob.OnlyInCI(t)
	checkout, err := filepath.Abs("../../../..")
	require.NoError(t, err)
	repository, app := t.TempDir(), t.TempDir()
	run(t, "", nil, "git", "clone", "--quiet", "--bare", checkout, repository)
	git := []string{"GIT_DIR=" + repository, "GIT_WORK_TREE=" + checkout}
	run(t, checkout, git, "git", "-c", "core.excludesFile=", "add", "--", "*.go", "*.[chs]", "*go.mod", "*go.sum")
	run(t, checkout, git, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false", "commit", "--quiet", "-m", "snapshot")
	version := "@" + run(t, "", git, "git", "rev-parse", "HEAD")

	for _, file := range []string{"main.go", "../../go.sum"} {
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(app, filepath.Base(file)), content, 0o600))
	}
	// Git takes the module's URL for the local one, and the dependencies come from the
	// module cache, so nothing leaves this machine.
	env := []string{
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		"GIT_ALLOW_PROTOCOL=file", "GOPRIVATE=" + module, "GOSUMDB=off", "GOMODCACHE=" + t.TempDir(),
		"GOPROXY=file://" + run(t, "", nil, "go", "env", "GOMODCACHE") + "/cache/download",
		"GOWORK=off", "GOFLAGS=-mod=mod -modcacherw -buildvcs=false",
	}
	run(t, app, env, "go", "mod", "init", "example.com/app")
	run(t, app, env, "go", "mod", "edit", "-require="+module+version, "-require="+module+"/adapters/gomlx"+version)
	run(t, app, env, "go", "build", "-o", "app")
	require.Greater(t, accuracyIn(t, run(t, app, nil, "./app", "-steps", "50")), 0.7)
}
