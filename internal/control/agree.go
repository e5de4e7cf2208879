package control

import (
	"errors"

	"github.com/lockstep/lockstep/internal/mem/record"
)

// Collectives are the calls with which the members of a group agree on something.
type Collectives interface {
	Rank() int
	Size() int
	AllGather(all, mine []byte) error
	Broadcast(buf []byte, root int) error
}

// AllGatherValues returns every member's value. T must hold no pointers.
func AllGatherValues[T any](c Collectives, mine T) ([]T, error) {
	all := make([]T, c.Size())
	return all, c.AllGather(record.Bytes(all), record.Of(&mine))
}

// A Fault is one member's error, as all members know it.
type Fault struct {
	Member int
	Err    error // on the other members, only its text
}

// FirstFault is how members agree on who has failed in a step that each took alone. mine
// is this member's result. It returns the fault of the lowest member that has one, or nil.
func FirstFault(c Collectives, mine error) (*Fault, error) { return FirstFaultIn(c, 0, mine) }

// FirstFaultIn is FirstFault among the members that give the same color, which is not negative.
func FirstFaultIn(c Collectives, color int, mine error) (first *Fault, err error) {
	const none = -1
	failedIn := int32(none)
	var own [640]byte
	if mine != nil {
		failedIn = int32(color)
		copy(own[:], mine.Error())
	}
	colors, err := AllGatherValues(c, failedIn)
	told := map[int32]bool{none: true}
	for member := 0; err == nil && member < len(colors); member++ {
		if told[colors[member]] {
			continue
		}
		told[colors[member]] = true
		text := own
		err = c.Broadcast(text[:], member)
		switch {
		case member == c.Rank():
			first = &Fault{member, mine}
		case colors[member] == int32(color):
			first = &Fault{member, errors.New(record.Text(text[:]))}
		}
	}
	return first, err
}
