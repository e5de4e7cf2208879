package engine

import (
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/mem/scratch"
)

// An Engine runs the collectives of one rank in one group, one at a time. It
// keeps its working values in fields, because whatever passes through the Transport
// interface would otherwise be allocated in every call.
type Engine struct {
	rank, size int
	transport  Transport // nil in a group of one
	limits     Limits

	// Each of these is the transport, or nil if it lacks that interface.
	rounds    Rounds
	network   Network
	small     SmallCollectives
	zeroCopy  ZeroCopier
	pipelines Pipelines
	hierarchy Hierarchy

	route    Route
	rows     elem.Rows
	bounds   []int
	work     scratch.Buffer // between nodes
	exchange exchange
	pieces   Pieces         // for ReduceMany
	packed   scratch.Buffer // for allReducePacked
	single   Pieces         // for onePiece
}

// New returns the engine of a rank. A group of one needs no transport.
func New(rank, size int, t Transport) *Engine {
	e := &Engine{rank: rank, size: size, transport: t, rows: elem.Rows{Count: size, OwnIndex: rank}}
	e.rounds, _ = t.(Rounds)
	if e.rounds != nil {
		e.limits = e.rounds.Limits()
	}
	e.small, _ = t.(SmallCollectives)
	e.zeroCopy, _ = t.(ZeroCopier)
	e.pipelines, _ = t.(Pipelines)
	e.hierarchy, _ = t.(Hierarchy)
	e.network, _ = t.(Network)
	return e
}

// EndCall must follow the last operation of a call.
func (e *Engine) EndCall() {
	if e.transport != nil {
		e.rows.Data, e.rows.Own, e.single.one = nil, nil, nil // do not keep buffers alive
		e.transport.EndCall()
		e.work.Release()
		e.packed.Release()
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
func (e *Engine) is(who int) bool { return Includes(who, e.rank) }

// outbox starts a round in which every rank sends full blocks.
func (e *Engine) outbox(to int, personal bool, block int) []byte {
	e.route = Route{From: Everyone, To: to, PerReceiver: personal, Block: block}
	return e.rounds.Outbox(&e.route)
}

// Clip returns up to n bytes of b from offset on, and none beyond its end.
func Clip(b []byte, offset, n int) []byte {
	return b[min(offset, len(b)):min(offset+n, len(b))]
}
