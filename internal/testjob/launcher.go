package testjob

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// A Launcher is an installed mpirun. The zero Launcher starts one process
// directly.
type Launcher struct {
	Name    string // such as "openmpi-4.1.4"
	Path    string
	OpenMPI bool // otherwise it is MPICH's Hydra
}

var installed = sync.OnceValues(func() ([]Launcher, error) {
	paths := filepath.SplitList(os.Getenv("LOCKSTEP_TEST_MPIRUN"))
	if len(paths) == 0 {
		paths = inPath("mpirun.openmpi", "mpirun.mpich")
	}
	if len(paths) == 0 {
		paths = inPath("mpirun")
	}
	var all []Launcher
	for _, path := range paths {
		l, err := identify(path)
		if err != nil {
			return nil, err
		}
		all = append(all, l)
	}
	return all, nil
})

func inPath(names ...string) (paths []string) {
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			paths = append(paths, path)
		}
	}
	return paths
}

func identify(path string) (Launcher, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	out, err := exec.CommandContext(ctx, path, "--version").CombinedOutput()
	if err != nil {
		return Launcher{}, err
	}
	l := Launcher{Name: "openmpi-", Path: path, OpenMPI: !strings.Contains(string(out), "HYDRA")}
	if !l.OpenMPI {
		l.Name = "mpich-"
	}
	l.Name += regexp.MustCompile(`\d+\.\d+(\.\d+)?`).FindString(string(out))
	return l, nil
}

// Launchers returns the launchers to test under, at least one.
func Launchers(t testing.TB) []Launcher {
	t.Helper()
	all, err := installed()
	if err != nil {
		t.Fatalf("a launcher does not run: %v", err)
	}
	if len(all) == 0 {
		Unavailable(t, "no mpirun is installed")
	}
	return all
}

// Each runs body as a subtest for every launcher.
func Each(t *testing.T, body func(t *testing.T, l Launcher)) {
	t.Helper()
	for _, l := range Launchers(t) {
		t.Run(l.Name, func(t *testing.T) { body(t, l) })
	}
}

// Unavailable skips a test that lacks something it needs. In CI, where
// everything is installed, it fails the test instead.
func Unavailable(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

// command returns the words that start job, and the variables that they need.
func (l Launcher) command(job Job) (words, env []string) {
	if l.Path == "" {
		return job.Command, nil
	}
	words = append([]string{l.Path, "-np", strconv.Itoa(job.Ranks)}, job.Flags...)
	if l.OpenMPI {
		words = append(words, "--oversubscribe")
		if os.Geteuid() == 0 {
			env = []string{"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"}
		}
	}
	return append(words, job.Command...), env
}
