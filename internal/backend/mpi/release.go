package mpi

import (
	"slices"
	"sync"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/mpi"
)

// MPI reuses the context of a communicator that was freed, and then matches what was
// sent on the old one with receives on the new. A member may close its group while a
// peer is still to send. So a communicator is freed only once all members have closed
// it and their counts show that nothing is left on it. Otherwise it is kept for good.
//
// Each member sends its counts to rank 0, which answers whether to free. Nobody waits
// for that: it moves on whenever a communicator is made or closed.

// releaseTag is that of no channel.
const releaseTag = int(backend.Channels)

// A release is one member's part in freeing a closed communicator.
type release struct {
	c         *mpi.Comm
	counts    []int64 // sends less receives: of all members on rank 0, and elsewhere its own
	free      []bool  // the answer, which is one element
	gathering bool    // rank 0 has yet to answer
	waiting   []backend.Operation
}

// releases are those that are under way.
type releases struct {
	mu   sync.Mutex
	list []*release
}

func (all *releases) begin(c *mpi.Comm, mine int64) error {
	r := &release{c: c, counts: []int64{mine}, free: []bool{false}, gathering: c.Rank() == 0}
	var err error
	if r.gathering {
		r.counts = slices.Repeat(r.counts, c.Size())
		for member := 1; member < c.Size() && err == nil; member++ {
			err = r.add(mpi.Irecv(c, r.counts[member:member+1], member, releaseTag))
		}
	} else if err = r.add(mpi.Isend(c, r.counts, 0, releaseTag)); err == nil {
		err = r.add(mpi.Irecv(c, r.free, 0, releaseTag))
	}
	if err != nil {
		return err
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	all.list = append(all.list, r)
	return nil
}

func (r *release) add(request *mpi.Request, err error) error {
	op, err := started(request, err)
	r.waiting = append(r.waiting, op)
	return err
}

// advance reports whether r is over. After an error the communicator is merely kept.
func (r *release) advance() (over bool) {
	for ; len(r.waiting) > 0; r.waiting = r.waiting[1:] {
		if done, err := r.waiting[0].Poll(); !done || err != nil {
			return err != nil
		}
	}
	if !r.gathering {
		if r.free[0] {
			_ = r.c.Free()
		}
		return true
	}
	var unreceived int64
	for _, n := range r.counts {
		unreceived += n
	}
	r.gathering, r.free[0] = false, unreceived == 0
	for member := 1; member < r.c.Size(); member++ {
		if r.add(mpi.Isend(r.c, r.free, member, releaseTag)) != nil {
			return true
		}
	}
	return r.advance()
}

// advance reports whether none is left.
func (all *releases) advance() bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.list = slices.DeleteFunc(all.list, (*release).advance)
	return len(all.list) == 0
}
