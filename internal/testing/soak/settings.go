package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/dist"
)

// A setting is how a job's ranks are started and connected.
type setting struct {
	Name       string
	Env        []string
	OnHosts    bool
	NoSegments bool
	Mpirun     string // "" for no launcher
	Hydra      bool   // and not Open MPI's
	weight     int    // in the division of the calls; more where they cost less
}

// settings returns those that can run here, and were asked for.
func (c *config) settings() ([]setting, error) {
	haveHosts := c.testbeds != nil && c.hosts > 1
	onHosts := func(backend string) setting {
		s := setting{Name: backend + " on hosts", Env: []string{"LOCKSTEP_BACKEND=" + backend}, OnHosts: true, weight: 1}
		switch backend {
		case "tcp":
			s.weight = 4
		case "ucc":
			s.Env = append(s.Env, "UCX_TLS=tcp")
		}
		return s
	}
	switch {
	case c.onlyTCP && !haveHosts:
		return nil, errors.New("-tcp needs hosts; run scripts/soak as root, or give -testbed")
	case c.onlyTCP:
		return []setting{onHosts("tcp")}, nil
	}
	noShm := []string{"LOCKSTEP_SHM=0"}
	all := []setting{
		{Name: "shared memory", weight: 14},
		{Name: "no segments", NoSegments: true, weight: 2},
		{Name: "LOCKSTEP_SHM=0", Env: noShm, weight: 2},
	}
	for _, b := range dist.AvailableBackends() {
		if b.Err == nil && slices.Contains([]string{"tcp", "gloo", "ucc"}, b.Name) {
			all = append(all, onHosts(b.Name))
		}
	}
	for _, path := range c.mpiruns {
		s, err := underMpirun(path)
		if err != nil {
			return nil, err
		}
		alone, spread := s, s
		alone.Name, alone.Env = s.Name+" on one host", noShm
		spread.Name, spread.Env, spread.OnHosts = s.Name+" on hosts", []string{"UCX_TLS=tcp"}, true
		all = append(all, alone, spread)
	}
	return slices.DeleteFunc(all, func(s setting) bool { return s.OnHosts && !haveHosts || !strings.Contains(s.Name, c.setting) }), nil
}

func underMpirun(path string) (setting, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	out, err := exec.CommandContext(ctx, path, "--version").CombinedOutput()
	if err != nil {
		return setting{}, fmt.Errorf("%s --version: %w", path, err)
	}
	s := setting{Name: "openmpi-", Mpirun: path, Hydra: strings.Contains(string(out), "HYDRA"), weight: 1}
	if s.Hydra {
		s.Name = "mpich-"
	}
	s.Name += regexp.MustCompile(`\d+\.\d+`).FindString(string(out))
	return s, nil
}
