package shm

import "github.com/lockstep/lockstep/internal/collective"

// Tuning holds the sizes and thresholds of a group. All members must use the
// same. Sizes are multiples of collective.BlockAlign.
type Tuning struct {
	Spins  int // polls before a waiter yields its CPU
	Tray   int // the largest outbox that needs no slot
	Slot   int
	Direct int // see collective.Limits
	Ring   int // what a sender may have in flight

	// An all-reduce of at least LargeFrom bytes has an algorithm of its own in a
	// pair, and otherwise goes through the chain if that has a depth.
	LargeFrom  int
	Chunk      int // what either folds at a time
	ChainDepth int // chunks in flight
}

// Tune returns the tuning of a group. crowded says that its node has more ranks
// than CPUs for them.
func Tune(ranks int, crowded bool) Tuning {
	t := Tuning{Spins: 1000, Tray: 4 << 10, Slot: 128 << 10, Ring: 256 << 10}
	t.Direct = max(32<<10/ranks&^(collective.BlockAlign-1), collective.BlockAlign)
	switch {
	case ranks == 2: // slots and chunks stay in a core's own cache
		t.Slot, t.LargeFrom, t.Chunk = 64<<10, 32<<10, 64<<10
	case crowded: // each round costs every rank a turn on a CPU, so have few
		t.Slot, t.LargeFrom, t.Chunk, t.ChainDepth = 512<<10, 512<<10, 64<<10, 8
	}
	if crowded {
		t.Spins = 0
	}
	return t
}

// slot returns the size of a slot, which has room for a block for every rank.
func (t Tuning) slot(ranks int) int { return max(t.Slot, ranks*collective.BlockAlign) }

// Limits returns the limits of a group of the given size.
func (t Tuning) Limits(ranks int) collective.Limits {
	slot := t.slot(ranks)
	return collective.Limits{
		Broadcast: slot, Common: slot, Direct: min(t.Direct, slot),
		Personal: slot / ranks &^ (collective.BlockAlign - 1),
	}
}
