package tcp

import "sync/atomic"

// A request is one send or receive. From its start until done is set, it is guarded by
// its peer's lock. Before and after, it belongs to its Comm's caller.
type request struct {
	header
	link *link // nil in a frame that nobody waits for
	data []byte

	// Of a send.
	encoded [headerSize]byte
	written int   // of header and data together
	end     int64 // where the frame ends in the connection's bytes

	err  error
	done atomic.Bool // publishes err, and a received message
}

// finish ends the request. Its owner may reuse it at once.
func (r *request) finish(err error) {
	l := r.link
	if l == nil {
		return
	}
	r.err, r.data = err, nil
	l.unfinished--
	r.done.Store(true)
	l.waker.wake()
}

// finishAll ends the requests in q.
func finishAll(q *queue[*request], err error) {
	for q.len() > 0 {
		q.pop().finish(err)
	}
}

// A single is the operation of a Send or Recv.
type single struct {
	request
	comm *comm
}

// Poll implements backend.Operation.
func (s *single) Poll() (bool, error) {
	if !s.done.Load() {
		s.link.advance()
	}
	if !s.done.Load() {
		return false, nil
	}
	if s.err != nil {
		return false, s.err
	}
	s.comm.spare = append(s.comm.spare, s)
	return true, nil
}

// An exchange is the operation of an Exchange.
type exchange struct {
	requests []request
	pending  []*request
	polls    uint64
}

// Poll implements backend.Operation.
func (e *exchange) Poll() (bool, error) {
	e.polls++
	var failure error
	left := e.pending[:0]
	for _, r := range e.pending {
		if !r.done.Load() && r.link.lastPoll != e.polls {
			r.link.lastPoll = e.polls
			r.link.advance()
		}
		switch {
		case !r.done.Load():
			left = append(left, r)
		case failure == nil:
			failure = r.err
		}
	}
	e.pending = left
	return failure == nil && len(left) == 0, failure
}
