package gpu

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/record"
	"github.com/lockstep/lockstep/ncclbind"
)

// A kernel that is aborted runs through its steps without data, so its peers' kernels can
// end with a wrong result and no error. A collective therefore has its result only once the
// members have met on the host, and each has said that its kernel is complete. One that has
// aborted never comes.
//
// A member also comes to that meeting as soon as it has started another call for NCCL. If all
// have, the call is left in flight: the next one is checked and launched while its kernel runs,
// and a meeting of a later call confirms it.

// A Started is a started call that has a buffer on a device or a stream.
type Started struct {
	gpu     *GPU
	marks   Marks
	forNCCL bool // as far as this rank can tell
	finish  func(error)
	next    atomic.Pointer[Started] // the call right after it

	// The call also ends with the context of one before it, while that is in flight.
	ctx    context.Context
	cancel context.CancelCauseFunc
	unlink func() bool // keeps ctx from ending next

	launched chan struct{}   // closed once end has been recorded
	end      *ncclbind.Event // other goroutines read it under the GPU's lock
}

// Start takes over the marks of a call that is being started. op is 0 unless the call reduces.
// finish is for RunStarted. Any goroutine may call Start.
func (q *Queue) Start(ctx context.Context, c control.Call, op elem.Op, m Marks, finish func(error)) *Started {
	s := &Started{gpu: q.gpu, marks: m, finish: finish, launched: make(chan struct{})}
	s.forNCCL = q.onNCCL && c.Collective() && !m.usesHost && (op == 0 || reduces(&control.Header{Type: m.typ, Op: op}))
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	return s
}

// Precede says that next is the group's call after s. Either may be nil.
func (s *Started) Precede(next *Started) {
	if s != nil {
		s.next.Store(next)
	}
}

// Launched returns a channel that is closed if the call's kernel is on the group's stream
// ahead of its result.
func (s *Started) Launched() <-chan struct{} { return s.launched }

// WaitOnStream makes the later work of a stream follow the kernel of a launched call.
func (s *Started) WaitOnStream(stream uintptr) error {
	return s.gpu.onStream(stream, func(waiter ncclbind.Stream) error {
		if err := checkStream(s.gpu.device, stream); err != nil || s.end == nil { // nil once the call has ended
			return err
		}
		return waiter.WaitEvent(s.end)
	})
}

// Release gives back what the call holds.
func (s *Started) Release() {
	if s.unlink != nil {
		s.unlink()
	}
	s.cancel(nil)
	s.next.Store(nil) // a Work that is kept must not keep all later ones alive
	s.gpu.Unmark(&s.marks)
	s.gpu.recycle(&s.end)
}

// RunStarted makes a started call. It reports whether that is left in flight: its finish is
// then called from a later RunStarted. Otherwise it returns the result.
func (q *Queue) RunStarted(s *Started, call func(context.Context) error) (inFlight bool, err error) {
	q.started = s
	err = call(s.ctx)
	q.started = nil
	if slices.Contains(q.inFlight, s) {
		return true, nil
	}
	if len(q.inFlight) > 0 { // it has failed or was refused, and no meeting will confirm them
		err = q.fail(err)
		q.abortIfFailed()
		q.finishFirst(len(q.inFlight), err)
	}
	s.Release()
	return false, err
}

func (q *Queue) finishFirst(n int, err error) {
	for _, s := range q.inFlight[:n] {
		s.Release()
		s.finish(err)
	}
	q.inFlight = slices.Delete(q.inFlight, 0, n)
}

// followMarks is follow for a started call.
func (q *Queue) followMarks(m *Marks) error {
	defer q.gpu.Unmark(m)
	err := q.open()
	for i := 0; i < len(m.list) && err == nil; i++ {
		err = q.stream.WaitEvent(m.list[i].event)
	}
	return q.fail(err)
}

// A progress is what a member says at a meeting. The least of each field counts.
type progress struct {
	complete int32 // kernels, of the calls in flight and then the current one
	followed int32 // 1 if it has started another call for NCCL
}

// confirm follows a launch. It returns once the current call has its result, or is left in flight.
func (q *Queue) confirm() error {
	q.launched, q.failure, q.early = false, nil, true
	for {
		if err := q.monitor.Await(q.pollProgress, q.sleeper, nil); err != nil {
			return err
		}
		if q.failure != nil {
			return q.fail(q.failure)
		}
		if err := q.host.Reduce(record.Of(&q.progress), elem.Int32, elem.Min, engine.Everyone); err != nil {
			return err
		}
		complete, earlier := int(q.progress.complete), len(q.inFlight)
		q.finishFirst(min(complete, earlier), nil)
		if complete > earlier {
			return nil
		}
		if q.progress.followed == 1 {
			q.leaveInFlight(q.started)
			return nil
		}
		q.early = complete > 0 // or else a member has no next call, and all wait for a kernel
	}
}

func (q *Queue) leaveInFlight(s *Started) {
	next := s.next.Load()
	s.unlink = context.AfterFunc(s.ctx, func() { next.cancel(control.ContextError(s.ctx)) })
	q.inFlight = append(q.inFlight, s)
}

// progressed fills in q.progress, and reports whether it is time to meet.
func (q *Queue) progressed() bool {
	q.progress = progress{}
	for _, s := range q.inFlight {
		if done, _ := s.end.Done(); !done { // finished reports a broken device
			break
		}
		q.progress.complete++
	}
	if q.finished() {
		q.progress.complete = int32(len(q.inFlight) + 1)
	}
	s := q.started
	if s == nil || !q.launched || q.failure != nil {
		return q.failure != nil || q.launched && q.progress.complete > 0
	}
	if s.end == nil {
		if q.failure = q.gpu.record(&s.end, q.stream.Handle()); q.failure != nil {
			return true
		}
		close(s.launched)
	}
	if next := s.next.Load(); next != nil && next.forNCCL && next.ctx.Err() == nil {
		q.progress.followed = 1
	}
	return q.progress.complete > 0 || q.early && q.progress.followed == 1
}
