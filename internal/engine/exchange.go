package engine

import (
	"slices"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/control"
)

// A Transfer is one message, to or from another rank.
type Transfer struct {
	Peer  int
	Send  bool
	Shape control.Message
	Data  []byte

	// The rest is the transport's, and starts as zero.
	Opened bool // the shape has been sent or checked
	Moved  int  // bytes
	Done   bool

	after  int    // one more than the index of the previous transfer in the same queue
	number uint64 // among all that its queue has had, from 1
}

// exchange is the state of an Exchange. There is a queue for each peer and direction.
// Its transfers go one after another, and all queues go at once.
type exchange struct {
	transfers []Transfer
	tails     []int // by queue, as Transfer.after; all zero between calls
	waiting   []int // the peers of the unfinished transfers
	sends     int   // unfinished
	err       error
	moved     func() bool

	begun      []uint64 // transfers so far, by queue
	shownBegun atomic.Pointer[[]uint64]
	lastSent   []control.Message // by peer
}

// Exchange completes all transfers, none of which is with this rank itself.
func (e *Engine) Exchange(transfers []Transfer) error {
	if len(transfers) == 0 {
		return nil
	}
	x := &e.exchange
	if x.moved == nil {
		x.moved, x.tails = e.advanceQueues, make([]int, 2*e.size)
		x.begun, x.lastSent = make([]uint64, 2*e.size), make([]control.Message, e.size)
		x.shownBegun.Store(&x.begun)
	}
	x.start(transfers)
	for x.err == nil && x.listWaiting() {
		// Await calls advanceQueues, which may set x.err as well.
		if err := e.transport.Await(x.moved, x.waiting); err != nil {
			x.err = err
		}
	}
	x.transfers = nil
	return x.err
}

// Queue returns the number of the transfer's queue, which is below twice the size of the group.
func (t *Transfer) Queue() int {
	if t.Send {
		return 2*t.Peer + 1
	}
	return 2 * t.Peer
}

func (x *exchange) start(transfers []Transfer) {
	x.transfers, x.sends, x.err = transfers, 0, nil
	for i := range transfers {
		t := &transfers[i]
		tail := &x.tails[t.Queue()]
		t.after, *tail = *tail, i+1
		x.begun[t.Queue()]++
		t.number = x.begun[t.Queue()]
		if t.Send {
			x.sends++
			x.lastSent[t.Peer] = t.Shape
		}
	}
	for i := range transfers {
		x.tails[transfers[i].Queue()] = 0
	}
}

// listWaiting reports whether any transfer is unfinished.
func (x *exchange) listWaiting() bool {
	x.waiting = x.waiting[:0]
	for i := range x.transfers {
		if !x.transfers[i].Done {
			x.waiting = append(x.waiting, x.transfers[i].Peer)
		}
	}
	slices.Sort(x.waiting)
	x.waiting = slices.Compact(x.waiting)
	return len(x.waiting) > 0
}

// atHead reports whether t is the first unfinished transfer of its queue.
func (x *exchange) atHead(t *Transfer) bool {
	return !t.Done && (t.after == 0 || x.transfers[t.after-1].Done)
}

// Unfinished implements control.Messages.
func (e *Engine) Unfinished(visit func(peer int, send bool, number uint64)) {
	x := &e.exchange
	for i := range x.transfers {
		if t := &x.transfers[i]; x.atHead(t) {
			visit(t.Peer, t.Send, t.number)
		}
	}
}

// Begun implements control.Messages. A count is written without the fence of an atomic store. It
// is an aligned word, and a reader relies on it only after it has seen this rank wait.
//
//go:norace
func (e *Engine) Begun(peer int, send bool) uint64 {
	begun := e.exchange.shownBegun.Load()
	if begun == nil {
		return 0
	}
	return (*begun)[(&Transfer{Peer: peer, Send: send}).Queue()]
}

// LastSent returns the shape of the latest message to peer, of which there must be one.
func (e *Engine) LastSent(peer int) control.Message { return e.exchange.lastSent[peer] }

// An Unreceived is a message that its receiver never asked for.
type Unreceived struct {
	From, To int
	Shape    control.Message
}

// TakeUnreceived returns such messages to or from this rank, as far as it can tell without
// waiting. Each is returned once, on one of its two ranks. The rank must have left the group.
func (e *Engine) TakeUnreceived() []Unreceived {
	if e.transport == nil {
		return nil
	}
	return e.transport.TakeUnreceived()
}

// advanceQueues advances the head of each queue, and reports whether anything happened.
func (e *Engine) advanceQueues() (happened bool) {
	x := &e.exchange
	for i := range x.transfers {
		t := &x.transfers[i]
		if !x.atHead(t) {
			continue
		}
		moved, err := e.transport.Advance(t, x.sends == 1)
		if err != nil {
			x.err = err
			return true
		}
		if t.Done && t.Send {
			x.sends--
		}
		happened = happened || moved
	}
	return happened
}
