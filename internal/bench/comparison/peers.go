package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A peer is a program that times workloads. Ours are peers too.
type peer struct {
	name, title string
	library     *library // if it is C on an MPI
	run         func(ctx context.Context, l *layout, workloads []workload) (micros map[workload]float64, err error)
}

func (c *comparison) peer(name string) *peer {
	if i := slices.IndexFunc(c.peers, func(p *peer) bool { return p.name == name }); i >= 0 {
		return c.peers[i]
	}
	return nil
}

// libraries returns the peers that are C on an MPI with its default settings.
func (c *comparison) libraries() []*peer {
	return slices.DeleteFunc(slices.Clone(c.peers), func(p *peer) bool { return p.library == nil || p.name == "han" })
}

// findPeers builds the programs, and lists the peers in the order of their turns.
func (c *comparison) findPeers(ctx context.Context) error {
	libraries, err := findLibraries(ctx, c.work)
	if err != nil {
		return err
	}
	c.ourMPI = libraries[0]
	if err := c.ourMPI.build(ctx); err != nil {
		return err
	}
	names := cPeers
	if os.Getenv("MPIRUN") != "" && c.peerNames == nil || !slices.Contains(cPeers, c.ourMPI.name) {
		names = []string{c.ourMPI.name}
	}
	optional := []string{"han", "limit", "mpi4py", "gloo"}
	defaults := slices.Concat(names, without(optional, "han"))
	switch {
	case c.sweep || c.peerNames != nil:
		defaults = nil
	case slices.ContainsFunc(c.layouts, (*layout).twoLevel):
		defaults = []string{c.ourMPI.name, "han"}
	case c.hosts:
		defaults = []string{c.ourMPI.name}
	}
	for _, name := range slices.Concat(names, optional) {
		asked := slices.Contains(c.peerNames, name) || slices.Contains(names, name) && slices.Contains(c.peerNames, "c")
		if !asked && !slices.Contains(defaults, name) {
			continue
		}
		p, err := c.newPeer(ctx, name, libraries)
		switch {
		case err == nil:
			c.peers = append(c.peers, p)
		case asked:
			return fmt.Errorf("%s: %w", name, err)
		default:
			say("leaving out %s: %v", name, err)
			c.notef("%s is not installed, and was left out.", name)
		}
	}

	if c.rate > 0 {
		c.peers = append(c.peers, wire(c.rate))
	}
	// Ours run in the midst of the C libraries, close in time to each.
	c.peers = slices.Insert(c.peers, (len(c.libraries())+1)/2, c.ourPeers()...)
	tags := ""
	if c.hosts && c.peer("gloo") != nil || slices.Contains(c.backends, "gloo") {
		tags = "gloo"
	}
	_, err = output(ctx, "go", "build", "-tags", tags, "-o", filepath.Join(c.work, "mpibench"), "./cmd/mpibench")
	if err == nil && c.wants("nocgo") {
		_, err = output(ctx, "env", "CGO_ENABLED=0", "go", "build", "-o", filepath.Join(c.work, "mpibench-nocgo"), "./cmd/mpibench")
	}
	return err
}

