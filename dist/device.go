package dist

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/engine/network"
	"github.com/lockstep/lockstep/internal/gpu"
)

// Device returns this rank's GPU as "cuda:N", or "cpu" if it sees none. N is the local
// rank, wrapped around the number of GPUs that it sees.
func Device() string {
	if index := DeviceIndex(); index >= 0 {
		return fmt.Sprint("cuda:", index)
	}
	return "cpu"
}

// DeviceIndex returns the N of [Device], as ncclbind.OpenDevice takes it, or -1.
func DeviceIndex() int { return gpu.Index(LocalRank()) }

// deviceSettings are the job's settings for GPUs. They must stay comparable.
type deviceSettings struct {
	attempts int
	verbose  bool
}

func defaultDeviceSettings() deviceSettings {
	level := strings.ToUpper(os.Getenv("NCCL_DEBUG"))
	return deviceSettings{attempts: 5, verbose: level == "INFO" || level == "TRACE"}
}

// WithNCCLAttempts sets how often the ranks try to start NCCL. The default is 5.
// Between attempts they pause for 1 s, and 10 ms for each rank.
func WithNCCLAttempts(n int) Option {
	return func(s *settings) error {
		s.device.attempts = n
		if n < 1 {
			return fmt.Errorf("WithNCCLAttempts(%d): there must be at least 1 attempt", n)
		}
		return nil
	}
}

// WithNCCLDebug logs each rank's GPU, why NCCL was or was not chosen, and each
// communicator. It also makes INFO the default of NCCL_DEBUG. NCCL_DEBUG=INFO does the same.
func WithNCCLDebug() Option {
	return func(s *settings) error {
		s.device.verbose = true
		return nil
	}
}

// jobDevice is this rank's GPU, and what it knows of the others'.
type jobDevice struct {
	gpu   *gpu.GPU
	cards []gpu.Info // by world rank; nil unless all ranks looked
	lack  error      // what this rank's card says
	// obstacle is why auto does not take NCCL, or nil.
	obstacle error
	warnOnce sync.Once
}

// groupDevice is a group's side on the GPU.
type groupDevice struct {
	nccl  bool
	queue *gpu.Queue // every member has one

	// Working memory of messages.
	messages []gpu.Message
	peers    []int
}

// probeNCCL says whether NCCL can run in this process, without other ranks.
func probeNCCL() (detail string, err error) { return gpu.Probe() }

// preloadDevice loads NCCL before Init loads MPI. A process gets only one libstdc++, and
// conda's NCCL needs a later one than a system's MPI brings.
func (s *settings) preloadDevice() {
	if s.mayUseNCCL() {
		_, _ = gpu.Probe() // openDevice reports what is missing
	}
}

func (s *settings) mayUseNCCL() bool { return s.backend == autoBackend || s.backend == ncclBackend }

// openDevice finds out which ranks have a GPU. It is part of the service group's call
// in Init, after the survey.
func (j *job) openDevice() error {
	d, g := &j.device, j.service
	d.gpu = gpu.NewGPU(j.topology.localRank)
	var mine gpu.Info
	if j.settings.mayUseNCCL() {
		mine, d.lack = gpu.Describe(j.topology.localRank)
	}
	cards, err := allGatherRecords(g, mine)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(cards, func(c gpu.Info) bool { return !c.Filled }) {
		d.cards = cards
	}
	d.obstacle = g.checkCards(cards, d.lack)
	if j.settings.device.verbose && mine.Filled {
		j.logDevice()
	}
	return nil
}

func (j *job) logDevice() {
	d, rank := &j.device, j.service.rank
	if detail, err := gpu.Probe(); err == nil {
		slog.Info(fmt.Sprintf("dist: rank %d on %s takes cuda:%d; it has %s", rank, j.topology.hosts[rank], gpu.Index(j.topology.localRank), detail))
	}
	if d.obstacle != nil && rank == 0 {
		slog.Info(fmt.Sprint("dist: the job cannot use NCCL: ", d.obstacle))
	}
}

