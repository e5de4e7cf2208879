package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/settings"
)

// A launchMethod is a way to start a job on several hosts.
type launchMethod struct {
	name     string
	hasPMI   bool // MPI can start its ranks
	needsMPI bool // they meet through MPI whatever the backend, unless an init method names a store
}

var launchMethods = []launchMethod{
	{name: "mpirun", hasPMI: true, needsMPI: true},
	{name: "srun with PMI", hasPMI: true},
	{name: "srun without PMI"},
	{name: "distrun or torchrun"},
}

// examineSeveralHosts says what would carry the data if all hosts were like this one.
func examineSeveralHosts(s settings.Settings, backends []dist.BackendStatus) (findings []finding) {
	for _, method := range launchMethods {
		f := finding{topic: "several hosts"}
		if name, err := method.backend(s, backends); err != nil {
			f.err = fmt.Errorf("%s: %w", method.name, err)
		} else {
			f.detail = method.name + ": " + name
		}
		findings = append(findings, f)
	}
	return findings
}

// backend follows the choice that Init makes. backends are in the order that auto prefers.
func (m launchMethod) backend(s settings.Settings, backends []dist.BackendStatus) (string, error) {
	has := func(name string) bool {
		return slices.ContainsFunc(backends, func(b dist.BackendStatus) bool { return b.Name == name && b.Err == nil })
	}
	mayStartMPI := m.hasPMI && !s.NamesStore()
	switch {
	case s.Backend == settings.Shm:
		return "", errors.New("backend shm cannot leave a host; use auto")
	case s.Backend == settings.MPI && !m.hasPMI:
		return "", errors.New("MPI cannot start these ranks; use another backend")
	case s.Backend != settings.Auto && !has(s.Backend):
		return "", fmt.Errorf("backend %s is not available; see its line above", s.Backend)
	case m.needsMPI && mayStartMPI && !has(settings.MPI):
		return "", errors.New("its ranks meet through MPI, which is not available; see its line above")
	case !s.MayUseNCCL():
		return s.Backend, nil
	}
	// At the latest this finds tcp, which is built in.
	first := slices.IndexFunc(backends, func(b dist.BackendStatus) bool {
		carriesHostMemory := b.Name != settings.Shm && b.Name != settings.NCCL
		return b.Err == nil && carriesHostMemory && (b.Name != settings.MPI || mayStartMPI)
	})
	if has(settings.NCCL) {
		return backends[first].Name + ", and nccl for device memory if each rank has a GPU", nil
	}
	return backends[first].Name, nil
}
