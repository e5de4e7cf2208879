package mpi

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/mem/scratch"
	"github.com/lockstep/lockstep/internal/proc/poll"
)

// A Request is a nonblocking operation. Until a wait or a test finds it complete,
// the caller must not change what it sends or use what it receives.
//
// The buffers stay alive and pinned for as long as the library needs them, even if
// the caller drops both them and the request. A complete request goes on giving
// the same result. A nil request is complete, like MPI_REQUEST_NULL, and its
// status has [AnySource] and [AnyTag].
type Request struct {
	name     string
	checked  *checkedCall // nil unless checking
	receives int          // for a receive that can be cancelled, the size of an element
	slot     int          // in pending, under its lock
	waiting  atomic.Bool
	reported atomic.Bool // the caller has been given the result

	mu        sync.Mutex // held while the library has the handles, and for all below
	handles   []handle   // the parts that are not complete
	pins      runtime.Pinner
	types     []handle
	file      *File
	comm      *Comm // if it could be freed
	dst       []byte
	bounce    *bounceBuffer // if not nil, the library receives here in place of dst
	guarded   int           // if not 0, the bytes that the receive may take, which is half of its room; see guard
	unmoved   int           // the bytes of an access to a file that the library has not reported
	staging   []scratch.Staging
	finish    func()                       // our own work, after the library's
	test      func() (Status, bool, error) // if not nil, the operation is not the library's; see composite
	kept      []handle                     // if not nil, the request is persistent, and these are its parts
	cancelled bool
	done      bool
	status    Status
	err       error
}

var (
	mpiWait          = declare("MPI_Wait")
	mpiTest          = declare("MPI_Test")
	mpiCancel        = declare("MPI_Cancel")
	mpiTestCancelled = declare("MPI_Test_cancelled")
)

func (r *Request) pin(b []byte) {
	if len(b) > 0 {
		r.pins.Pin(&b[0]) // does nothing for memory that is not Go's
	}
}

func (r *Request) release() {
	r.err = errors.Join(r.err, freeTypes(r.types))
	if r.comm != nil {
		r.err = errors.Join(r.err, r.comm.dropReference())
	}
	if r.file != nil {
		r.file.requests.Add(-1)
	}
	r.pins.Unpin()
	if r.bounce != nil {
		bounceBuffers.Put(r.bounce)
	}
	r.types, r.file, r.comm, r.dst, r.bounce, r.finish = nil, nil, nil, nil, nil, nil
}

// releaseStaging comes after finish, which reads that memory.
func (r *Request) releaseStaging() {
	for i := range r.staging {
		r.staging[i].Release()
	}
	r.staging = nil
}

// advance completes as many parts as it can, or all if block is set. Its error is
// that of a call that was not let in; the operation's own goes in r.err. The
// caller holds r.mu.
func (r *Request) advance(block bool) error {
	for len(r.handles) > 0 {
		var raw rawStatus
		var sized *rawStatus
		if r.receives > 0 || r.file != nil {
			sized = &raw
		}
		var err error
		complete := int32(1)
		if block {
			err = mpiWait.receive(sized, ref(&r.handles[0]), ref(&raw))
		} else {
			err = mpiTest.receive(sized, ref(&r.handles[0]), ref(&complete), ref(&raw))
		}
		switch {
		case err != nil && !fromLibrary(err), err == nil && complete == 0:
			return err
		case err == nil && r.receives > 0:
			err = r.readStatus(&raw)
		case err == nil && r.file != nil:
			r.unmoved -= raw.size()
		}
		if r.checked != nil && r.receives > 0 && !r.status.Cancelled {
			err = cmp.Or(r.checked.received(&raw, onlyLoss(err)), err)
		}
		r.err = errors.Join(r.err, err)
		r.handles = r.handles[1:]
	}
	return nil
}

func (r *Request) readStatus(raw *rawStatus) (err error) {
	var withdrawn int32
	if r.cancelled {
		err = mpiTestCancelled.call(ref(raw), ref(&withdrawn))
	}
	if err != nil || withdrawn != 0 {
		r.status.Cancelled = err == nil
		return err
	}
	if r.guarded > 0 && raw.size() > r.guarded {
		return ErrTruncated
	}
	if r.bounce != nil {
		if err := r.unload(raw.size()); err != nil {
			return err
		}
	}
	r.status, err = raw.decode(r.receives)
	return err
}

// settle advances r, and completes it if the library is through. The caller holds r.mu.
func (r *Request) settle(block bool) error {
	if r.done || r.name == "" {
		r.done = true
		return nil
	}
	if r.test != nil {
		return r.settleComposite(block)
	}
	if r.checked != nil {
		if agreed, err := r.checked.settleAgreement(block); !agreed {
			return err
		}
	}
	if err := r.advance(block); err != nil || len(r.handles) > 0 {
		return err
	}
	r.done = true
	if r.kept != nil {
		pending.remove(r)
		return nil
	}
	if r.checked != nil {
		r.err = errors.Join(r.err, r.checked.completed())
	}
	finish := r.finish
	r.release()
	pending.remove(r)
	if finish != nil && r.err == nil {
		finish() // late, as it may run the caller's code, which may panic
	}
	r.releaseStaging()
	return nil
}

func (r *Request) result() (Status, error) {
	r.reported.Store(true)
	if r.checked != nil {
		r.checked.excuse()
	}
	return r.status, named(r.name, r.err)
}

