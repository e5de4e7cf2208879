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

// A Route is the shape of one round. All members give the same. A rank's own block does
// not travel.
type Route struct {
	From, To int // a rank, or Everyone; not both a rank
	// PerReceiver means that the outbox has a block for each rank, at rank×Block.
	// Otherwise it has one block, for every receiver.
	PerReceiver bool
	Block       int
}

// OutboxSize returns the size of a sender's outbox in a group of the given size.
func (r *Route) OutboxSize(ranks int) int {
	if r.PerReceiver {
		return ranks * r.Block
	}
	return r.Block
}

// Limits say how a transport wants calls cut up, and for which sizes its own algorithms are meant.
type Limits struct {
	Broadcast   int // the largest block from one rank to all
	SameForAll  int // the largest block from each rank
	PerReceiver int // the largest block from each rank to each; at most SameForAll
	// OneRound is the largest reduction that goes in one round, where every receiver
	// folds all of it. It is at most SameForAll.
	OneRound int

	// The rest may be zero, which for a threshold named From means never.

	// OneRoundToRoot raises OneRound for a reduction with one receiver.
	OneRoundToRoot int
	// ScatterSharedFrom raises SharedFrom for a scatter.
	ScatterSharedFrom int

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

// ResultMode returns how to write a result of the given size.
func (l *Limits) ResultMode(size int) memcopy.Mode {
	if reaches(size, l.StreamFrom) {
		return memcopy.Streaming
	}
	return memcopy.Builtin
}

// A Transport moves the bytes of one group. It waits through the group's
// control.Monitor, and its errors come from there.
type Transport interface {
	// Advance moves t on as far as it can without waiting, and reports whether it
	// moved. alone says that this rank has no other message to send.
	Advance(t *Transfer, alone bool) (bool, error)
	// Await waits until moved, which calls Advance, returns true.
	Await(moved func() bool, peers []int) error
	// TakeUnreceived is that of the Engine.
	TakeUnreceived() []Unreceived

	// EndCall ends a call, and lets go of what only a call needs.
	EndCall()
	// Close releases the transport. It waits for no other rank.
	Close() error
}

// A Transport has one of three kinds: it is a Rounds, a Network or a Hierarchy.

// Rounds is a Transport on which all members can read what each has written.
type Rounds interface {
	Transport
	Limits() Limits
	// Outbox starts a round and returns the outbox. The blocks of the previous round
	// stay readable until Deliver, but in a group of two the outbox may be the very
	// block that has just arrived.
	Outbox(r *Route) []byte
	// Deliver completes the round. Row i of the result is the block from rank i. It
	// compares the members' headers, before any data is used.
	Deliver(r *Route) (*elem.Rows, error)
}

// The interfaces below are algorithms that a Rounds may offer. select.go says when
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
