package shm

import (
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/engine"
)

// Each ordered pair of ranks has a channel, which holds one message's shape at a
// time. The sender posts it, and the receiver checks and accepts it. A short
// message lies in the channel itself, and its sender need not wait.
//
// A longer one streams through the sender's ring, which serves one message at a
// time. A sender with several to send lends the ring only to one that has been
// accepted: that receiver is in its call and will drain the ring, so no cycle of
// waits can form.

type channel struct {
	// The sender writes these.
	posted atomic.Uint64 // messages
	filled atomic.Uint64 // bytes put in the ring for this receiver
	shape  control.Message
	data   [3*line - 16 - control.MessageSize]byte

	// The receiver writes these.
	accepted atomic.Uint64
	drained  atomic.Uint64
	_        [line - 16]byte
}

type messages struct {
	channels  []channel
	ringOwner *engine.Transfer
	usedRing  bool // in this call
}

// ringPieces is how many pieces fit in a ring. The sender fills one while the
// receiver drains another.
const ringPieces = 8

// Advance implements engine.Transport.
func (m *Transport) Advance(t *engine.Transfer, alone bool) (moved bool, err error) {
	if t.Send {
		moved = m.send(t, alone)
	} else {
		moved, err = m.receive(t)
	}
	if moved {
		m.bell.ring()
	}
	return moved, err
}

func (m *Transport) send(t *engine.Transfer, alone bool) (moved bool) {
	c, state := &m.messages.channels[m.rank*m.size+t.Peer], &m.messages
	accepted := c.accepted.Load() == c.posted.Load()
	if !t.Opened {
		if !accepted {
			return false // the previous message is still there
		}
		c.shape = t.Shape
		t.Done = len(t.Data) <= len(c.data)
		if t.Done {
			copy(c.data[:], t.Data)
		}
		c.posted.Add(1)
		t.Opened = true
		return true
	}
	if state.ringOwner == nil && (alone || accepted) {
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
	place, part := m.piece(m.rank, t)
	if inFlight+len(part) > m.tuning.Ring {
		return false
	}
	t.Moved += copy(place, part)
	c.filled.Add(uint64(len(part)))
	return true
}

func (m *Transport) receive(t *engine.Transfer) (moved bool, err error) {
	c := &m.messages.channels[t.Peer*m.size+m.rank]
	if !t.Opened {
		if c.posted.Load() == c.accepted.Load() {
			return false, nil
		}
		if !c.shape.Fits(t.Shape) {
			return false, m.monitor.MessageMismatch(t.Peer, m.rank, c.shape, t.Shape)
		}
		t.Done = len(t.Data) <= len(c.data)
		if t.Done {
			copy(t.Data, c.data[:])
		}
		c.accepted.Add(1)
		t.Opened = true
		return true, nil
	}
	if c.filled.Load() == c.drained.Load() {
		return false, nil
	}
	place, part := m.piece(t.Peer, t)
	t.Moved += copy(part, place)
	t.Done = t.Moved == len(t.Data)
	c.drained.Add(uint64(len(part)))
	return true, nil
}

// piece returns the next piece of t, and its place in the sender's ring.
func (m *Transport) piece(sender int, t *engine.Transfer) (place, part []byte) {
	part = t.Data[t.Moved:min(t.Moved+m.tuning.Ring/ringPieces, len(t.Data))]
	ring := m.layout.rings.part(sender, m.size).in(m.mem)
	return ring[t.Moved%m.tuning.Ring:][:len(part)], part
}
