package testjob

import (
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"
)

// Build compiles the main package pkg and returns the program's path.
func Build(t testing.TB, pkg string, flags ...string) string {
	t.Helper()
	return compile(t, pkg, slices.Concat([]string{"build"}, flags))
}

// BuildTests compiles the tests of pkg, with the race detector if this test has it,
// and returns the program's path. The flag -race=false leaves the detector out.
func BuildTests(t testing.TB, pkg string, flags ...string) string {
	t.Helper()
	args := []string{"test", "-c"}
	if hasRaceDetector() {
		args = append(args, "-race")
	}
	return compile(t, pkg, append(args, flags...))
}

func hasRaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func compile(t testing.TB, pkg string, args []string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "program")
	args = append(args, "-o", path, pkg)
	if out, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput(); err != nil {
		t.Fatalf("go %v: %v\n%s", args, err, out)
	}
	return path
}
