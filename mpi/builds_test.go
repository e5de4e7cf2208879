package mpi_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// builds is the folder for other builds of these tests. TestMain removes it.
var builds string

func buildTests(name string, env []string, flags ...string) (string, error) {
	program := filepath.Join(builds, name)
	cmd := exec.Command("go", slices.Concat([]string{"test", "-c", "-vet=off", "-ldflags=-w", "-o", program}, flags)...)
	cmd.Env = append(os.Environ(), env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%v: %w\n%s", cmd, err, out)
	}
	return program, nil
}

var plainBuild = sync.OnceValues(func() (string, error) {
	if info, _ := debug.ReadBuildInfo(); !slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return os.Executable()
	}
	return buildTests("plain", nil)
})

// plain returns these tests without the race detector, which would make the jobs
// that run on every library several times slower.
func plain(t *testing.T) string {
	t.Helper()
	program, err := plainBuild()
	require.NoError(t, err)
	return program
}

// This is the first job, so that it compiles while the others wait for their launchers.
func TestJobSuiteWithRaceAndPointerChecksUnderGC(t *testing.T) {
	if testing.Short() {
		t.Skip("it rebuilds the standard library, which is slow")
	}
	l := library{Launcher: testjob.Launchers(t)[0]}
	build := sync.OnceValues(func() (string, error) {
		return buildTests("checked", []string{"GOEXPERIMENT=cgocheck2"}, "-race", "-gcflags=all=-dwarf=false")
	})
	go build() //nolint:errcheck // the call below returns the same
	t.Parallel()
	program, err := build()
	require.NoError(t, err)
	runSuite(t, l, program, 4, pressureVariable+"=1", "GOGC=5", "GODEBUG=clobberfree=1")
}
