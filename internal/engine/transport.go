package engine

import (
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/mem/memcopy"
)

// Everyone stands for all members, where a root could stand.
const Everyone = -1

// Includes reports whether who, a rank or Everyone, includes rank.
func Includes(who, rank int) bool { return who == Everyone || who == rank }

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

// Limits say how a transport wants calls cut up, and for which sizes its own algorithms are meant.
type Limits struct {
	Broadcast int // the largest block from one rank to all
	Common    int // the largest block from each rank
	Personal  int // the largest block from each rank to each; at most Common
	// Direct is the largest reduction that goes in one round, where every receiver
	// folds all of it. It is at most Common.
	Direct int

	// The rest may be zero, which for a threshold named From means never.

	// BroadcastChunk is the smallest chunk into which a broadcast is cut so that the
	// root's copying overlaps with the receivers'.
	BroadcastChunk int
	StreamFrom     int // the smallest result that would not stay in the cache

	Small       int // the largest source for SmallCollectives
	SmallReduce int // the same for an all-reduce

	SharedFrom        int // the smallest source for Access.Shared
	SingleCopyFrom    int // the smallest block for Access.SingleCopy
	SingleCopyReaders int // the largest group in which all may read the same block that way

	PairFrom, ChainFrom int // the smallest all-reduce for each of the Pipelines
	ScatterChainFrom    int // the smallest source of a reduce-scatter for the chain
}

// ResultWay returns how to write a result of the given size.
func (l *Limits) ResultWay(size int) memcopy.Way {
	if reaches(size, l.StreamFrom) {
		return memcopy.Streaming
	}
	return memcopy.Builtin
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

// The interfaces below are algorithms that a Transport may offer. select.go says when
// each runs. A method that returns handled may decline, and then does so on all ranks.

// SmallCollectives take one round, and less bookkeeping than Outbox and Deliver. Each rank
// receives all of every src if block is zero, and otherwise its own block of that size.
type SmallCollectives interface {
	Barrier() error
	SmallBroadcast(buf []byte, root int) error
	// SmallMove lays what this rank receives in dst, in rank order.
	SmallMove(dst, src []byte, block int) error
	// SmallReduce folds what this rank receives into dst.
	SmallReduce(dst, src []byte, block int, r elem.Reduction) error
}

// Access says by which means a call may read its peers' buffers.
type Access struct {
	Shared     bool // through a mapping, if they lie in shared memory
	SingleCopy bool // through the kernel
}

func (a Access) allowed() bool { return a.Shared || a.SingleCopy }

// A ZeroCopier uses the peers' buffers where they lie, without staging. It declines if
// it cannot reach them, or has measured staging to be faster.
type ZeroCopier interface {
	// ZeroCopyMove delivers a route of any size, with src as the outbox, into dst's blocks.
	ZeroCopyMove(r Route, dst Blocks, src []byte, a Access) (handled bool, err error)
	ZeroCopyReduceScatter(dst, src []byte, r elem.Reduction, a Access) (handled bool, err error)
	// ZeroCopyReduce writes to the peers' buffers, so they must lie in shared memory.
	ZeroCopyReduce(buf []byte, r elem.Reduction, root int) (handled bool, err error)
}

// Pipelines reduce a large buffer chunk by chunk, in memory that the ranks share.
type Pipelines interface {
	// PairAllReduce is for a group of two.
	PairAllReduce(buf *Pieces, r elem.Reduction) error
	// ChainReduce all-reduces buf or, unless shard is nil, reduce-scatters it into shard.
	ChainReduce(shard []byte, buf *Pieces, r elem.Reduction) error
}

// A Reducer reduces on two levels: within each node, and then between the nodes.
type Reducer interface {
	// Reduce folds all ranks' buf into that of root, or of Everyone.
	Reduce(buf []byte, r elem.Reduction, root int) (handled bool, err error)
	// ReduceScatter folds block i of all ranks' src into rank i's dst.
	ReduceScatter(dst, src []byte, r elem.Reduction) (handled bool, err error)
}
