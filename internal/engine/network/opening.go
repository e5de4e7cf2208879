package network

import (
	"unsafe"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
)

// A call opens with an envelope from each rank to each, which holds its header. The
// room for an envelope does not depend on the call, so ranks that disagree cannot
// overrun it. An outbox that fits travels inside, and costs no second operation.
//
// A large group all-gathers small envelopes. A small one sends them as messages, which
// is quicker, and lets an envelope be as long as what it holds.

const (
	// smallGroup is the most ranks that send each other messages.
	smallGroup = 8
	// A gathered envelope has this size.
	gatheredSize = 128
	// A rank sends at most this many bytes of data in all of its envelopes. More would
	// need polling while it moves, and a rank naps while it waits for envelopes.
	directLimit = 64 << 10
	// wholeOutboxLimit is the largest outbox that is sent whole to ranks that each need
	// only a block of it.
	wholeOutboxLimit = 2 << 10
)

// An envelopeShape says where an envelope's data begins, and how much it can hold.
type envelopeShape struct{ start, room int }

func shapeOfEnvelopes(ranks int, direct bool) envelopeShape {
	if !direct {
		return envelopeShape{control.HeaderSize, gatheredSize - control.HeaderSize}
	}
	return envelopeShape{engine.BlockAlign, directLimit / max(ranks-1, 1) &^ (engine.BlockAlign - 1)}
}

func (s envelopeShape) size() int { return s.start + s.room }

// EnvelopeRooms returns the sizes up to which an outbox may travel with the header.
func EnvelopeRooms(ranks int) []int {
	return []int{shapeOfEnvelopes(ranks, false).room, shapeOfEnvelopes(ranks, true).room, wholeOutboxLimit / ranks}
}

// enveloped reports whether the round's outbox travels with the header. An empty one
// always does: a library's operation on no bytes waits for no rank, and a barrier must.
func (m *Transport) enveloped(r *engine.Route) bool {
	size := r.OutboxSize(m.size)
	return size == 0 || !m.opened && size <= m.envelope.room && (!r.Personal || size <= wholeOutboxLimit)
}

// headerIn returns the header of an envelope. Envelopes are aligned, and a header
// holds no pointers.
func headerIn(envelope []byte) *control.Header {
	return (*control.Header)(unsafe.Pointer(&envelope[:control.HeaderSize][0]))
}

// open exchanges envelopes and compares the headers. If r is not nil its outbox is in
// the envelope, and m.rows is then the round's result.
func (m *Transport) open(r *engine.Route) error {
	size := m.envelope.size()
	mine, all := m.sealed.Reserve(size), m.in.Reserve(m.size*size)
	*headerIn(mine) = m.monitor.Header
	var op backend.Operation
	var err error
	if m.exchanger == nil {
		op, err = m.comm.AllGather(all, mine)
	} else {
		op, err = m.exchanger.Exchange(m.envelopes(r, all, mine), backend.Rounds)
	}
	if err := m.complete(op, err, m.arriving); err != nil {
		return err
	}

	*headerIn(all[m.rank*size:]) = m.monitor.Header
	for peer := range m.size {
		if *headerIn(all[peer*size:]) != m.monitor.Header {
			headers := make([]control.Header, m.size)
			for i := range headers {
				headers[i] = *headerIn(all[i*size:])
			}
			return m.monitor.Mismatch(headers)
		}
	}
	m.opened = true
	first := m.envelope.start
	if r != nil && r.Personal {
		first += m.rank * r.Block
	}
	m.rows = elem.Rows{Data: all[first:], Stride: size}
	return nil
}

// envelopes lists the sends of mine first, to be under way sooner, and then the receives into all.
func (m *Transport) envelopes(r *engine.Route, all, mine []byte) []backend.Message {
	list := m.messages[:0]
	for i := 1; i < m.size; i++ {
		peer, length := (m.rank+i)%m.size, control.HeaderSize
		if r != nil && carries(r, m.rank, peer) && r.Block > 0 {
			length = m.envelope.start + r.OutboxSize(m.size)
		}
		list = append(list, backend.Message{Peer: peer, Send: true, Data: mine[:length]})
	}
	for i := 1; i < m.size; i++ {
		peer := (m.rank - i + m.size) % m.size
		list = append(list, backend.Message{Peer: peer, Data: all[peer*len(mine):][:len(mine)]})
	}
	return list
}
