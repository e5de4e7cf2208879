package tagged

import (
	"bytes"
	"encoding/binary"
)

// Messages match as in MPI. An arriving message takes the oldest receive with its source and tag,
// and a new receive takes the oldest such message that has arrived.

// An arrival is an eager or announced message that found no receive.
type arrival struct {
	header
	payload []byte
	number  uint64 // among the endpoint's arrivals
}

// post matches a new receive, or leaves it for a later message.
func (e *Endpoint) post(m *message) {
	var from *peer
	var index int
	if m.peer == AnySource {
		from, index = e.oldestArrival(m.tag)
	} else {
		from = e.peer(int(m.peer))
		index = from.findArrival(m.tag)
	}
	if index >= 0 {
		a := from.unexpected.remove(index)
		from.match(m, &a.header, a.payload)
		return
	}
	e.posted++
	m.number = e.posted
	if m.peer == AnySource {
		e.wildcards.push(m)
	} else {
		e.activate(from.member).posted.push(m)
	}
}

// findArrival returns the index of the oldest unexpected message with a tag, or -1.
func (p *peer) findArrival(tag int32) int {
	for i, a := range p.unexpected.all() {
		if a.tag == tag {
			return i
		}
	}
	return -1
}

func (e *Endpoint) oldestArrival(tag int32) (from *peer, index int) {
	index = -1
	for _, p := range e.peers {
		if p == nil {
			continue
		}
		i := p.findArrival(tag)
		if i >= 0 && (from == nil || p.unexpected.all()[i].number < from.unexpected.all()[index].number) {
			from, index = p, i
		}
	}
	return from, index
}

// findReceive returns the index of the oldest receive with a tag, or -1.
func findReceive(q *queue[message], tag int32) int {
	for i, m := range q.all() {
		if m.tag == tag {
			return i
		}
	}
	return -1
}

// takeReceive returns the receive that a message from the peer matches, or nil.
func (p *peer) takeReceive(tag int32) *message {
	wildcards := &p.endpoint.wildcards
	named, wild := findReceive(&p.posted, tag), findReceive(wildcards, tag)
	switch {
	case wild >= 0 && (named < 0 || wildcards.all()[wild].number < p.posted.all()[named].number):
		return wildcards.remove(wild)
	case named >= 0:
		return p.posted.remove(named)
	}
	return nil
}

// receive takes in packets for as long as a message needs one, and reports whether any came.
func (p *peer) receive() bool {
	n := 0
	for n < ringSlots && (p.expects() || !p.endpoint.wildcards.empty()) && p.receiveOne() {
		n++
	}
	return n > 0
}

func (p *peer) receiveOne() bool {
	e := p.endpoint
	if e.err != nil {
		return false
	}
	h, payload := p.link.next()
	if h == nil {
		return false
	}
	p.heard++
	p.refunded = h.freed
	switch h.kind {
	case eager, announce:
		if m := p.takeReceive(h.tag); m != nil {
			p.match(m, h, payload)
			break
		}
		e.arrived++
		p.unexpected.push(&arrival{*h, bytes.Clone(payload), e.arrived})
	case clearing:
		p.streaming.push(p.announced[h.id])
		delete(p.announced, h.id)
	case taken:
		p.announced[h.id].finish(nil)
		delete(p.announced, h.id)
	case piece:
		m := p.receiving.first()
		m.moved += copy(m.data[m.moved:], payload)
		if m.moved == len(m.data) {
			p.stopClock(m)
			p.receiving.remove(0).finish(nil)
		}
	}
	p.link.pop()
	return true
}

// match gives the peer's message to a receive, which is in no queue.
func (p *peer) match(m *message, h *header, payload []byte) {
	e := p.endpoint
	m.peer, m.matched = int32(p.member), true
	if !h.shape.SameType(m.shape) || h.shape.Count > m.shape.Count {
		e.fail(e.cfg.Monitor.TaggedMismatch(m.describe(), h.shape, m.shape))
		m.finish(e.err)
		return
	}
	m.shape = h.shape
	if h.kind == eager {
		copy(m.data, payload)
		p.freed += eagerCost(len(payload))
		m.finish(nil)
		return
	}
	e.activate(p.member)
	m.id, m.data = h.id, m.data[:h.shape.Size()]
	if len(m.data) == 0 {
		m.reply = taken
		p.replying.push(m)
		return
	}
	if p.inMemory {
		m.address = uintptr(binary.NativeEndian.Uint64(payload))
	}
	p.reading.push(m)
}
