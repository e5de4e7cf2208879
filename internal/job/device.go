package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/gpu"
	"github.com/lockstep/lockstep/internal/net/netif"
	"github.com/lockstep/lockstep/internal/settings"
)

// findGPUs finds out whether each rank has a GPU of its own. It is a step of Init.
func (j *Job) findGPUs() (err error) {
	s, rank := &j.settings, j.service.Rank
	j.gpu = gpu.New(gpu.Options{
		LocalRank: j.LocalRank, Attempts: s.NCCLAttempts, Verbose: s.NCCLDebug, Interface: netif.Choice(j.outward()),
		Oversubscribed: j.topology.oversubscribed, OnStaging: sync.OnceFunc(j.warnOfStaging),
	})
	j.noNCCL, err = j.service.checkGPUs(s.MayUseNCCL())
	if err != nil || !s.NCCLDebug || !s.MayUseNCCL() {
		return err
	}
	if detail, err := gpu.Probe(); err == nil {
		slog.Info(fmt.Sprintf("dist: rank %d on %s takes cuda:%d; it has %s", rank, j.topology.hosts[rank], gpu.Index(j.LocalRank), detail))
	}
	if j.noNCCL != nil && rank == 0 {
		slog.Info(fmt.Sprint("dist: the job cannot use NCCL: ", j.noNCCL))
	}
	return nil
}

// checkGPUs returns why g's members cannot use NCCL, or nil. It is part of a call on g.
func (g *Group) checkGPUs(willing bool) (noNCCL, err error) {
	mine, lack := gpu.Info{}, errors.New("it was given another backend")
	if willing {
		mine, lack = gpu.Describe(g.job.LocalRank)
	}
	switch fault, err := control.FirstFault(g.Engine, lack); {
	case err != nil:
		return nil, err
	case lack != nil:
		return errUnavailable(settings.NCCL, g.Ranks[g.Rank], lack), nil
	case fault != nil:
		return errUnavailable(settings.NCCL, g.Ranks[fault.Member], fault.Err), nil
	}
	all, err := control.AllGatherValues(g.Engine, mine)
	if err != nil {
		return nil, err
	}
	return gpu.Clash(all, g.Ranks, g.job.topology.hosts), nil
}

// warnOfStaging says on one rank of each node why auto did not take NCCL.
func (j *Job) warnOfStaging() {
	if j.noNCCL != nil && j.settings.Backend == settings.Auto && j.LocalRank == 0 {
		slog.Warn(fmt.Sprint("dist: device memory goes through the host, which is slower, because ", j.noNCCL))
	}
}

// takesNCCL reports whether a group that is being made will use NCCL. All its members
// answer alike.
func (g *Group) takesNCCL() bool {
	return g.Settings.Backend == settings.NCCL || g.Settings.Backend == settings.Auto && g.job.noNCCL == nil
}

// attachGPU completes a member's new group, whose engine exists. It is part of a call
// on parent, which non-members have already left.
func (g *Group) attachGPU(parent *Group) error {
	j := g.job
	g.Device = gpu.NewQueue(j.gpu, g.Monitor, g.Engine, g.takesNCCL())
	if !g.takesNCCL() {
		return nil
	}
	g.Backend = settings.NCCL
	if j.noNCCL == nil {
		j.gpu.Prepare() // early, while few threads read the environment
	}
	// A communicator takes seconds and much device memory. So unless the program asked
	// for it, it waits for its first use. A program that uses only host memory then never needs NCCL to work.
	isNode := parent == j.service && j.World != nil
	if isNode || g.Settings.Backend != settings.NCCL {
		return nil
	}
	// The call is on g, but the parent's deadline and context govern it.
	ctx, cancel := context.WithCancel(control.WithoutTimeout(context.Background()))
	call := parent.Monitor.Header.Call
	task := control.Go(func() error {
		return g.Call(ctx, &control.Header{Call: call}, nil, func() error {
			if noNCCL, err := g.checkGPUs(true); err != nil || noNCCL != nil {
				return cmp.Or(err, noNCCL)
			}
			return g.Device.Connect()
		})
	})
	err := parent.Monitor.AwaitTask(task)
	if err != nil {
		parent.Monitor.PassOn(g.Monitor.Table())
	}
	cancel()
	failure := task.Err()
	if failure != nil && !g.Monitor.Failed() {
		failure = fmt.Errorf("dist: %v: %w", call, failure)
	}
	return cmp.Or(err, failure)
}

// CheckOnDevice adds the driver's opinion of the buffers to the result of the other checks.
// A started call has had that in Mark.
func (g *Group) CheckOnDevice(ctx context.Context, invalid error, bufs ...elem.Buffer) error {
	if g.isWorker(ctx) {
		return invalid
	}
	return g.checkOnDevice(invalid, bufs...)
}

// Mark checks buffers of a call that is to be started, and notes that they are ready once the
// work now on their streams is done.
func (g *Group) Mark(m *gpu.Marks, bufs ...elem.Buffer) {
	if g.Monitor == nil {
		return
	}
	if slices.ContainsFunc(bufs, elem.NeedsCUDA) {
		m.Invalid = g.checkOnDevice(m.Invalid, bufs...)
	}
	g.job.gpu.Mark(m, bufs...)
}

// Unmark empties the marks of a call that will not be started.
func (g *Group) Unmark(m *gpu.Marks) {
	if g.Monitor != nil {
		g.job.gpu.Unmark(m)
	}
}

func (g *Group) checkOnDevice(invalid error, bufs ...elem.Buffer) error {
	if check := findHostBackend(g.Backend).checkDriver; invalid == nil && check != nil {
		invalid = check()
	}
	for i, b := range bufs {
		if invalid == nil && g.Rank >= 0 && (i == 0 || b != bufs[i-1]) {
			invalid = g.job.gpu.Check(b)
		}
	}
	return invalid
}