func (c *comparison) newPeer(ctx context.Context, name string, libraries []*library) (*peer, error) {
	switch name {
	case "han":
		return c.newHan(ctx, libraries)
	case "limit":
		return c.underMPI(&peer{name: name, title: "memcpy"}, c.ourMPI, c.ourMPI.program), nil
	case "mpi4py":
		// The system's Python comes first: python3-mpi4py is built for the system's Open MPI.
		python, version, err := findPython(ctx, "mpi4py", cmp.Or(os.Getenv("PYTHON"), "/usr/bin/python3"), cmp.Or(os.Getenv("PYTHON"), "python3"))
		if err != nil {
			return nil, fmt.Errorf("%w; install python3-mpi4py, or set PYTHON", err)
		}
		lib := c.ourMPI
		if i := slices.IndexFunc(libraries, func(lib *library) bool { return strings.HasSuffix(lib.mpirun, ".openmpi") }); i >= 0 && os.Getenv("PYTHON") == "" {
			lib = libraries[i]
		}
		return c.underMPI(&peer{name: name, title: "mpi4py " + version}, lib, python, "-B", "scripts/peers/on_mpi4py.py"), nil
	case "gloo":
		prefix := cmp.Or(os.Getenv("LOCKSTEP_TEST_TORCH"), filepath.Join(tools(), "torch"))
		python, version, err := findPython(ctx, "torch", filepath.Join(prefix, "bin", "python"), "python3")
		if err != nil {
			return nil, fmt.Errorf("%w; set LOCKSTEP_TEST_TORCH to a prefix with PyTorch", err)
		}
		run := func(ctx context.Context, l *layout, workloads []workload) (map[workload]float64, error) {
			return c.runGloo(ctx, python, l, workloads)
		}
		return &peer{name: name, title: "PyTorch " + version + " Gloo", run: run}, nil
	}
	i := slices.IndexFunc(libraries, func(lib *library) bool { return lib.name == name })
	if i < 0 {
		return nil, errors.New("its mpirun was not found; .ci/run installs it")
	}
	lib := libraries[i]
	if c.hosts && !lib.openMPI {
		return nil, errors.New("it cannot yield when idle, which hosts that share CPUs need")
	}
	return c.underMPI(&peer{name: name, title: lib.title, library: lib}, lib, lib.program), lib.build(ctx)
}

// newHan returns C on Open MPI 5 with coll/han, its collectives in two levels.
func (c *comparison) newHan(ctx context.Context, libraries []*library) (*peer, error) {
	i := slices.IndexFunc(libraries, func(lib *library) bool { return lib.name == "openmpi5" })
	if i < 0 {
		return nil, errors.New("it needs Open MPI 5, whose mpirun was not found; .ci/run installs it")
	}
	lib := libraries[i]
	p := &peer{name: "han", title: lib.title + " with `coll/han`", library: lib}
	return c.underMPI(p, lib, slices.Concat(preferHan, []string{lib.program})...), lib.build(ctx)
}

var preferHan = []string{"--mca", "coll_han_priority", "100"}

// checkHan makes sure that han serves an all-reduce. Where it cannot, Open MPI silently
// takes another component.
func (c *comparison) checkHan(ctx context.Context, lib *library, l *layout) error {
	verbose := []string{"--mca", "coll_han_verbose", "30", lib.program, "0.0001", "allreduce:1024"}
	log, err := output(ctx, slices.Concat(c.launch(lib, l), preferHan, verbose)...)
	if err == nil && !strings.Contains(log, "coll:han:get_algorithm allreduce size:1024") {
		return fmt.Errorf("Open MPI does not select coll/han with %s; leave han out of -peers", l.title) //nolint:staticcheck // it starts with a name
	}
	return err
}

// wire returns a peer that runs nothing. Its time is the least in which a link of this
// many Mbit/s carries a host's bytes, without the headers of TCP.
func wire(mbits int) *peer {
	run := func(_ context.Context, l *layout, workloads []workload) (map[workload]float64, error) {
		times, hosts := map[workload]float64{}, float64(len(l.hosts))
		for _, at := range workloads {
			bits := 8 * float64(at.size)
			if at.collective == "allreduce" {
				bits *= 2 * (hosts - 1) / hosts
			}
			times[at] = bits / float64(mbits)
		}
		return times, nil
	}
	return &peer{name: "wire", title: fmt.Sprint(mbits, " Mbit/s"), run: run}
}

// findPython returns the first of the programs that has a package, and its version.
func findPython(ctx context.Context, pkg string, programs ...string) (python, version string, err error) {
	for _, python := range programs {
		// This is far quicker than to import it.
		if version, err := output(ctx, python, "-c", "import importlib.metadata as m; print(m.version('"+pkg+"'))"); err == nil {
			return python, strings.TrimSpace(version), nil
		}
	}
	return "", "", fmt.Errorf("no Python has %s", pkg)
}
