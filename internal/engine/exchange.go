package engine

import (
	"slices"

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

	after int // one more than the index of the previous transfer in the same queue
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
}

// Exchange completes all transfers, none of which is with this rank itself.
func (e *Engine) Exchange(transfers []Transfer) error {
	if len(transfers) == 0 {
		return nil
	}
	x := &e.exchange
	if x.moved == nil {
		x.moved, x.tails = e.advanceQueues, make([]int, 2*e.size)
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
		if t.Send {
			x.sends++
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

// advanceQueues advances the head of each queue, and reports whether anything happened.
func (e *Engine) advanceQueues() (happened bool) {
	x := &e.exchange
	for i := range x.transfers {
		t := &x.transfers[i]
		atHead := t.after == 0 || x.transfers[t.after-1].Done
		if t.Done || !atHead {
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
