package mpi

import (
	"errors"
	"sync/atomic"
)

var (
	mpiProbe   = declare("MPI_Probe")
	mpiIprobe  = declare("MPI_Iprobe")
	mpiMprobe  = declare("MPI_Mprobe")
	mpiImprobe = declare("MPI_Improbe")
	mpiMrecv   = declareForms("MPI_Mrecv", "MPI_Imrecv")
)

// Probe waits for a message and describes it, as elements of T, without receiving
// it. Where another goroutine could receive it first, use [Mprobe].
//
// It is MPI_Probe.
func Probe[T any](c *Comm, source, tag int) (Status, error) {
	k := begin[T](c, "Probe")
	k.noteReceive(nil, source, tag)
	var raw rawStatus
	k.doStatus(mpiProbe, &raw, k.source(source), k.tagOrAny(tag), k.on(), ref(&raw))
	return k.endStatus(&raw)
}

// Iprobe is a [Probe] that does not wait. It reports whether there is a message.
//
// It is MPI_Iprobe.
func Iprobe[T any](c *Comm, source, tag int) (Status, bool, error) {
	k := begin[T](c, "Iprobe")
	var raw rawStatus
	var found int32
	k.doStatus(mpiIprobe, &raw, k.source(source), k.tagOrAny(tag), k.on(), ref(&found), ref(&raw))
	if found == 0 {
		return Status{}, false, k.end()
	}
	status, err := k.endStatus(&raw)
	return status, true, err
}

// A Message has been taken out of matching by [Mprobe] or [Improbe], and must now
// be received, once, through its own methods.
type Message[T any] struct {
	Status
	handle   handle
	count    int
	received atomic.Bool
}

// Mprobe waits for a message and claims it, so that no other receive can get it.
//
// It is MPI_Mprobe.
func Mprobe[T any](c *Comm, source, tag int) (*Message[T], error) {
	return mprobe[T](c, "Mprobe", source, tag)
}

func mprobe[T any](c *Comm, name string, source, tag int) (*Message[T], error) {
	k := begin[T](c, name)
	k.noteReceive(nil, source, tag)
	var raw rawStatus
	var h handle
	k.doStatus(mpiMprobe, &raw, k.source(source), k.tagOrAny(tag), k.on(), ref(&h), ref(&raw))
	return endMessage[T](&k, h, &raw)
}

// Improbe is an [Mprobe] that does not wait. It returns nil if there is no message.
//
// It is MPI_Improbe.
func Improbe[T any](c *Comm, source, tag int) (*Message[T], error) {
	k := begin[T](c, "Improbe")
	k.noteReceive(nil, source, tag)
	var raw rawStatus
	var h handle
	var found int32
	k.doStatus(mpiImprobe, &raw, k.source(source), k.tagOrAny(tag), k.on(), ref(&found), ref(&h), ref(&raw))
	if found == 0 {
		return nil, k.end()
	}
	return endMessage[T](&k, h, &raw)
}

func endMessage[T any](k *call, h handle, raw *rawStatus) (*Message[T], error) {
	if k.failed() {
		return nil, k.end()
	}
	status, err := k.endReceive(raw)
	m := &Message[T]{Status: status, handle: h, count: status.Count}
	if err != nil {
		// It has the wrong type, but is claimed: its sender must not wait for ever.
		discard := &Message[byte]{handle: h}
		_, lost := discard.Recv(make([]byte, raw.size()))
		return nil, errors.Join(err, lost)
	}
	return m, nil
}

// Recv receives the message into the start of buf. If buf is too short it returns
// [ErrTruncated], and may be called again.
//
// It is MPI_Mrecv.
func (m *Message[T]) Recv(buf []T) (Status, error) {
	k := beginLocal[T]("Message.Recv")
	count, datatype := k.extent(memory(buf))
	if !m.claim(&k, len(buf)) {
		return Status{}, k.end()
	}
	var raw rawStatus
	k.do(mpiMrecv.blocking, out(buf), count, datatype, ref(&m.handle), ref(&raw))
	return m.Status, k.end()
}

// Irecv starts a [Message.Recv].
//
// It is MPI_Imrecv.
func (m *Message[T]) Irecv(buf []T) (*Request, error) {
	k := beginStarted(Self(), "Message.Irecv", buf, nil)
	count, datatype := k.extent(memory(buf))
	if m.claim(&k, len(buf)) {
		k.request.status = m.Status
		k.issue(mpiMrecv, out(buf), count, datatype, ref(&m.handle))
	}
	return k.endStarted()
}

func (m *Message[T]) claim(k *call, room int) bool {
	switch {
	case k.failed():
	case m == nil || m.handle == 0:
		k.failf("there is no message; Improbe returns nil until one has come")
	case room < m.count && !m.received.Load():
		k.failf("room for %d of %d elements: %w", room, m.count, ErrTruncated)
	case m.received.Swap(true):
		k.failf("the message has already been received")
	}
	return !k.failed()
}
