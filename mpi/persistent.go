package mpi

import (
	"errors"
	"fmt"
	"sync"
)

// A Persistent is an operation whose arguments are fixed, to start many times. Each start uses
// what its slices hold at that time.
//
// A send or receive is checked and set up once. A collective is started anew each time, so it works
// on libraries older than MPI 4, and an error in its arguments comes from Start.
type Persistent struct {
	mu    sync.Mutex
	start func() (*Request, error) // nil if the library keeps the operation, in last
	last  *Request
	freed bool
}

var (
	mpiSendInit    = forms{started: declare("MPI_Send_init")}
	mpiSsendInit   = forms{started: declare("MPI_Ssend_init")}
	mpiRsendInit   = forms{started: declare("MPI_Rsend_init")}
	mpiRecvInit    = forms{started: declare("MPI_Recv_init")}
	mpiStart       = declare("MPI_Start")
	mpiRequestFree = declare("MPI_Request_free")
)

// Persist makes any nonblocking call persistent, such as one with a [Datatype]: each start calls it.
func Persist(start func() (*Request, error)) *Persistent { return &Persistent{start: start} }

// SendInit sets up an [Isend].
//
// It is MPI_Send_init.
func SendInit[T any](c *Comm, data []T, dest, tag int) (*Persistent, error) {
	return sendInit(c, "SendInit", mpiSendInit, Isend[T], data, dest, tag)
}

// SsendInit sets up an [Issend].
//
// It is MPI_Ssend_init.
func SsendInit[T any](c *Comm, data []T, dest, tag int) (*Persistent, error) {
	return sendInit(c, "SsendInit", mpiSsendInit, Issend[T], data, dest, tag)
}

// RsendInit sets up an [Irsend].
//
// It is MPI_Rsend_init.
func RsendInit[T any](c *Comm, data []T, dest, tag int) (*Persistent, error) {
	return sendInit(c, "RsendInit", mpiRsendInit, Irsend[T], data, dest, tag)
}

// BsendInit sets up an [Ibsend].
//
// It does the work of MPI_Bsend_init.
func BsendInit[T any](c *Comm, data []T, dest, tag int) (*Persistent, error) {
	return sendInit(c, "BsendInit", forms{}, Ibsend[T], data, dest, tag)
}

// sendInit sets a send up with f, or if there is none leaves each start to isend.
func sendInit[T any](c *Comm, name string, f forms, isend func(*Comm, []T, int, int) (*Request, error),
	data []T, dest, tag int,
) (*Persistent, error) {
	if f.started == nil || dest == ProcNull || checking {
		k := begin[T](c, name)
		k.dest(dest)
		k.tag(tag)
		return k.endPersist(func() (*Request, error) { return isend(c, data, dest, tag) })
	}
	k := beginStarted(c, name, nil, data)
	k.send(f, memory(data), dest, tag)
	return k.endKept()
}

// RecvInit sets up an [Irecv].
//
// It is MPI_Recv_init.
func RecvInit[T any](c *Comm, buf []T, source, tag int) (*Persistent, error) {
	if source == ProcNull || checking {
		k := begin[T](c, "RecvInit")
		k.source(source)
		k.tagOrAny(tag)
		return k.endPersist(func() (*Request, error) { return Irecv(c, buf, source, tag) })
	}
	k := beginStarted(c, "RecvInit", buf, nil)
	k.request.receives = k.unit.size
	into, count, datatype := k.irecvExtent(memory(buf))
	k.issue(mpiRecvInit, into, count, datatype, k.source(source), k.tagOrAny(tag), k.on())
	return k.endKept()
}

func (k *call) endPersist(start func() (*Request, error)) (*Persistent, error) {
	if k.failed() {
		return nil, k.end()
	}
	return Persist(start), nil
}

// persistent holds each *Persistent that the library keeps, and through it its pinned buffers.
var persistent sync.Map

// endKept finishes a call that made an inactive request of the library's.
func (k *call) endKept() (*Persistent, error) {
	r := k.request
	r.types = k.types
	if k.failed() {
		r.release()
		return nil, named(k.name, k.err)
	}
	if !k.comm.borrowed {
		r.comm = k.comm
		r.comm.requests.Add(1)
	}
	r.kept, r.handles, r.done = r.handles, nil, true
	r.reported.Store(true)
	p := &Persistent{last: r}
	persistent.Store(p, nil)
	return p, nil
}

var (
	errNilPersistent   = errors.New("the persistent request is nil; make one with SendInit or its kin")
	errFreedPersistent = fmt.Errorf("the persistent request was %w", ErrFreed)
	errStillActive     = errors.New("the last start is still under way; wait for its request first")
)

// idle needs p.mu.
func (p *Persistent) idle() error {
	switch {
	case running() != nil:
		return running()
	case p.freed:
		return errFreedPersistent
	case p.start == nil && p.last == nil:
		return errNilPersistent
	case p.last != nil && !p.last.reported.Load():
		return errStillActive
	}
	return nil
}

// Start starts the operation, once a wait or a test has found its last start complete. The request
// that it returns serves until the next Start.
//
// It is MPI_Start.
func (p *Persistent) Start() (*Request, error) {
	if p == nil {
		return nil, named("Start", errNilPersistent)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.idle(); err != nil {
		return nil, named("Start", err)
	}
	if p.start != nil {
		var err error
		p.last, err = p.start()
		return p.last, err
	}
	if err := p.last.restart(); err != nil {
		return nil, named("Start", err)
	}
	return p.last, nil
}

func (r *Request) restart() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.kept[0] == requestNull.handle() {
		return fmt.Errorf("the library freed the request when it failed; set it up again: %w", r.err)
	}
	if err := mpiStart.call(ref(&r.kept[0])); err != nil {
		return err
	}
	r.handles, r.done, r.cancelled, r.status, r.err = r.kept, false, false, Status{}, nil
	r.reported.Store(false)
	pending.add(r)
	return nil
}

// StartAll starts each in turn, and returns their requests. After an error it returns those that
// did start.
//
// It is MPI_Startall.
func StartAll(operations ...*Persistent) ([]*Request, error) {
	requests := make([]*Request, 0, len(operations))
	for _, p := range operations {
		r, err := p.Start()
		if err != nil {
			return requests, err
		}
		requests = append(requests, r)
	}
	return requests, nil
}

// Free releases p and its slices, which [Finalize] would otherwise do. Its last start must be complete.
//
// It is MPI_Request_free.
func (p *Persistent) Free() error {
	if p == nil {
		return named("Free", errNilPersistent)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.idle(); err != nil {
		return named("Free", err)
	}
	return named("Free", p.free())
}

// free needs p.mu.
func (p *Persistent) free() error {
	if r := p.last; p.start == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		if !r.done {
			return errStillActive
		}
		if r.kept[0] != requestNull.handle() {
			if err := mpiRequestFree.call(ref(&r.kept[0])); err != nil {
				return err
			}
		}
		r.release()
		persistent.Delete(p)
	}
	p.freed, p.start, p.last = true, nil, nil
	return nil
}

func freeLeftoverPersistent() {
	for key := range persistent.Range {
		p := key.(*Persistent)
		p.mu.Lock()
		if !p.freed {
			_ = p.free() // at worst it stays pinned
		}
		p.mu.Unlock()
	}
}
