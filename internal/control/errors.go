package control

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

// A MismatchError means that ranks made calls that do not belong together. Its
// text shows who called what.
type MismatchError struct {
	// Ranks are the world ranks whose call differs from the most common one, the two
	// ranks that disagree about a message, or those that wait for each other in a cycle.
	Ranks []int
	text  string
}

func (e *MismatchError) Error() string {
	return cmp.Or(e.text, "dist: the call differs on "+NameRanks(e.Ranks))
}

// A TimeoutError means that a call outlasted its timeout or its context's
// deadline. It matches context.DeadlineExceeded.
type TimeoutError struct {
	// Missing are the world ranks that are known to have held the call up.
	Missing []int
	text    string
}

func (e *TimeoutError) Error() string {
	return cmp.Or(e.text, "dist: timed out waiting for "+NameRanks(e.Missing))
}

func (e *TimeoutError) Unwrap() error { return context.DeadlineExceeded }

// A PeerLostError means that a rank that a call needs has ended, finalized or
// closed the group.
type PeerLostError struct {
	Rank int // a world rank
	text string
}

func (e *PeerLostError) Error() string {
	return cmp.Or(e.text, fmt.Sprintf("dist: rank %d was lost", e.Rank))
}

// A FailureKind decides the type of a Failure's error.
type FailureKind uint32

// The kinds of failure.
const (
	Broken FailureKind = iota
	Mismatched
	TimedOut
	Lost
	Canceled
)

// A Failure is an error that leaves a group unusable, in a form that can travel
// to the other members.
type Failure struct {
	Kind  FailureKind
	Seq   uint64 // the first collective that cannot complete
	Ranks []int  // world ranks, rising, as in the typed errors
	Text  string

	// These stay on the rank that failed.
	cause  error
	unsure bool // the rank may yet do its part
}

// Valid reports whether f, which came from a peer, can be a failure in a job of the
// given size.
func (f *Failure) Valid(size int) bool {
	outside := func(rank int) bool { return rank < 0 || rank >= size }
	return f.Kind <= Canceled && (f.Kind != Lost || len(f.Ranks) > 0) && !slices.ContainsFunc(f.Ranks, outside)
}

func (f *Failure) err() error {
	switch f.Kind {
	case Mismatched:
		return &MismatchError{f.Ranks, f.Text}
	case TimedOut:
		return &TimeoutError{f.Ranks, f.Text}
	case Lost:
		return &PeerLostError{f.Ranks[0], f.Text}
	case Canceled:
		return &causedError{f.Text, cmp.Or(f.cause, context.Canceled)}
	}
	return &causedError{f.Text, f.cause}
}

// A causedError has a text that already includes its cause's.
type causedError struct {
	text  string
	cause error
}

func (e *causedError) Error() string { return e.text }
func (e *causedError) Unwrap() error { return e.cause }
