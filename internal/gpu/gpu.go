package gpu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/proc/poll"
	"github.com/lockstep/lockstep/ncclbind"
)

const (
	// finalizeGrace is how long the end of a job waits for other ranks to finalize
	// their communicators, before it aborts its own.
	finalizeGrace = 2 * time.Second
	// abortGrace is how long anything waits for an abort. One that is stuck is left
	// behind, with the device open.
	abortGrace = 3 * time.Second
)

// A GPU is this rank's device, for the length of a job. It is opened at first use. Any
// number of goroutines may use it.
type GPU struct {
	Options

	// Whatever may block in a library runs as a task, until ctx ends.
	tasks  atomic.Int32
	ctx    context.Context
	cancel context.CancelFunc

	mu       sync.Mutex
	device   *ncclbind.Device
	closed   bool
	prepared bool
	defaults []string // the variables to unset

	events, spareEvents []*ncclbind.Event // all that started calls have had, and those not in use
}

// Options say how a job uses its GPU.
type Options struct {
	LocalRank      int
	Attempts       int // to make a communicator
	Verbose        bool
	Interface      string // for NCCL's sockets; empty leaves the choice to it
	Oversubscribed bool   // ranks outnumber CPUs
	OnStaging      func() // is called whenever device memory goes through the host
}

// New returns the GPU of a local rank. It loads nothing.
func New(o Options) *GPU {
	g := &GPU{Options: o}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
}

// Prepare sets the defaults of NCCL's variables, until Close.
func (g *GPU) Prepare() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.prepared && !g.closed {
		g.prepared, g.defaults = true, setDefaults(g.Verbose, g.Interface)
	}
}

func (g *GPU) open() (_ *ncclbind.Device, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.closed:
		return nil, errors.New("the job has ended")
	case g.device == nil:
		g.device, err = ncclbind.OpenDevice(max(Index(g.LocalRank), 0))
	}
	return g.device, err
}

// Check returns an error unless the device can use b and its stream. On a bad address a
// kernel would ruin the context for the whole process.
func (g *GPU) Check(b elem.Buffer) error {
	if !elem.NeedsCUDA(b) || b.Len() == 0 {
		return nil
	}
	d, err := g.open()
	if err != nil {
		return fmt.Errorf("a buffer is on a device or a stream, but this rank has no GPU: %w", err)
	}
	if err = checkStream(d, elem.Stream(b)); err == nil && elem.OnDevice(b) {
		_, err = wrap[byte](d, b)
	}
	return err
}

func checkStream(d *ncclbind.Device, handle uintptr) error {
	s, err := d.WrapStream(handle)
	if err != nil || handle <= 1 { // the default stream cannot be captured
		return err
	}
	captured, err := s.Capturing()
	if captured {
		return fmt.Errorf("stream %#x is being captured into a CUDA graph, which cannot hold this call; end the capture first", handle)
	}
	return err
}

// wrap views a device buffer as elements of type T.
func wrap[T elem.Element](d *ncclbind.Device, b elem.Buffer) (ncclbind.Buffer[T], error) {
	return ncclbind.Wrap[T](d, elem.Address(b), elem.SizeOf(b)/elem.TypeOf[T]().Size())
}

// start runs work as a task that Close waits for.
func (g *GPU) start(work func() error) *control.Task {
	g.tasks.Add(1)
	return control.Go(func() error {
		defer g.tasks.Add(-1)
		return work()
	})
}

// idleWithin reports whether all tasks end in time.
func (g *GPU) idleWithin(limit time.Duration) bool {
	return poll.For(limit, func() bool { return g.tasks.Load() == 0 })
}

// Close restores the environment and gives up the device. All queues must be closed.
// If the job has failed it waits for no other rank.
func (g *GPU) Close(failed bool) error {
	if !failed {
		g.idleWithin(finalizeGrace)
	}
	g.cancel()
	stuck := !g.idleWithin(abortGrace)

	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	for _, name := range g.defaults {
		_ = os.Unsetenv(name) // it cannot fail on a name that was set
	}
	g.defaults = nil
	if stuck && failed {
		return errors.New("dist: NCCL has not returned from making or ending a communicator; exit, so that the driver frees the GPU")
	}
	if stuck {
		return nil // ncclCommDestroy can wait for ranks that are still at work
	}
	var err error
	for _, event := range g.events {
		err = errors.Join(err, event.Close())
	}
	return errors.Join(err, g.device.Close())
}
