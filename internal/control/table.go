package control

import (
	"sync/atomic"
	"time"
)

// A Position is how far a member has come in its group's collectives, which are
// numbered from 1.
type Position uint64

func entered(seq uint64) Position  { return Position(2*seq - 1) }
func finished(seq uint64) Position { return Position(2 * seq) }

func (p Position) betweenCalls() bool { return p%2 == 0 }

// A Presence says whether a member can still make calls.
type Presence uint8

// The presences.
const (
	Unseen  Presence = iota // the table does not reach this member
	Present                 // its process exists, though it may be frozen
	Left                    // it closed the group or finalized, and its process may go on
	Gone                    // it ended without a word
)

// A Refusal is a run of collectives that a member skipped, because they failed
// before anything was sent.
type Refusal struct {
	First, Last uint64
	Reason      string // of the first
}

// A Status is what a table knows of one member.
type Status struct {
	Presence   Presence
	Position   Position
	Silence    time.Duration // since it last showed that it is waiting
	Refusal    Refusal       // its latest
	BadMessage string        // the error of its latest call, if that was a message with a bad argument

	// Age is how long ago the member itself said all this. It is zero in shared memory.
	Age time.Duration
	// Lag is how long what a departed member sent may still be on its way.
	Lag time.Duration
	// Final says that a departed member got no further than Position.
	Final bool

	// Unanswered is how long the member has left its watcher's question unanswered, and
	// HostSilence how long its host has. Only the watcher has them.
	Unanswered, HostSilence time.Duration `json:"-"`
}

// Waits reports whether the member was waiting in a call, and not frozen, when it
// was last heard of.
func (s *Status) Waits() bool { return s.Presence == Present && s.Silence < frozenAfter }

// lacksGroup reports whether the member does not know the group. It has closed it long
// ago, or is still making it.
func (s *Status) lacksGroup() bool { return s.Presence == Left && !s.Final }

// Signals are the words of a table that every call touches.
type Signals struct {
	// Position is this member's. It is written without the fence of an atomic store,
	// twice in every call: an aligned word is written whole, it publishes no other
	// data, and whoever needs its last value has first seen the member leave or end.
	Position *uint64
	// Failed is not zero if Failure may return one.
	Failed *atomic.Uint32
}

// A StatusTable carries control among the members of one group. Members are named by
// their rank in the group. A call that goes well touches only the Signals; the
// methods serve the slow path.
type StatusTable interface {
	Signals() Signals
	// Refuse publishes this member's latest refusal.
	Refuse(Refusal)
	// RefuseMessage publishes what Status gives as BadMessage.
	RefuseMessage(reason string)
	// Heartbeat shows that this member is running, and waits in a call.
	Heartbeat()
	// Leave says that this member will make no more calls.
	Leave()
	// Status returns what is known of another member.
	Status(member int) Status
	// Watch is called again and again by a member that has waited for some time, in a
	// collective if peers is nil. The table sees to it that a refusal or a departure
	// shows in the Status of one waiter at least.
	Watch(waited time.Duration, peers []int)
	// AskDirectly makes the Status of members new, as soon as they answer.
	AskDirectly(members []int)
	// AskViaRelays does so at a cost that suits any number of members. A relay may itself be
	// silent, so a member that stays silent has to be asked directly.
	AskViaRelays(members []int)
	// Warn reports whether this member is the one on its node to warn of a long wait
	// in a collective, or with seq 0 in another call.
	Warn(seq uint64) bool

	// Post makes f the group's failure, unless it has one.
	Post(f *Failure)
	// Failure returns the group's failure, or nil.
	Failure() *Failure
}
