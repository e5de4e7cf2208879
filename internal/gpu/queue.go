package gpu

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/ncclbind"
)

// A Queue is one group's stream, and its communicator once it has one. Its methods are
// part of the group's calls, and their errors come from the group's monitor.
type Queue struct {
	gpu     *GPU
	monitor *control.Monitor
	host    *engine.Engine
	onNCCL  bool // otherwise all device memory is staged
	sleeper control.Sleeper

	// The first use makes these.
	device *ncclbind.Device
	stream ncclbind.Stream
	event  *ncclbind.Event

	comm *ncclbind.Comm

	started  *Started   // the current call, unless it is a blocking one
	inFlight []*Started // earlier ones that are launched, and not yet confirmed

	// The state of a wait, kept here so that it allocates nothing.
	poll, pollProgress func() bool
	progress           progress
	early              bool // a next call is a reason to meet
	launched           bool
	failure            error
}

// NewQueue returns the queue of a group.
func NewQueue(gpu *GPU, monitor *control.Monitor, host *engine.Engine, onNCCL bool) *Queue {
	// A nap would add a millisecond to a call, so poll as long as any is likely to take.
	q := &Queue{gpu: gpu, monitor: monitor, host: host, onNCCL: onNCCL, sleeper: control.Poll(time.Second)}
	if gpu.Oversubscribed {
		q.sleeper = control.Poll(10 * time.Millisecond)
	}
	q.poll, q.pollProgress = q.finished, q.progressed
	return q
}

func (q *Queue) open() error {
	if q.device != nil {
		return nil
	}
	d, err := q.gpu.open()
	if err != nil {
		return err
	}
	stream, err := d.NewStream()
	if err != nil {
		return err
	}
	event, err := d.NewUntimedEvent()
	if err != nil {
		return errors.Join(err, stream.Close())
	}
	q.device, q.stream, q.event = d, stream, event
	return nil
}

func (q *Queue) fail(err error) error {
	if err == nil {
		return nil
	}
	return q.monitor.Fail(err)
}

// follow makes the queue's later work follow what is now on the buffers' streams.
func (q *Queue) follow(bufs ...elem.Buffer) error {
	if q.started != nil {
		return q.followMarks(&q.started.marks)
	}
	followed, previous := false, uintptr(0)
	for _, b := range bufs {
		if stream := elem.Stream(b); elem.NeedsCUDA(b) && b.Len() > 0 && (!followed || stream != previous) {
			if err := q.followStream(stream); err != nil {
				return q.fail(err)
			}
			followed, previous = true, stream
		}
	}
	return nil
}

func (q *Queue) followStream(handle uintptr) error {
	if err := q.open(); err != nil {
		return err
	}
	s, err := q.device.WrapStream(handle)
	if err != nil {
		return err
	}
	// Asking is cheaper than an event. But a query of the default stream need not cover
	// the streams that it synchronises with, and an event on it does.
	if handle > 1 {
		if idle, err := s.Done(); idle || err != nil {
			return err
		}
	}
	if err := q.event.Record(s); err != nil {
		return err
	}
	return q.stream.WaitEvent(q.event)
}

// wait waits until the queue's work is complete. peers is as for control.Monitor.Await.
func (q *Queue) wait(peers []int) error {
	if q.device == nil {
		return nil
	}
	q.launched, q.failure = q.comm == nil, nil
	var err error
	if len(peers) > 1 {
		err = q.awaitSeveral(peers)
	} else {
		err = q.monitor.Await(q.poll, q.sleeper, peers)
	}
	if err != nil {
		return err
	}
	return q.fail(q.failure)
}

// lookEvery is well below the time after which the monitor takes a departure for a loss.
const lookEvery = 20 * time.Millisecond

// awaitSeveral waits for messages with several peers. NCCL does not say which are
// complete, so one that has closed the group counts as served while another has not.
func (q *Queue) awaitSeveral(peers []int) error {
	left := func(member int) bool {
		s := q.monitor.Table().Status(member)
		return s.Presence == control.Left && s.Final
	}
	for watched, done := peers, false; ; {
		lookedAt, allLeft := time.Now(), len(watched) == 0
		if allLeft {
			watched = peers
		}
		if err := q.monitor.Await(func() bool {
			done = q.finished()
			if done || allLeft || time.Since(lookedAt) < lookEvery {
				return done
			}
			lookedAt = time.Now()
			return slices.ContainsFunc(watched, left)
		}, q.sleeper, watched); err != nil || done {
			return err
		}
		watched = slices.DeleteFunc(slices.Clone(watched), left)
	}
}

func (q *Queue) finished() (done bool) {
	if !q.launched {
		// Until NCCL's own thread has launched the work, the stream looks idle.
		q.launched, q.failure = q.comm.Ready()
		if !q.launched {
			return q.failure != nil
		}
	}
	done, q.failure = q.stream.Done()
	if q.failure == nil && q.comm != nil {
		_, q.failure = q.comm.Ready() // a kernel that has failed either hangs or ends
	}
	return done || q.failure != nil
}

// Copy copies src to dst, which have one size, and each of which is on the host or the
// device. The queue must be idle, since a copy to or from the host cannot be cancelled.
// It is idle again afterwards.
func (q *Queue) Copy(dst, src elem.Buffer) error {
	if dst.Len() == 0 || dst == src {
		return nil
	}
	if !elem.OnDevice(dst) && !elem.OnDevice(src) {
		copy(elem.Bytes(dst), elem.Bytes(src))
		return nil
	}
	return q.fail(q.copy(dst, src))
}

func (q *Queue) copy(dst, src elem.Buffer) (err error) {
	var to, from ncclbind.Buffer[byte]
	switch {
	case !elem.OnDevice(dst):
		if from, err = wrap[byte](q.device, src); err != nil {
			return err
		}
		return ncclbind.Download(elem.Bytes(dst), from, q.stream)
	case !elem.OnDevice(src):
		if to, err = wrap[byte](q.device, dst); err != nil {
			return err
		}
		return ncclbind.Upload(to, elem.Bytes(src), q.stream)
	}
	if to, from, err = wrapBoth[byte](q.device, dst, src); err != nil {
		return err
	}
	return cmp.Or(ncclbind.Copy(to, from, q.stream), q.stream.Synchronize())
}

func wrapBoth[T elem.Element](d *ncclbind.Device, dst, src elem.Buffer) (to, from ncclbind.Buffer[T], err error) {
	if to, err = wrap[T](d, dst); err != nil || dst == src {
		return to, to, err
	}
	from, err = wrap[T](d, src)
	return to, from, err
}

// abortIfFailed must end each call. It ends the communicator of a group that has failed,
// so that nothing on the device still uses the caller's memory.
func (q *Queue) abortIfFailed() {
	if comm := q.comm; comm != nil && q.monitor.Failed() {
		q.comm = nil
		q.gpu.start(comm.Abort).WaitFor(abortGrace) // the call already has its error
	}
}

// Close releases the queue. NCCL may wait for the other members to do the same, so
// that goes on in the background. The communicator is not aborted unless the group has
// failed: what this rank sent last may still be on its way.
func (q *Queue) Close() {
	q.abortIfFailed()
	if q.device == nil {
		return
	}
	q.gpu.start(func() error {
		// Every call is complete, and a member that has gone already is no failure.
		// Abort only waits for the one that a Finalize which gives up leaves behind.
		return errors.Join(q.comm.Finalize(q.gpu.ctx), q.comm.Abort(), q.event.Close(), q.stream.Close())
	})
}