// Wait waits until the operation is complete, and returns its outcome.
//
// It is MPI_Wait.
func (r *Request) Wait() (Status, error) {
	if r == nil {
		return emptyStatus, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting.Store(true)
	defer r.waiting.Store(false)
	if r.checked != nil {
		defer waits.remove(waits.addRequest(r))
	}
	if err := r.settle(true); err != nil {
		return Status{}, named("Wait", err)
	}
	return r.result()
}

// poll reports whether r is complete. While another goroutine has r, it is not.
func (r *Request) poll() (bool, error) {
	if r == nil || r.reported.Load() {
		return true, nil
	}
	if !r.mu.TryLock() {
		return false, nil
	}
	defer r.mu.Unlock()
	err := r.settle(false)
	return r.done, err
}

// Test reports whether the operation is complete, and if so returns its outcome.
//
// It is MPI_Test.
func (r *Request) Test() (Status, bool, error) {
	if done, err := r.poll(); !done {
		return Status{}, false, named("Test", err)
	}
	status, err := r.Wait()
	return status, true, err
}

// WaitContext is a [Request.Wait] that gives up when ctx ends, and returns an
// error that wraps ctx's. The operation is then still under way: wait for it
// again, or cancel it.
func (r *Request) WaitContext(ctx context.Context) (Status, error) {
	for polls := 0; ; polls++ {
		if status, done, err := r.Test(); done || err != nil {
			return status, err
		}
		if err := ctx.Err(); err != nil {
			return Status{}, named("waiting for "+r.name, err)
		}
		pause(polls)
	}
}

// pause lets other goroutines and ranks run between polls. It never sleeps,
// because a transfer moves only while it is polled.
func pause(polls int) {
	if polls >= 32 {
		runtime.Gosched()
		poll.Yield()
	}
}

// Cancel tries to withdraw a receive. Wait for the request afterwards: either
// [Status.Cancelled] is set, or the message came first. MPI has no dependable way
// to cancel any other operation, so that is an error.
//
// It is MPI_Cancel.
func (r *Request) Cancel() error {
	if r == nil {
		return nil
	}
	if r.receives == 0 {
		return errors.New("mpi: Cancel: only an Irecv can be cancelled, and this is " + r.name + "; wait for it")
	}
	for !r.mu.TryLock() {
		if r.waiting.Load() && !r.reported.Load() {
			return errors.New("mpi: Cancel: another goroutine is in Wait, which cannot be interrupted; wait with WaitContext")
		}
		runtime.Gosched()
	}
	defer r.mu.Unlock()
	if len(r.handles) == 0 || r.cancelled {
		return nil
	}
	err := mpiCancel.call(ref(&r.handles[0]))
	r.cancelled = err == nil
	return named("Cancel", err)
}

// WaitAll waits for every request. It returns their statuses in order, and their
// errors joined.
//
// It is MPI_Waitall.
func WaitAll(requests ...*Request) ([]Status, error) {
	statuses := make([]Status, len(requests))
	var all error
	for i, r := range requests {
		var err error
		if statuses[i], err = r.Wait(); err != nil {
			all = errors.Join(all, err)
		}
	}
	return statuses, all
}

// TestAll is a [WaitAll] that does not wait. It reports whether all are complete.
//
// It is MPI_Testall.
func TestAll(requests ...*Request) ([]Status, bool, error) {
	for _, r := range requests {
		if done, err := r.poll(); !done {
			return nil, false, named("TestAll", err)
		}
	}
	statuses, err := WaitAll(requests...)
	return statuses, true, err
}

// WaitAny waits for one of the requests, and returns its index and outcome. It
// passes over those that are nil or whose outcome has already been returned; with
// none left the index is [Undefined].
//
// It is MPI_Waitany.
func WaitAny(requests ...*Request) (int, Status, error) {
	if checking {
		defer waits.remove(waits.addRequest(requests...))
	}
	for polls := 0; ; polls++ {
		if index, status, done, err := TestAny(requests...); done || err != nil {
			return index, status, err
		}
		pause(polls)
	}
}

// TestAny is a [WaitAny] that does not wait. It reports whether WaitAny would
// have returned.
//
// It is MPI_Testany.
func TestAny(requests ...*Request) (index int, status Status, done bool, err error) {
	active := false
	for i, r := range requests {
		if r == nil || r.reported.Load() {
			continue
		}
		if status, done, err = r.Test(); done || err != nil {
			return i, status, done, err
		}
		active = true
	}
	return Undefined, emptyStatus, !active, nil
}

// WaitSome waits for at least one of the requests, and returns the indices and statuses of all
// that are complete, and their errors joined. It passes over the same ones as [WaitAny]; with
// none left it returns no indices.
//
// It is MPI_Waitsome.
func WaitSome(requests ...*Request) ([]int, []Status, error) {
	if checking {
		defer waits.remove(waits.addRequest(requests...))
	}
	for polls := 0; ; polls++ {
		if indices, statuses, done, err := TestSome(requests...); done || err != nil {
			return indices, statuses, err
		}
		pause(polls)
	}
}

// TestSome is a [WaitSome] that does not wait. It reports whether WaitSome would have returned.
//
// It is MPI_Testsome.
func TestSome(requests ...*Request) (indices []int, statuses []Status, done bool, err error) {
	active := false
	for i, r := range requests {
		if r == nil || r.reported.Load() {
			continue
		}
		active = true
		status, complete, failure := r.Test()
		if complete {
			indices, statuses = append(indices, i), append(statuses, status)
		}
		err = errors.Join(err, failure)
	}
	return indices, statuses, len(indices) > 0 || !active, err
}
