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

	after int // one more than the index of the previous transfer in the same lane
}

// exchange is the state of an Exchange. A lane is a peer and a direction; its
// transfers go one after another, and all lanes go at once.
type exchange struct {
	transfers []Transfer
	lastIn    []int // by lane, as Transfer.after; all zero between calls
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
		x.moved, x.lastIn = e.advanceLanes, make([]int, 2*e.size)
	}
	x.start(transfers)
	for x.err == nil && x.listWaiting() {
		if err := e.transport.Await(x.moved, x.waiting); err != nil {
			x.err = err
		}
	}
	x.transfers = nil
	return x.err
}

// Lane numbers the pair of peer and direction, below twice the size of the group.
func (t *Transfer) Lane() int {
	if t.Send {
		return 2*t.Peer + 1
	}
	return 2 * t.Peer
}

func (x *exchange) start(transfers []Transfer) {
	x.transfers, x.sends, x.err = transfers, 0, nil
	for i := range transfers {
		t := &transfers[i]
		t.after, x.lastIn[t.Lane()] = x.lastIn[t.Lane()], i+1
		if t.Send {
			x.sends++
		}
	}
	for i := range transfers {
		x.lastIn[transfers[i].Lane()] = 0
	}
}

// listWaiting reports whether any transfer is unfinished.
func (x *exchange) listWaiting() bool {
	x.waiting = x.waiting[:0]
	for i := range x.transfers {
		if t := &x.transfers[i]; !t.Done {
			x.waiting = append(x.waiting, t.Peer)
		}
	}
	slices.Sort(x.waiting)
	x.waiting = slices.Compact(x.waiting)
	return len(x.waiting) > 0
}

// advanceLanes gives each lane a turn, and reports whether anything happened.
func (e *Engine) advanceLanes() (happened bool) {
	x := &e.exchange
	for i := range x.transfers {
		t := &x.transfers[i]
		if t.Done || t.after != 0 && !x.transfers[t.after-1].Done {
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
