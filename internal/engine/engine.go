package engine

import "github.com/lockstep/lockstep/internal/elem"

// An Engine runs the collectives of one rank in one group, one at a time. It
// keeps its working values in fields, because whatever passes through the Transport
// interface would otherwise be allocated in every call.
type Engine struct {
	rank, size int
	transport  Transport // nil in a group of one
	shortcuts  Shortcuts // the transport, if it has them
	reducer    Reducer   // the transport, if it is one
	limits     Limits

	route          Route
	rows           elem.Rows
	sent, received []int
	exchange       exchange
	pieces         Pieces
	packed         []byte // for ReduceMany
}

// New returns the engine of a rank. A group of one needs no transport.
func New(rank, size int, m Transport) *Engine {
	e := &Engine{rank: rank, size: size, transport: m, rows: elem.Rows{Count: size, OwnIndex: rank}}
	if m != nil {
		e.limits = m.Limits()
		e.shortcuts, _ = m.(Shortcuts)
		e.reducer, _ = m.(Reducer)
	}
	return e
}

// Rest must follow the last operation of a call.
func (e *Engine) Rest() {
	if e.transport != nil {
		e.rows.Data, e.rows.Own = nil, nil // do not keep buffers alive
		e.transport.Rest()
	}
}

// Close releases the transport.
func (e *Engine) Close() error {
	if e.transport == nil {
		return nil
	}
	return e.transport.Close()
}

// is reports whether this rank is meant by who, a rank or Everyone.
func (e *Engine) is(who int) bool { return who == Everyone || who == e.rank }

// stage starts a round in which all blocks are full.
func (e *Engine) stage(from, to int, personal bool, block int) []byte {
	e.route = Route{From: from, To: to, Personal: personal, Block: block}
	return e.transport.Outbox(&e.route)
}

// window returns up to n bytes of b from offset on, and none beyond its end.
func window(b []byte, offset, n int) []byte {
	return b[min(offset, len(b)):min(offset+n, len(b))]
}
