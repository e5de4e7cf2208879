package main

import (
	"cmp"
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
)

// A library is an installed MPI.
type library struct {
	name, title   string
	openMPI       bool // it is Open MPI, and otherwise MPICH
	mpirun, mpicc string
	program       string // scripts/peers/collectives.c
}

// tools returns the folder in which .ci/run keeps its conda prefixes.
func tools() string {
	cache, _ := os.UserCacheDir() // without one, nothing is found
	return filepath.Join(cache, "lockstep", "ci")
}

// findLibraries returns at least one. Ours runs under the first.
func findLibraries(ctx context.Context, work string) (all []*library, err error) {
	for _, program := range []string{
		os.Getenv("MPIRUN"), "mpirun.openmpi", filepath.Join(tools(), "openmpi5/bin/mpirun"),
		"mpirun.mpich", filepath.Join(tools(), "mpich5/bin/mpirun"), "mpirun",
	} {
		path, err := exec.LookPath(program)
		if err != nil {
			continue
		}
		text, err := output(ctx, path, "--version")
		if err != nil {
			return nil, err
		}
		version := regexp.MustCompile(`\d+\.\d+(\.\d+)?`).FindString(text)
		major, _, _ := strings.Cut(version, ".")
		lib := &library{name: "openmpi" + major, title: "Open MPI " + version, openMPI: true, mpirun: path}
		if strings.Contains(text, "HYDRA") {
			lib.name, lib.title, lib.openMPI = "mpich"+major, "MPICH "+version, false
		}
		lib.mpicc = filepath.Join(filepath.Dir(path), strings.NewReplacer("mpirun", "mpicc", "mpiexec", "mpicc").Replace(filepath.Base(path)))
		if len(all) == 0 {
			lib.mpicc = cmp.Or(os.Getenv("MPICC"), lib.mpicc)
		}
		lib.program = filepath.Join(work, lib.name)
		if !slices.ContainsFunc(all, func(other *library) bool { return other.name == lib.name }) {
			all = append(all, lib)
		}
	}
	if all == nil {
		return nil, errors.New("there is no mpirun; install openmpi-bin and libopenmpi-dev, or set MPIRUN")
	}
	return all, nil
}

func (lib *library) build(ctx context.Context) error {
	if _, err := os.Stat(lib.program); err == nil {
		return nil
	}
	// conda's wrappers would call a compiler of their own.
	_, err := output(ctx, "env", "OMPI_CC=cc", "MPICH_CC=cc", lib.mpicc, "-O2", "-Wall", "-Wextra", "-Werror",
		"-o", lib.program, "scripts/peers/collectives.c", "-Wl,-rpath,"+filepath.Join(filepath.Dir(lib.mpirun), "../lib"))
	return err
}

// launch returns the words that start a layout's ranks. On one host with a core for each
// rank, they are bound to those. Where ranks outnumber cores, Open MPI yields when idle.
func (c *comparison) launch(lib *library, l *layout) []string {
	words := []string{lib.mpirun, "-np", strconv.Itoa(l.ranks)}
	switch {
	case !lib.openMPI && l.oversubscribed():
		return words
	case !lib.openMPI:
		return append(words, "-bind-to", "core")
	case l.hosts == nil && !l.oversubscribed():
		return append(words, "--oversubscribe", "--bind-to", "core:overload-allowed")
	}
	// Hosts that share CPUs would each bind their first rank to the same core.
	words = append(words, "--oversubscribe", "--bind-to", "none")
	if l.oversubscribed() {
		words = append(words, "--mca", "mpi_yield_when_idle", "1")
	}
	if l.hosts == nil {
		return words
	}
	var slots []string
	for host, ranks := range l.hosts {
		slots = append(slots, fmt.Sprintf("%s:%d", hostName(host), len(ranks)))
	}
	words = append(words, "--host", strings.Join(slots, ","))
	if l.name == "round-robin" {
		words = append(words, "--map-by", "node")
	}
	for _, setting := range slices.Concat(fairMalloc, []string{"GLOO_SOCKET_IFNAME=eth0"}) {
		words = append(words, "-x", setting)
	}
	return c.testbed(append([]string{"on", "node1"}, words...)...)
}

func (c *comparison) testbed(args ...string) []string {
	return append([]string{"env", "TESTBED=" + filepath.Join(c.work, "hosts"), "scripts/testbed"}, args...)
}
