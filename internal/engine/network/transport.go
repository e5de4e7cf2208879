// Package network makes a backend's Comm into a engine.Transport, by copying
// through buffers of its own.
package network

import (
	"time"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/scratch"
)

const (
	// chunk is the most that one rank sends to another in one operation.
	chunk = 1 << 20
	// boxLimit bounds the outbox and the inbox.
	boxLimit = 4 << 20

	// A library moves data only while it is polled. So a rank naps early only while
	// it waits for its peers to arrive.
	arriving = control.Poll(4 * time.Millisecond)
	moving   = control.Poll(time.Second)
)

// A Transport is one rank's end of a group on a backend.
type Transport struct {
	rank, size int
	comm       backend.Comm
	monitor    control.Subgroup

	arriving, moving control.Sleeper

	envelope  envelopeShape
	exchanger backend.Exchanger // nil if envelopes are all-gathered
	messages  [2 * smallGroup]backend.Message
	opened    bool // the current call's headers have been compared

	sealed  scratch.Buffer // this rank's envelope
	out, in scratch.Buffer
	sending backend.Blocks
	getting backend.Blocks
	rows    elem.Rows

	lanes      []lane
	streaming  int // messages that are past their first piece
	unfinished int // operations; the library may touch their memory at any time
}

// New returns the transport over comm, which it then owns.
func New(comm backend.Comm, subgroup control.Subgroup) *Transport {
	size := subgroup.Size
	m := &Transport{
		rank: subgroup.Rank, size: size, comm: comm, monitor: subgroup,
		arriving: arriving, moving: moving,
		sending: backend.Blocks{Offsets: make([]int, size), Sizes: make([]int, size)},
		getting: backend.Blocks{Offsets: make([]int, size), Sizes: make([]int, size)},
	}
	if n, ok := comm.(backend.Notifier); ok {
		sleeper := control.NewChannelSleeper(n.Changed())
		m.arriving, m.moving = sleeper, sleeper
	}
	if messenger, ok := comm.(backend.Messenger); ok && size <= smallGroup {
		m.exchanger = backend.ExchangerOf(messenger)
	}
	m.envelope = shapeOfEnvelopes(size, m.exchanger != nil)
	return m
}

// Limits implements engine.Transport.
func (m *Transport) Limits() engine.Limits { return Limits(m.size) }

// Limits returns the limits of a group of the given size.
func Limits(ranks int) engine.Limits {
	each := func(total int) int {
		return max(min(total/ranks, chunk)&^(engine.BlockAlign-1), engine.BlockAlign)
	}
	return engine.Limits{Broadcast: chunk, Common: each(boxLimit), Personal: each(boxLimit), Direct: each(32 << 10)}
}

// Outbox implements engine.Transport.
func (m *Transport) Outbox(r *engine.Route) []byte {
	if m.enveloped(r) {
		return m.sealed.Reserve(m.envelope.size())[m.envelope.start:][:r.OutboxSize(m.size)]
	}
	return m.out.Reserve(r.OutboxSize(m.size))
}

// Deliver implements engine.Transport.
func (m *Transport) Deliver(r *engine.Route) (*elem.Rows, error) {
	if m.enveloped(r) {
		return &m.rows, m.open(r)
	}
	if !m.opened {
		if err := m.open(nil); err != nil {
			return nil, err
		}
	}
	op, err := m.start(r)
	return &m.rows, m.complete(op, err, m.moving)
}

// start starts the operation that carries a round, and points m.rows at its result.
func (m *Transport) start(r *engine.Route) (backend.Operation, error) {
	out := m.out.Reserve(r.OutboxSize(m.size))
	if r.From != engine.Everyone && !r.Personal {
		m.rows = elem.Rows{Data: out}
		return m.comm.Broadcast(out, r.From)
	}
	in := m.in.Reserve(m.size * r.Block)
	m.rows = elem.Rows{Data: in, Stride: r.Block}
	// An all-gather also copies a rank's own block, which matters where there are few.
	if r.To == engine.Everyone && !r.Personal && r.Sent == nil && m.size > smallGroup {
		return m.comm.AllGather(in, out)
	}

	m.sending.Data, m.getting.Data = out, in
	for peer := range m.size {
		m.sending.Offsets[peer], m.getting.Offsets[peer] = 0, peer*r.Block
		if r.Personal {
			m.sending.Offsets[peer] = peer * r.Block
		}
		m.sending.Sizes[peer] = used(r, m.rank, peer, r.Sent, peer)
		m.getting.Sizes[peer] = used(r, peer, m.rank, r.Received, peer)
	}
	return m.comm.AllToAll(m.getting, m.sending)
}

// carries reports whether a round takes a block from one rank to another.
func carries(r *engine.Route, from, to int) bool {
	return from != to && (r.From == engine.Everyone || r.From == from) && (r.To == engine.Everyone || r.To == to)
}

// used returns the bytes that a round carries from one rank to another.
func used(r *engine.Route, from, to int, sizes []int, peer int) int {
	switch {
	case !carries(r, from, to):
		return 0
	case sizes != nil:
		return sizes[peer]
	}
	return r.Block
}

// complete waits for an operation, unless starting it gave an error.
func (m *Transport) complete(op backend.Operation, failure error, sleeper control.Sleeper) error {
	m.unfinished++
	if failure == nil {
		err := m.monitor.Await(func() (done bool) {
			done, failure = op.Poll()
			return done || failure != nil
		}, sleeper, nil)
		if err != nil {
			return err
		}
	}
	if failure != nil {
		return m.monitor.Fail(failure)
	}
	m.unfinished--
	return nil
}

// Rest implements engine.Transport.
func (m *Transport) Rest() {
	m.opened, m.rows, m.sending.Data, m.getting.Data = false, elem.Rows{}, nil, nil
	clear(m.messages[:])
	if m.unfinished == 0 {
		m.sealed.Release()
		m.out.Release()
		m.in.Release()
	}
}

// Close implements engine.Transport. After a failure the communicator is left
// to the library's own shutdown.
func (m *Transport) Close() error {
	if m.unfinished > 0 {
		return nil
	}
	return m.comm.Close()
}
