package job

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/gpu"
)

// A group with started calls is in the state working, and has one goroutine that makes
// them through the blocking methods. It ends when none is left. So a blocking call pays
// nothing for all this: it takes an idle group as always, and looks further only if it
// cannot.

// A Work is a call that has been started.
type Work struct {
	Call control.Call
	Err  error // set once Wait has returned nil
	ctx  context.Context
	run  func(context.Context) error
	done chan struct{}

	device *gpu.Started // nil unless a buffer needs CUDA

	header control.Header // once it has run
	owner  *startedCalls  // nil if nobody has to wait for it
	waited atomic.Bool
}

// Wait is await for the program, which has then not forgotten the call.
func (w *Work) Wait(ctx context.Context) error {
	if w.owner != nil && !w.waited.Swap(true) {
		w.owner.unwaited.Add(-1)
	}
	return w.await(ctx)
}

// WaitOnStream returns nil once the later work of a stream follows the call. ended says that the
// call has its result, and then the stream has nothing to wait for.
func (w *Work) WaitOnStream(ctx context.Context, stream uintptr) (ended bool, err error) {
	if w.device == nil || ctx == nil {
		return true, w.await(ctx)
	}
	select {
	case <-w.device.Launched():
	case <-w.done:
	case <-ctx.Done():
	}
	select {
	case <-w.done:
		return true, nil
	default:
	}
	select {
	case <-w.device.Launched():
		return false, w.device.WaitOnStream(stream)
	default:
		return true, w.await(ctx)
	}
}

// finish gives the call its result.
func (w *Work) finish(err error) {
	w.Err = err
	close(w.done)
}

// await returns nil once the call has ended, in whatever way, or else ctx's error.
func (w *Work) await(ctx context.Context) error {
	if ctx != nil {
		select {
		case <-w.done:
		case <-ctx.Done():
		}
	}
	select {
	case <-w.done:
		return nil
	default:
		return control.ContextError(ctx)
	}
}

type startedCalls struct {
	// mu guards queue, and the changes to and from the state working.
	mu    sync.Mutex
	queue []*Work // the first is running

	unwaited atomic.Int64 // calls that the program has started and not waited for
	recorded []*Work      // the first of those, among some that it has waited for; mu guards it
}

// maxRecorded bounds the memory of a program that never waits.
const maxRecorded = 1024

// record notes a call that the program has to wait for. The caller holds mu.
func (s *startedCalls) record(w *Work) {
	w.owner = s
	if 2*s.unwaited.Load() <= int64(len(s.recorded)) {
		s.dropWaited()
	}
	s.unwaited.Add(1)
	if len(s.recorded) < maxRecorded {
		s.recorded = append(s.recorded, w)
	}
}

func (s *startedCalls) dropWaited() {
	s.recorded = slices.DeleteFunc(s.recorded, func(w *Work) bool { return w.waited.Load() })
}

// last returns the latest call that has not ended, or nil.
func (s *startedCalls) last() *Work {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) == 0 {
		return nil
	}
	return s.queue[len(s.queue)-1]
}

// workerOf marks the context of the calls that a group's worker makes.
type workerOf struct{ group *Group }

func (g *Group) isWorker(ctx context.Context) bool {
	return ctx != nil && ctx.Value(workerOf{g}) != nil
}

// Start has the worker make a call. invalid is the result of checking its arguments. op is 0
// unless it reduces, and all its buffers have been through Mark.
func (g *Group) Start(ctx context.Context, c control.Call, op elem.Op, marks gpu.Marks, invalid error, run func(context.Context) error) (*Work, error) {
	if g.Monitor == nil {
		if err := g.unavailable(c); err != nil {
			return nil, err
		}
		w := &Work{Call: c, done: make(chan struct{})}
		close(w.done) // a non-member has nothing to do
		return w, nil
	}
	invalid = cmp.Or(invalid, marks.Invalid)
	if invalid != nil || control.ContextError(ctx) != nil {
		g.Unmark(&marks)
		return nil, g.refuse(ctx, c, invalid)
	}
	w := g.newWork(ctx, c, run)
	if !marks.Empty() {
		w.device = g.Device.Start(w.ctx, c, op, marks, w.finish)
	}
	if err := g.enqueue(w, true); err != nil {
		if w.device != nil {
			w.device.Release()
		}
		return nil, err
	}
	return w, nil
}

func (g *Group) newWork(ctx context.Context, c control.Call, run func(context.Context) error) *Work {
	return &Work{Call: c, ctx: context.WithValue(ctx, workerOf{g}, true), run: run, done: make(chan struct{})}
}

// refuse returns the error of a call that cannot begin, because it is invalid or ctx
// has ended. The call still takes its number when its turn comes, so that the other
// members never pair theirs with this rank's next.
func (g *Group) refuse(ctx context.Context, c control.Call, invalid error) error {
	reason := cmp.Or(invalid, control.ContextError(ctx))
	if ctx == nil {
		ctx, invalid = context.Background(), reason
	}
	// An ended context must not pass for a bad argument, which ends the wait of a message's peer.
	refuse := func(ctx context.Context) error { return g.Call(ctx, &control.Header{Call: c}, invalid, nil) }
	if g.started.last() == nil {
		return refuse(ctx)
	}
	if err := g.enqueue(g.newWork(ctx, c, refuse), false); err != nil {
		return err
	}
	return fmt.Errorf("dist: %v on group %s, rank %d: %w", c, g.label, g.Ranks[g.Rank], reason)
}

func (g *Group) enqueue(w *Work, needsWait bool) error {
	s := &g.started
	s.mu.Lock()
	first := len(s.queue) == 0
	if first && !g.state.CompareAndSwap(idle, working) {
		s.mu.Unlock()
		return g.unavailable(w.Call)
	}
	if !first {
		s.queue[len(s.queue)-1].device.Precede(w.device)
	}
	s.queue = append(s.queue, w)
	if needsWait {
		s.record(w)
	}
	s.mu.Unlock()
	if first {
		// Launchers leave a rank with one P. The worker would then get a turn only when
		// the caller is preempted, and each wait for a peer would last 10 ms.
		if runtime.GOMAXPROCS(0) == 1 {
			runtime.GOMAXPROCS(2)
		}
		go g.work(w)
	}
	return nil
}

// runStarted makes a started call. One that is left in flight gets its result during a later one.
func (g *Group) runStarted(w *Work) (inFlight bool, err error) {
	if w.device == nil {
		return false, w.run(w.ctx)
	}
	inFlight, err = g.Device.RunStarted(w.device, w.run)
	if err != nil && g.Monitor.Failed() {
		g.job.failed.Store(true)
	}
	return inFlight, err
}

func (g *Group) work(w *Work) {
	for s := &g.started; w != nil; {
		ended := w
		inFlight, err := g.runStarted(w)
		w.header = g.Monitor.Header
		w.ctx, w.run = nil, nil // a Work that is kept must not keep buffers alive

		s.mu.Lock()
		s.queue[0], w = nil, nil
		s.queue = s.queue[1:]
		if len(s.queue) > 0 {
			w = s.queue[0]
		} else {
			g.state.Store(idle) // before Wait returns, so that the next call finds it so
		}
		if !inFlight {
			ended.finish(err)
		}
		s.mu.Unlock()
	}
}