// checkCards returns why g's members cannot use NCCL, or nil. lack is this rank's own.
func (g *Group) checkCards(cards []gpu.Info, lack error) error {
	if lack != nil {
		return &unavailableError{ncclBackend, g.ranks[g.rank], lack}
	}
	for member := range cards {
		if err := cards[member].Lack(); err != nil {
			return &unavailableError{ncclBackend, g.ranks[member], err}
		}
	}
	return gpu.Clash(cards, g.ranks, g.job.topology.hosts)
}

// takesNCCL reports whether a group that is being made will use NCCL. All its members
// answer alike. Such a group may span hosts with no other library.
func (g *Group) takesNCCL() bool {
	return g.settings.backend == ncclBackend || g.settings.backend == autoBackend && g.job.device.obstacle == nil
}

// equipDevice completes a member's new group, whose engine exists. It is part of a
// call on parent, which non-members have already left.
func (g *Group) equipDevice(parent *Group) error {
	j := g.job
	g.device.queue = gpu.NewQueue(j.device.gpu, g.monitor, j.topology.crowded)
	g.device.nccl = g.takesNCCL()
	if !g.device.nccl {
		return nil
	}
	g.backend = ncclBackend
	if j.device.obstacle == nil {
		j.device.gpu.Prepare(j.settings.device.verbose) // early, while few threads read the environment
	}

	// A communicator takes seconds and much device memory. So unless the program asked
	// for it, or this is a world of several ranks, it waits for its first use.
	asked, isWorld := g.settings.backend == ncclBackend, parent == j.service && j.world == nil
	isNode := parent == j.service && !isWorld
	if isNode || !asked && (!isWorld || g.Size() == 1) {
		return nil
	}

	// The call is on g, but the parent's deadline and context govern it.
	ctx, cancel := context.WithCancel(control.WithoutTimeout(context.Background()))
	defer cancel()
	call, done := parent.monitor.Header.Call, make(chan struct{})
	var failure error
	go func() {
		defer close(done)
		failure = g.call(ctx, &control.Header{Call: call}, nil, g.connectNow)
	}()
	err := parent.monitor.Await(func() bool {
		select {
		case <-done:
			return true
		default:
			return false
		}
	}, network.NewChime(done), nil)
	if err != nil {
		parent.monitor.PassOn(g.monitor.Table())
	}
	cancel()
	<-done
	if err != nil {
		return err
	}
	if failure != nil && !g.monitor.Failed() {
		return fmt.Errorf("dist: %v: %w", call, failure)
	}
	return failure
}

// connectNow checks the members' GPUs and makes the communicator, as a call on g.
func (g *Group) connectNow() (err error) {
	d := &g.job.device
	cards, lack := make([]gpu.Info, g.Size()), d.lack
	if d.cards != nil {
		for member, rank := range g.ranks {
			cards[member] = d.cards[rank]
		}
	} else {
		var mine gpu.Info
		mine, lack = gpu.Describe(g.job.topology.localRank)
		if cards, err = allGatherRecords(g, mine); err != nil {
			return err
		}
	}
	if err := g.checkCards(cards, lack); err != nil {
		return err
	}
	return g.startNCCL()
}

func (g *Group) startNCCL() error {
	s := g.job.settings.device
	g.job.device.gpu.Prepare(s.verbose)
	return g.device.queue.Connect(g.engine, s.attempts, s.verbose)
}

// needNCCL makes the communicator if this is its first use, as part of a collective.
func (g *Group) needNCCL() error {
	if g.device.queue.Connected() {
		return nil
	}
	err := g.startNCCL()
	if _, agreed := errors.AsType[*gpu.InitError](err); agreed {
		return g.monitor.Fail(err)
	}
	return err
}

// releaseDevice frees what a stopped group holds on the GPU.
func (g *Group) releaseDevice() error {
	g.device.queue.Close()
	return nil
}

// closeDevice undoes openDevice, which may have failed or never run.
func (j *job) closeDevice() error {
	if j.device.gpu == nil {
		return nil
	}
	return j.device.gpu.Close(j.failed.Load())
}
