package shm

import (
	"cmp"
	"math/bits"
	"time"

	"github.com/lockstep/lockstep/internal/engine"
)

// Tuning holds the sizes and thresholds of a group. All members must use the
// same. Sizes are multiples of engine.BlockAlign.
type Tuning struct {
	Spins          int           // polls before a waiter yields its CPU
	SharedCPUSpins int           // the same on a shared CPU that no awaited rank needs; zero to yield at once
	YieldFor       time.Duration // how long it then yields, before it sleeps
	Children       int           // children of a rank in the tree of flags; zero for no tree
	FirstTouch     bool          // a rank claims the pages of its bulk buffers before it uses them

	Small int // the size of a small buffer
	Bulk  int // the size of a bulk buffer
	Ring  int // what the sender of a message may have in flight
	// PerReceiver enlarges a bulk buffer until it has a block of this size for each rank.
	PerReceiver int

	// See engine.Limits for these.
	OneRound, BroadcastChunk, StreamFrom          int
	SharedFrom, SingleCopyFrom, SingleCopyReaders int
	OneRoundToRoot, ScatterSharedFrom             int
	ScatterChainFrom                              int
	LargeFrom                                     int // PairFrom and ChainFrom

	Chunk      int // what the pair algorithm or the chain folds at a time
	ChainDepth int // chunks in flight; zero for no chain
	Tile       int // how much of each shared buffer a zero-copy reduction folds at a time

	AlwaysSingleCopy         bool // without autotuning
	MinInterval, MaxInterval int  // calls between two sets of trials
}

const (
	largeAbove = 16 // the most ranks that are not a large group
	treeAbove  = 32 // the most ranks that all poll one another

	// Bulk memory grows with the square of the ranks while each has personalBlock for every
	// other. It stops at maxBulk, with which two bulk buffers and a ring fit in 2 MiB.
	personalBlock = 4 << 10
	maxBulk       = 768 << 10
)

// Tune returns the tuning of a group. oversubscribed says that its node has more ranks
// than CPUs for them.
func Tune(ranks int, oversubscribed bool, machine Machine) Tuning {
	core := int(cmp.Or(machine.CoreCache, 512)) << 10
	last := int(cmp.Or(machine.LastCache, 32<<10)) << 10
	sharers := ranks // of the last cache
	if !oversubscribed && machine.LastCacheCPUs > 0 {
		sharers = min(ranks, int(machine.LastCacheCPUs))
	}
	t := Tuning{
		// A sleep and its wake-up cost tens of microseconds, which is little beside YieldFor.
		Spins: 1000, YieldFor: 4 * time.Millisecond, FirstTouch: machine.MemoryNodes > 1,
		Small: 4 << 10, Bulk: fit(core/4, 64<<10, 128<<10), Ring: 256 << 10,
		OneRound:       blockOf(32<<10, ranks),
		BroadcastChunk: 16 << 10, StreamFrom: max(last/sharers, core),
		Chunk:      fit(core/8, 32<<10, 64<<10),
		SharedFrom: 16 << 10, Tile: fit(core/4/ranks, 2<<10, 64<<10),
		SingleCopyFrom: 16 << 10, SingleCopyReaders: 4, MinInterval: 32, MaxInterval: 1024,
	}
	switch {
	case ranks == 2: // bulk buffers and chunks stay in a core's own cache
		t.Bulk, t.LargeFrom = t.Chunk, 32<<10
	case oversubscribed: // each round costs every rank a context switch, so have few
		t.Bulk, t.BroadcastChunk, t.SharedFrom = fit(last/8/ranks, 128<<10, 512<<10), 128<<10, 64<<10
		t.LargeFrom, t.ScatterChainFrom = 512<<10, 512<<10
		t.Chunk, t.ChainDepth = fit(core/4, 64<<10, 128<<10), max(ranks, 8)
	case ranks > treeAbove:
		t.Children = 8
	}
	if oversubscribed {
		t.Spins, t.SharedCPUSpins = 0, 2000
	}
	if ranks > largeAbove {
		t.tuneLarge(ranks, oversubscribed)
	}
	if machine.NoSingleCopy {
		t.SingleCopyFrom = 0
	}
	return t
}

// tuneLarge adjusts the tuning of a large group. A round costs more with every rank, so an
// algorithm with more rounds takes over only where the data costs as much as they do.
func (t *Tuning) tuneLarge(ranks int, oversubscribed bool) {
	t.PerReceiver = min(personalBlock, blockOf(maxBulk, ranks))
	// Looking for shared buffers takes a round, and a scatter's ranks copy only a block each.
	t.ScatterSharedFrom = 2 * t.bulk(ranks)
	if !oversubscribed {
		return
	}
	// A chunk passes through the ranks one after another, and at each step all that wait get
	// a turn on the CPUs. So a chain's context switches grow with the square of the ranks.
	t.ChainDepth = 0
	t.OneRound, t.OneRoundToRoot = blockOf(128<<10, ranks), 32<<10
}

// blockOf returns the largest aligned block of which size holds one for each rank, or else the smallest.
func blockOf(size, ranks int) int {
	return max(size/ranks&^(engine.BlockAlign-1), engine.BlockAlign)
}

// fit returns the greatest power of two up to size, within bounds that are such powers.
func fit(size, least, most int) int { return 1 << (bits.Len(uint(min(max(size, least), most))) - 1) }

// BelowNetwork returns the tuning of one node's part of a group that has several. It makes
// no all-reduce of its own, and its rounds carry outboxes of up to outbox bytes.
func (t Tuning) BelowNetwork(outbox int) Tuning {
	t.Bulk = outbox
	t.Chunk, t.ChainDepth, t.SharedCPUSpins = 0, 0, 0
	if t.Spins == 0 { // the others mostly wait for one rank, which needs their CPU
		t.YieldFor = 100 * time.Microsecond
	}
	return t
}

// bulk returns the size of a bulk buffer, which has room for a block for every rank.
func (t Tuning) bulk(ranks int) int { return max(t.Bulk, ranks*max(t.PerReceiver, engine.BlockAlign)) }

// Limits returns the limits of a group of the given size.
func (t Tuning) Limits(ranks int) engine.Limits {
	// What all ranks read should stay in the cache, so it does not grow with the personal blocks.
	personal := blockOf(t.bulk(ranks), ranks)
	common := max(t.Bulk, personal, ranks*engine.BlockAlign)
	l := engine.Limits{
		Broadcast: common, SameForAll: common, PerReceiver: personal, OneRound: min(t.OneRound, common),
		OneRoundToRoot: t.OneRoundToRoot, ScatterSharedFrom: t.ScatterSharedFrom,
		BroadcastChunk: t.BroadcastChunk, StreamFrom: t.StreamFrom,
		Small: t.Small, SmallReduce: max(inlineSize, min(t.Small, t.OneRound)), PairFrom: t.LargeFrom,
		SharedFrom: t.SharedFrom, SingleCopyFrom: t.SingleCopyFrom, SingleCopyReaders: t.SingleCopyReaders,
	}
	if t.ChainDepth > 0 {
		l.ChainFrom, l.ScatterChainFrom = t.LargeFrom, t.ScatterChainFrom
	}
	return l
}
