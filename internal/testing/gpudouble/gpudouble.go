package gpudouble

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// A Library is the path of a built double. In a rank it is empty.
type Library string

// Build compiles the double. The flag -DVERSION=21403 makes it an NCCL of that version,
// without the later functions. In a rank of testjob.Self it does nothing.
func Build(t testing.TB, flags ...string) Library {
	t.Helper()
	if testjob.IsRank() {
		return ""
	}
	folder := run(t, "go", "list", "-f", "{{.Dir}}", "github.com/lockstep/lockstep/internal/testing/gpudouble")
	sources, err := filepath.Glob(filepath.Join(folder, "testdata", "*.c"))
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "libdouble.so")
	run(t, "cc", slices.Concat([]string{"-shared", "-fPIC", "-O1", "-fvisibility=hidden", "-pthread", "-o", path}, flags, sources)...)
	return Library(path)
}

func run(t testing.TB, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd.Args, err, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// Env returns the variables that give a job the double, with so many GPUs a host. The
// test fails if a rank ends with a context open. A rank that closes its context with
// anything left in it ends with exit code 70.
func (l Library) Env(t testing.TB, gpus int) []string {
	if testjob.IsRank() {
		return nil
	}
	folder := t.TempDir()
	t.Cleanup(func() {
		if open, _ := filepath.Glob(filepath.Join(folder, "context-*")); open != nil && !t.Failed() {
			t.Errorf("ranks never released these: %v", open)
		}
	})
	return l.envIn(folder, gpus)
}

// LeakyEnv is Env for a job whose ranks need not end in order.
func (l Library) LeakyEnv(t testing.TB, gpus int) []string {
	if testjob.IsRank() {
		return nil
	}
	return l.envIn(t.TempDir(), gpus)
}

func (l Library) envIn(folder string, gpus int) []string {
	return []string{
		"LOCKSTEP_NCCL_LIBRARY=" + string(l), "LOCKSTEP_CUDA_LIBRARY=" + string(l),
		"LOCKSTEP_TEST_DOUBLE_FOLDER=" + folder, fmt.Sprint("LOCKSTEP_TEST_DOUBLE_GPUS=", gpus),
	}
}

// Launches returns how many calls, or groups of calls, this rank has given the double's NCCL.
func Launches() int {
	dots, _ := os.ReadFile(filepath.Join(os.Getenv("LOCKSTEP_TEST_DOUBLE_FOLDER"), fmt.Sprint("launches-", os.Getpid()))) // none yet
	return len(dots)
}

// Env is Build and then [Library.Env].
func Env(t testing.TB, gpus int) []string {
	t.Helper()
	return Build(t).Env(t, gpus)
}
