package shm

import (
	"cmp"
	"math/bits"
	"time"

	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/memcopy"
)

// Tuning holds the sizes and thresholds of a group. All members must use the
// same. Sizes are multiples of engine.BlockAlign.
type Tuning struct {
	Spins      int           // polls before a waiter yields its CPU
	Linger     int           // the same on a shared CPU that no awaited rank needs; zero to yield at once
	Patience   time.Duration // how long it then yields, before it sleeps
	Fan        int           // children of a rank in the tree of flags; zero for no tree
	FirstTouch bool          // a rank claims the pages of its slots before it uses them

	Tray   int // the largest outbox that needs no slot
	Slot   int
	Spread int // the largest outbox with a block for each rank; zero for a whole slot
	Ring   int // what a sender may have in flight

	// See engine.Limits for these.
	Direct, Piece, StreamFrom int
	Copy                      memcopy.Way

	// An all-reduce of at least LargeFrom bytes has an algorithm of its own in a
	// pair, and otherwise goes through the chain if that has a depth.
	LargeFrom        int
	ScatterChainFrom int // the same for the source of a reduce-scatter, and the chain
	Chunk            int // what either folds at a time
	ChainDepth       int // chunks in flight

	SharedFrom int // the smallest buffer in a Region that is not staged
	Tile       int // how much of each such buffer a reduction folds at a time

	PullFrom              int  // the smallest block that may be pulled; zero for none
	PullCommonUpTo        int  // the most ranks that may all pull the same block
	AlwaysPull            bool // without a contest
	LeastPause, MostPause int  // calls between contests
}

// treeAbove is the most ranks that all poll one another.
const treeAbove = 32

// Tune returns the tuning of a group. crowded says that its node has more ranks
// than CPUs for them.
func Tune(ranks int, crowded bool, machine Machine) Tuning {
	core, last := int(cmp.Or(machine.CoreCache, 512))<<10, int(cmp.Or(machine.LastCache, 32<<10))<<10
	sharers := ranks // of the last cache
	if !crowded && machine.LastCacheCPUs > 0 {
		sharers = min(ranks, int(machine.LastCacheCPUs))
	}
	t := Tuning{
		// A sleep and its wake-up cost tens of microseconds, which is little beside this patience.
		Spins: 1000, Patience: 4 * time.Millisecond, FirstTouch: machine.MemoryNodes > 1,
		Tray: 4 << 10, Slot: fit(core/4, 64<<10, 128<<10), Ring: 256 << 10,
		Direct: max(32<<10/ranks&^(engine.BlockAlign-1), engine.BlockAlign),
		Piece:  16 << 10, StreamFrom: max(last/sharers, core),
		Chunk:      fit(core/8, 32<<10, 64<<10),
		SharedFrom: 16 << 10, Tile: fit(core/4/ranks, 2<<10, 64<<10),
		PullFrom: 16 << 10, PullCommonUpTo: 4, LeastPause: 32, MostPause: 1024,
	}
	switch {
	case ranks == 2: // slots and chunks stay in a core's own cache
		t.Slot, t.LargeFrom = t.Chunk, 32<<10
	case crowded: // each round costs every rank a turn on a CPU, so have few
		t.Slot, t.Piece, t.SharedFrom = fit(last/8/ranks, 128<<10, 512<<10), 128<<10, 64<<10
		t.LargeFrom, t.ScatterChainFrom = 512<<10, 512<<10
		t.Chunk, t.ChainDepth = fit(core/4, 64<<10, 128<<10), min(max(ranks, 8), 16)
	case ranks > treeAbove:
		t.Fan = 8
	}
	if crowded {
		t.Spins, t.Linger = 0, 2000
	}
	if machine.NoSingleCopy {
		t.PullFrom = 0
	}
	return t
}

// fit returns the greatest power of two up to size, within bounds that are such powers.
func fit(size, least, most int) int { return 1 << (bits.Len(uint(min(max(size, least), most))) - 1) }

// ForRounds returns the tuning of a transport that is used only through Stage and
// Deliver, with outboxes of up to slot bytes.
func (t Tuning) ForRounds(slot int) Tuning {
	t.Slot, t.Spread, t.Ring, t.Chunk, t.ChainDepth, t.Linger = slot, 0, 0, 0, 0, 0
	if t.Spins == 0 { // the others mostly wait for one rank, which needs their CPU
		t.Patience = 100 * time.Microsecond
	}
	return t
}

// slot returns the size of a slot, which has room for a block for every rank.
func (t Tuning) slot(ranks int) int { return max(t.Slot, ranks*engine.BlockAlign) }

// Limits returns the limits of a group of the given size.
func (t Tuning) Limits(ranks int) engine.Limits {
	slot := t.slot(ranks)
	return engine.Limits{
		Broadcast: slot, Common: slot, Direct: min(t.Direct, slot),
		Personal: max(min(cmp.Or(t.Spread, slot), slot)/ranks&^(engine.BlockAlign-1), engine.BlockAlign),
		Piece:    t.Piece, StreamFrom: t.StreamFrom, Copy: t.Copy,
	}
}
