package tagged

import (
	"context"
	"sync/atomic"
)

// A Request is the program's handle on a message. Nothing here keeps a pointer to it, so it can
// lie on the program's stack: fresh heap memory can cost a short message as much as its transfer does.
type Request struct {
	message *message
	phase   atomic.Uint32 // follows the last write to the rest
	source  int32         // -1 unless a receive has ended well
	count   int
}

// The phases of a request.
const (
	pending  = iota
	released // it has ended well, and its message may now be another request's
	retained // it has ended, and its message has an error or a Deliver
)

// Started reports whether an endpoint has accepted r.
func (r *Request) Started() bool { return r.message != nil }

func (r *Request) done() bool { return r.phase.Load() != pending }

// collect takes the result of r's message if that has ended, and reports whether r is done.
// It needs the endpoint's lock.
func (r *Request) collect() bool {
	m := r.message
	if r.done() || !m.ended {
		return r.done()
	}
	r.source = -1
	if m.err == nil && !m.send {
		r.source, r.count = m.peer, int(m.shape.Count)
	}
	if m.err != nil || m.deliver != nil {
		r.phase.Store(retained)
	} else {
		r.phase.Store(released)
		m.release()
	}
	return true
}

// Received returns the source and the number of elements of a receive that Wait has seen to end well.
func (r *Request) Received() (source, n int, ok bool) {
	if !r.done() || r.source < 0 {
		return 0, 0, false
	}
	return int(r.source), r.count, true
}

// Wait returns the result of a request that was started. If ctx ends first, the error says that the message goes on.
func (r *Request) Wait(ctx context.Context) error {
	if !r.done() {
		if err := r.message.endpoint.await(ctx, r); err != nil {
			return err
		}
	}
	switch m := r.message; {
	case r.phase.Load() == released:
		return nil
	case m.err != nil:
		return m.err
	default:
		return m.deliver(r.count)
	}
}
