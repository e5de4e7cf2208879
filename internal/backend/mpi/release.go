package mpi

import (
	"slices"
	"sync"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/mem/scratch"
	"github.com/lockstep/lockstep/mpi"
)

// MPI reuses the context of a communicator that was freed, and then matches what was
// sent on the old one with receives on the new. A member may close its group while a
// peer is still to send. So a communicator is freed only once all members have closed
// it and their counts show that nothing is left on it.
//
// In a round each member sends its count to rank 0, which answers whether to free. If not,
// the members discard the messages that are left, and make another round. Nobody waits
// for that: it moves on whenever a communicator is made or closed.

// releaseTag is that of no channel.
const releaseTag = int(backend.Channels)

// A release is one member's part in freeing a closed communicator.
type release struct {
	*comm
	afterMessages func() // runs when this member's own messages are finished, and is nil then

	counts    []int64 // sends less receives: of all members on rank 0, and elsewhere its own
	free      []bool  // the answer, which is one element
	gathering bool    // rank 0 has yet to answer
	waiting   []backend.Operation

	discarding bool
	discard    backend.Operation // the receive of a message that was left, or nil
	discardTo  scratch.Staging
}

// releases are those that are under way.
type releases struct {
	mu   sync.Mutex
	list []*release
}

func (all *releases) begin(c *comm, afterMessages func()) error {
	r := &release{comm: c, afterMessages: afterMessages, counts: []int64{0}, free: []bool{false}}
	if c.c.Rank() == 0 {
		r.counts = make([]int64, c.c.Size())
	}
	if err := r.startRound(); err != nil {
		return err
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	all.list = append(all.list, r)
	return nil
}

func (r *release) startRound() (err error) {
	r.counts[0], r.gathering = r.unreceived(), r.c.Rank() == 0
	if r.gathering {
		for member := 1; member < r.c.Size() && err == nil; member++ {
			err = r.add(mpi.Irecv(r.c, r.counts[member:member+1], member, releaseTag))
		}
		return err
	}
	if err := r.add(mpi.Isend(r.c, r.counts, 0, releaseTag)); err != nil {
		return err
	}
	return r.add(mpi.Irecv(r.c, r.free, 0, releaseTag))
}

func (r *release) answer() (err error) {
	var unreceived int64
	for _, n := range r.counts {
		unreceived += n
	}
	r.gathering, r.free[0] = false, unreceived == 0
	for member := 1; member < r.c.Size() && err == nil; member++ {
		err = r.add(mpi.Isend(r.c, r.free, member, releaseTag))
	}
	return err
}

func (r *release) add(request *mpi.Request, err error) error {
	op, err := started(request, err)
	r.waiting = append(r.waiting, op)
	return err
}

// advanceRound reports whether the round is over.
func (r *release) advanceRound() (bool, error) {
	for ; len(r.waiting) > 0; r.waiting = r.waiting[1:] {
		if done, err := r.waiting[0].Poll(); !done || err != nil {
			return false, err
		}
	}
	if !r.gathering {
		return true, nil
	}
	if err := r.answer(); err != nil {
		return false, err
	}
	return r.advanceRound()
}

// advanceMessages polls this member's unfinished messages.
func (r *release) advanceMessages() error {
	if r.afterMessages == nil {
		return nil
	}
	finished, err := r.pollAll()
	if finished {
		r.afterMessages()
		r.afterMessages = nil
	}
	return err
}

// discardArrivals receives the messages that have come, one at a time.
func (r *release) discardArrivals() error {
	for ch := 0; r.discarding && ch < releaseTag; {
		if r.discard != nil {
			if done, err := r.discard.Poll(); !done || err != nil {
				return err
			}
			r.discardTo.Release()
			r.discard = nil
			r.balance--
		}
		m, err := mpi.Improbe[byte](r.c, mpi.AnySource, ch)
		if m != nil {
			r.discard, err = started(m.Irecv(r.discardTo.Reserve(m.Count)))
		} else {
			ch++
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// advance reports whether r is over. After an error the communicator is merely kept.
func (r *release) advance() (over bool) {
	if r.advanceMessages() != nil || r.discardArrivals() != nil {
		return true
	}
	answered, err := r.advanceRound()
	switch {
	case !answered:
		return err != nil
	case !r.free[0]:
		r.discarding = true
		return r.discardArrivals() != nil || r.startRound() != nil
	case r.afterMessages != nil:
		return false
	}
	_ = r.c.Free()
	return true
}

// advance reports whether none is left.
func (all *releases) advance() bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.list = slices.DeleteFunc(all.list, (*release).advance)
	return len(all.list) == 0
}
