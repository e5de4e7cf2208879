package engine

import (
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/mem/memcopy"
)

// Everyone stands for all members, where a root could stand.
const Everyone = -1

// BlockAlign divides every limit on a block, so that chunks end on element and
// cache line boundaries.
const BlockAlign = 64

// A Route is the shape of one round. All members give the same, apart from Sent
// and Received. A rank's own block does not travel.
type Route struct {
	From, To int // a rank, or Everyone; not both a rank
	// Personal means that the outbox has a block for each rank, at rank×Block.
	// Otherwise it has one block, for every receiver.
	Personal bool
	Block    int
	// Sent and Received, unless nil, say for each peer how much of its block is in
	// use. A transport may leave out the rest.
	Sent, Received []int
}

// OutboxSize returns the size of a sender's outbox in a group of the given size.
func (r *Route) OutboxSize(ranks int) int {
	if r.Personal {
		return ranks * r.Block
	}
	return r.Block
}

// Limits say how a transport wants calls cut up.
type Limits struct {
	Broadcast int // the largest block from one rank to all
	Common    int // the largest block from each rank
	Personal  int // the largest block from each rank to each; at most Common
	// Direct is the largest reduction that goes in one round, where every receiver
	// folds all of it. It is at most Common.
	Direct int

	// The rest may be zero.

	// Piece is the smallest block into which a broadcast is cut so that the root's
	// copying overlaps with the receivers'.
	Piece int
	// StreamFrom is the smallest result that would not stay in the cache.
	StreamFrom int
	Copy       memcopy.Way // for all else
}

// ResultWay returns how to write a result of the given size.
func (l *Limits) ResultWay(size int) memcopy.Way {
	if l.StreamFrom > 0 && size >= l.StreamFrom {
		return memcopy.Streaming
	}
	return l.Copy
}

// A Transport moves the bytes of one group. It waits through the group's
// control.Monitor, and its errors come from there.
type Transport interface {
	Limits() Limits

	// Outbox starts a round and returns the outbox. The blocks of the previous round
	// stay readable until Deliver, but in a group of two the outbox may be the very
	// block that has just arrived.
	Outbox(r *Route) []byte
	// Deliver completes the round. Row i of the result is the block from rank i. In
	// a call's first round it also compares the members' headers, before any data
	// is used.
	Deliver(r *Route) (*elem.Rows, error)

	// Advance moves t on as far as it can without waiting, and reports whether it
	// moved. alone says that this rank has no other message to send.
	Advance(t *Transfer, alone bool) (bool, error)
	// Await waits until moved, which calls Advance, returns true.
	Await(moved func() bool, peers []int) error

	// Rest ends a call, and lets go of what only a call needs.
	Rest()
	// Close releases the transport. It waits for no other rank.
	Close() error
}

// Shortcuts are a Transport's own ways to make the Engine's calls, with the same results.
// A method that returns a bool may decline. All members decide alike.
type Shortcuts interface {
	Barrier() error
	Broadcast(buf []byte, root int) (handled bool, err error)
	Gather(dst Blocks, src []byte, longest, root int) (handled bool, err error)
	Scatter(dst, src []byte, root int) (handled bool, err error)
	AllToAll(dst, src []byte, block int) (handled bool, err error)
	ReduceMany(buf *Pieces, r elem.Reduction) (handled bool, err error)
}

// A Reducer is a Transport with reductions of its own. One whose ranks are not all equally
// far apart folds in an order to suit. Either method may decline. All members decide alike.
type Reducer interface {
	// Reduce folds all ranks' buf into that of root, or of Everyone.
	Reduce(buf []byte, r elem.Reduction, root int) (handled bool, err error)
	// ReduceScatter folds block i of all ranks' src into rank i's dst.
	ReduceScatter(dst, src []byte, r elem.Reduction) (handled bool, err error)
}
