package mpigate

import "sync/atomic"

// State is the count of callers and the flags below. Init sets Opened last, which
// publishes all that Init wrote to whoever sees it.
var State atomic.Int64

// The parts of State.
const (
	Advancing = 1 << 32 // the progress source is inside
	Opened    = 1 << 33 // Init has succeeded
	Closed    = 1 << 34 // Finalize has begun
	Callers   = Advancing - 1
)

// Enter counts a caller until it calls Leave, and returns the new state. The caller may
// use the library only if that is Opened and not Closed.
func Enter() int64 { return State.Add(1) }

// Leave follows every Enter.
func Leave() { State.Add(-1) }
