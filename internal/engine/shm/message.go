package shm

import (
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/engine"
)

// Each ordered pair of ranks has a channel, which holds one message's shape at a
// time. The sender writes it, and the receiver matches it with its own. A short
// message lies in the channel itself, and its sender need not wait.
//
// A longer one streams through the sender's ring, which serves one message at a
// time. A sender with several to send gives the ring only to one that has been
// matched: that receiver is in its call and will drain the ring, so no cycle of
// waits can form.

type channel struct {
	// The sender writes these.
	sent   atomic.Uint64 // messages
	filled atomic.Uint64 // bytes put in the ring for this receiver
	shape  control.Message
	data   [3*linePair - 16 - control.MessageSize]byte

	// The receiver writes these.
	matched atomic.Uint64
	drained atomic.Uint64
	taken   atomic.Bool // by either, for TakeUnreceived
	_       [linePair - 20]byte
}

type messages struct {
	channels  []channel
	ringOwner *engine.Transfer
	usedRing  bool // in this call
}

// ringChunks is how many chunks fit in a ring. The sender fills one while the
// receiver drains another.
const ringChunks = 8

// Advance implements engine.Transport.
func (m *Transport) Advance(t *engine.Transfer, alone bool) (moved bool, err error) {
	if t.Send {
		moved = m.send(t, alone)
	} else {
		moved, err = m.receive(t)
	}
	if moved {
		m.sleeper.wakePeers()
	}
	return moved, err
}

func (m *Transport) channel(from, to int) *channel { return &m.messages.channels[from*m.size+to] }

func (m *Transport) send(t *engine.Transfer, alone bool) (moved bool) {
	c, state := m.channel(m.rank, t.Peer), &m.messages
	matched := c.matched.Load() == c.sent.Load()
	if !t.Opened {
		if !matched {
			return false // the previous message is still there
		}
		c.shape = t.Shape
		t.Done = len(t.Data) <= len(c.data)
		if t.Done {
			copy(c.data[:], t.Data)
		}
		c.sent.Add(1)
		t.Opened = true
		return true
	}
	if state.ringOwner == nil && (alone || matched) {
		state.ringOwner, state.usedRing = t, true
		m.useBulk()
	}
	if state.ringOwner != t {
		return false
	}
	inFlight := int(c.filled.Load() - c.drained.Load())
	if t.Moved == len(t.Data) {
		t.Done = inFlight == 0
		if t.Done {
			state.ringOwner = nil
		}
		return t.Done
	}
	place, part := m.nextChunk(m.rank, t)
	if inFlight+len(part) > m.tuning.Ring {
		return false
	}
	t.Moved += copy(place, part)
	c.filled.Add(uint64(len(part)))
	return true
}

func (m *Transport) receive(t *engine.Transfer) (moved bool, err error) {
	c := m.channel(t.Peer, m.rank)
	if !t.Opened {
		if c.sent.Load() == c.matched.Load() {
			return false, nil
		}
		if !c.shape.Fits(t.Shape) {
			return false, m.monitor.MessageMismatch(t.Peer, m.rank, c.shape, t.Shape)
		}
		t.Done = len(t.Data) <= len(c.data)
		if t.Done {
			copy(t.Data, c.data[:])
		}
		c.matched.Add(1)
		t.Opened = true
		return true, nil
	}
	if c.filled.Load() == c.drained.Load() {
		return false, nil
	}
	place, part := m.nextChunk(t.Peer, t)
	t.Moved += copy(part, place)
	t.Done = t.Moved == len(t.Data)
	c.drained.Add(uint64(len(part)))
	return true, nil
}

// TakeUnreceived implements engine.Transport. A short message can also be sent after its receiver
// has looked. Each rank leaves before it looks, so then the sender sees that the receiver has left.
func (m *Transport) TakeUnreceived() (all []engine.Unreceived) {
	take := func(from, to int) {
		c := m.channel(from, to)
		if c.sent.Load() == c.matched.Load() || to != m.rank && !m.hasLeft(to) {
			return
		}
		// The receiver may have matched it just before it left.
		if c.sent.Load() != c.matched.Load() && !c.taken.Swap(true) {
			all = append(all, engine.Unreceived{From: from, To: to, Shape: c.shape})
		}
	}
	for peer := range m.size {
		take(peer, m.rank)
		take(m.rank, peer)
	}
	return all
}

func (m *Transport) hasLeft(rank int) bool {
	if m.monitor.Members != nil {
		rank = m.monitor.Members[rank]
	}
	presence := m.monitor.Table().Status(rank).Presence
	return presence == control.Left || presence == control.Gone
}

// nextChunk returns the next chunk of t, and its place in the sender's ring.
func (m *Transport) nextChunk(sender int, t *engine.Transfer) (place, part []byte) {
	part = t.Data[t.Moved:min(t.Moved+m.tuning.Ring/ringChunks, len(t.Data))]
	ring := m.layout.rings.part(sender, m.size).in(m.mem)
	return ring[t.Moved%m.tuning.Ring:][:len(part)], part
}
