package testjob

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
)

// A Launcher is an installed mpirun, Srun or Direct. The zero Launcher starts one
// process, with no rank.
type Launcher struct {
	Name    string // such as "openmpi-4.1.4"
	Path    string
	OpenMPI bool // any other mpirun is MPICH's Hydra

	slurmPlugin string
}

// Direct is no launcher at all: it starts the ranks as Start does, and waits for all.
var Direct = Launcher{Name: "direct"}

// Srun returns Slurm's launcher, for hosts on which StartSlurm has run. The plugin is
// "pmix" for Open MPI, "pmi2" for MPICH, or "none".
func Srun(plugin string) Launcher {
	return Launcher{Name: "srun-" + plugin, Path: "srun", slurmPlugin: plugin}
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
	if inCI() {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

// OnlyInCI skips a test that is too long for every run.
func OnlyInCI(t testing.TB) {
	t.Helper()
	if !inCI() && !IsRank() {
		t.Skip("it is long; set CI=true to run it")
	}
}

func inCI() bool { return os.Getenv("CI") != "" }
