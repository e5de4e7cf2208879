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

	ChainFrom  int // the smallest all-reduce that goes through the chain; 0 for none
	ChainChunk int
	ChainDepth int // chunks in flight
}

// Tune returns the tuning of a group. crowded says that its node has more ranks
// than CPUs for them.
func Tune(ranks int, crowded bool) Tuning {
	t := Tuning{Spins: 1000, Tray: 4 << 10, Slot: 128 << 10, Ring: 256 << 10}
	t.Direct = max(32<<10/ranks&^63, 64)
	if ranks == 2 {
		t.Slot = 64 << 10
	}
	if crowded {
		t.Spins, t.Slot = 0, 512<<10
		t.ChainFrom, t.ChainChunk, t.ChainDepth = 256<<10, 128<<10, 8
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
