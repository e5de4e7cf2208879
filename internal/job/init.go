package job

import (
	"context"
	"errors"
	"fmt"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/control/status"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/engine/network"
	"github.com/lockstep/lockstep/internal/gpu"
	"github.com/lockstep/lockstep/internal/settings"
)

// Init joins the job. Finalize must follow, even if it fails.
func (j *Job) Init(ctx context.Context, s settings.Settings) error {
	j.settings = s
	j.openStatus()
	if s.MayUseNCCL() {
		// A process gets only one libstdc++, and conda's NCCL needs a later one than a
		// system's MPI brings. So NCCL is loaded first. findGPUs reports what is missing.
		_, _ = gpu.Probe()
	}
	m := meeting{Job: j}
	comm, err := m.openBootstrap(ctx)
	if err != nil {
		j.failed.Store(true)
		j.status.close()
		return fmt.Errorf("dist: Init: %w", err)
	}
	j.makeService(comm)
	err = j.service.Call(ctx, &control.Header{Call: control.Init}, nil, func() error { return m.whileWatched(j.setUp) })
	m.leave(err)
	if err == nil {
		j.export()
	} else {
		j.failed.Store(true)
	}
	j.status.enter(status.Initialized)
	return err
}

// setUp makes the calls of Init on the service group.
func (j *Job) setUp() error {
	for _, step := range []struct {
		what string
		run  func() error
	}{
		{"say where they are", j.findTopology},
		{"start their watchdogs", j.startWatchdog},
		{"open control connections", j.openControl},
		{"serve distrun status", j.extendStatus},
		{"find their GPUs", j.findGPUs},
		{"connect their backend", j.makeGroups},
		{"end Init", j.service.Engine.Barrier},
	} {
		if err := j.runStep(step.what, step.run); err != nil {
			return err
		}
	}
	return nil
}

// BeforeStep is called before each step of Init that follows the ranks' meeting. Only tests change it.
var BeforeStep = func() {}

// runStep runs a step of Init, in which all ranks do what it says.
func (j *Job) runStep(what string, run func() error) error {
	BeforeStep()
	defer j.waitingFor("the ranks, which have all met, to " + what + "; one is stopped or slow to load a library, or a firewall is in the way")()
	return run()
}

// makeService makes the service group on comm, which is nil for a process that is alone.
func (j *Job) makeService(comm backend.Comm) {
	place := backend.Place{Size: 1}
	if j.bootstrap != nil {
		place = j.bootstrap.Place()
	}
	g := &Group{job: j, Rank: place.Rank, Ranks: sequence(place.Size), label: `"world"`}
	g.table = control.NewPrivateTable(g.Rank, place.Size)
	g.Monitor = control.NewMonitor(control.Config{
		Label: g.label, Member: g.Rank, Ranks: g.Ranks, Timeout: j.settings.InitTimeout, HostTimeout: j.settings.HostTimeout,
	}, g.table)
	var transport engine.Transport
	if comm != nil {
		transport = network.New(comm, g.Monitor.AllMembers())
	}
	g.Engine = engine.New(g.Rank, place.Size, transport)
	j.service = g
}

func (j *Job) makeGroups() (err error) {
	if j.World, err = j.service.NewGroup(j.service.Ranks, j.settings, `"world"`); err != nil {
		return err
	}
	var local []int
	for rank, node := range j.topology.nodes {
		if node == j.NodeRank {
			local = append(local, rank)
		}
	}
	j.Node, err = j.service.NewGroup(local, j.settings, `"node"`)
	return err
}

// CheckNext returns the reason why another job cannot begin after j, if there is one.
func (j *Job) CheckNext() error {
	switch {
	case mpiStuck.Load():
		return errMPIStuck
	case !j.Ended() && j.bootstrap != nil:
		return errors.New("dist: an earlier Init failed after it had opened its backend; call Finalize first")
	}
	return nil
}

// sequence returns 0 to n-1.
func sequence(n int) []int {
	s := make([]int, n)
	for i := range s {
		s[i] = i
	}
	return s
}
