package gpu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/internal/elem"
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
	localRank int

	// Whatever may block in a library runs as a chore, until ctx ends.
	chores atomic.Int32
	ctx    context.Context
	cancel context.CancelFunc

	mu       sync.Mutex
	device   *ncclbind.Device
	closed   bool
	prepared bool
	defaults []string // the variables to unset
}

// NewGPU returns the GPU of a local rank. It loads nothing.
func NewGPU(localRank int) *GPU {
	g := &GPU{localRank: localRank}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
}

// Prepare sets the defaults of NCCL's variables, until Close.
func (g *GPU) Prepare(verbose bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.prepared && !g.closed {
		g.prepared, g.defaults = true, setDefaults(verbose)
	}
}

func (g *GPU) open() (_ *ncclbind.Device, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.closed:
		return nil, errors.New("the job has ended")
	case g.device == nil:
		g.device, err = ncclbind.OpenDevice(max(Index(g.localRank), 0))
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
	if _, err = d.WrapStream(elem.Stream(b)); err == nil && elem.OnDevice(b) {
		_, err = wrap[byte](d, b)
	}
	return err
}

// wrap views a device buffer as elements of type T.
func wrap[T elem.Element](d *ncclbind.Device, b elem.Buffer) (ncclbind.Buffer[T], error) {
	return ncclbind.Wrap[T](d, elem.Address(b), elem.SizeOf(b)/elem.TypeOf[T]().Size())
}

// chore runs work in a goroutine, and closes the channel after it.
func (g *GPU) chore(work func()) <-chan struct{} {
	done := make(chan struct{})
	g.chores.Add(1)
	go func() {
		defer close(done)
		defer g.chores.Add(-1)
		work()
	}()
	return done
}

// idleWithin reports whether all chores end in time.
func (g *GPU) idleWithin(limit time.Duration) bool {
	for start := time.Now(); g.chores.Load() > 0 && time.Since(start) < limit; {
		time.Sleep(time.Millisecond)
	}
	return g.chores.Load() == 0
}

// awaitAbort waits for a chore that has nothing left to do but abort.
func awaitAbort(done <-chan struct{}) {
	select {
	case <-done:
	case <-time.After(abortGrace):
	}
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
	return g.device.Close()
}
