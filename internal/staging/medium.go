// Package staging makes a backend's Comm into a collective.Medium, by copying
// through buffers of its own.
package staging

import (
	"time"
	"unsafe"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/collective"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
)

// A call opens with an all-gather of envelopes, whose size does not depend on the
// call. A small outbox travels in the envelope, and costs no second operation.
type envelope struct {
	header control.Header
	data   [128 - control.HeaderSize]byte
}

const envelopeSize = int(unsafe.Sizeof(envelope{}))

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

// A Medium is one rank's end of a group on a backend.
type Medium struct {
	rank, size int
	comm       backend.Comm
	monitor    *control.Monitor

	mine    []envelope // one
	all     []envelope
	opened  bool // the current call's headers have been compared
	out, in *buffer
	sending backend.Blocks
	getting backend.Blocks
	rows    elem.Rows

	lanes      []lane
	streaming  int // messages that are past their first piece
	unfinished int // operations; the library may touch their memory at any time
}

// New returns the medium over comm, which it then owns.
func New(comm backend.Comm, monitor *control.Monitor) *Medium {
	size := len(monitor.Config().Ranks)
	return &Medium{
		rank: monitor.Config().Member, size: size, comm: comm, monitor: monitor,
		mine: make([]envelope, 1), all: make([]envelope, size),
		sending: backend.Blocks{Offsets: make([]int, size), Sizes: make([]int, size)},
		getting: backend.Blocks{Offsets: make([]int, size), Sizes: make([]int, size)},
	}
}

// Limits implements collective.Medium.
func (m *Medium) Limits() collective.Limits { return Limits(m.size) }

// Limits returns the limits of a group of the given size.
func Limits(ranks int) collective.Limits {
	each := func(total int) int {
		return max(min(total/ranks, chunk)&^(collective.BlockAlign-1), collective.BlockAlign)
	}
	return collective.Limits{Broadcast: chunk, Common: each(boxLimit), Personal: each(boxLimit), Direct: each(32 << 10)}
}

// enveloped reports whether the round's outbox travels with the header.
func (m *Medium) enveloped(r *collective.Route) bool {
	return !m.opened && r.OutboxSize(m.size) <= len(envelope{}.data)
}

// Stage implements collective.Medium.
func (m *Medium) Stage(r *collective.Route) []byte {
	if m.enveloped(r) {
		return m.mine[0].data[:r.OutboxSize(m.size)]
	}
	return reserve(&m.out, r.OutboxSize(m.size))
}

// Deliver implements collective.Medium.
func (m *Medium) Deliver(r *collective.Route) (*elem.Rows, error) {
	enveloped := m.enveloped(r)
	if !m.opened {
		if err := m.open(); err != nil {
			return nil, err
		}
	}
	if enveloped {
		first := control.HeaderSize
		if r.Personal {
			first += m.rank * r.Block
		}
		m.rows = elem.Rows{Data: bytesOf(m.all)[first:], Stride: envelopeSize}
		return &m.rows, nil
	}
	op, err := m.start(r)
	return &m.rows, m.complete(op, err, moving)
}

func (m *Medium) open() error {
	m.mine[0].header = m.monitor.Header
	op, err := m.comm.AllGather(bytesOf(m.all), bytesOf(m.mine))
	if err := m.complete(op, err, arriving); err != nil {
		return err
	}
	for i := range m.all {
		if m.all[i].header != m.monitor.Header {
			return m.mismatch()
		}
	}
	m.opened = true
	return nil
}

func (m *Medium) mismatch() error {
	headers := make([]control.Header, m.size)
	for i := range headers {
		headers[i] = m.all[i].header
	}
	return m.monitor.Mismatch(headers)
}

// start starts the operation that carries a round, and points m.rows at its result.
func (m *Medium) start(r *collective.Route) (backend.Operation, error) {
	out := reserve(&m.out, r.OutboxSize(m.size))
	if r.From != collective.Everyone && !r.Personal {
		m.rows = elem.Rows{Data: out}
		return m.comm.Broadcast(out, r.From)
	}
	in := reserve(&m.in, m.size*r.Block)
	m.rows = elem.Rows{Data: in, Stride: r.Block}
	if r.To == collective.Everyone && !r.Personal && r.Sent == nil {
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

// used returns the bytes that a round carries from one rank to another.
func used(r *collective.Route, from, to int, sizes []int, peer int) int {
	switch {
	case from == to, r.From != collective.Everyone && r.From != from, r.To != collective.Everyone && r.To != to:
		return 0
	case sizes != nil:
		return sizes[peer]
	}
	return r.Block
}

// complete waits for an operation, unless starting it gave an error.
func (m *Medium) complete(op backend.Operation, failure error, bed control.Poll) error {
	m.unfinished++
	if failure == nil {
		err := m.monitor.Await(func() (done bool) {
			done, failure = op.Poll()
			return done || failure != nil
		}, bed, nil)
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

// Rest implements collective.Medium.
func (m *Medium) Rest() {
	m.opened, m.rows, m.sending.Data, m.getting.Data = false, elem.Rows{}, nil, nil
	if m.unfinished == 0 {
		release(&m.out)
		release(&m.in)
	}
}

// Close implements collective.Medium. After a failure the communicator is left
// to the library's own shutdown.
func (m *Medium) Close() error {
	if m.unfinished > 0 {
		return nil
	}
	return m.comm.Close()
}

// bytesOf returns the memory of envelopes, which hold no pointers.
func bytesOf(e []envelope) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(e))), len(e)*envelopeSize)
}
