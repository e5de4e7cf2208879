package mpi

import (
	"slices"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/mpi"
)

// MPI reuses the context of a communicator that was freed, and then matches what was
// sent on the old one with receives on the new. A member may close its group while a
// peer is still to send. So a communicator is freed only once all members have closed
// it and their tallies show that nothing is left on it. Otherwise it is kept for good.
//
// Each member sends its tally to the first, which sends its verdict back. Nobody waits
// for that: it moves on whenever a communicator is made or closed.

// farewellTag is that of no channel.
const farewellTag = int(backend.Channels)

// A tally counts what one member has started.
type tally struct {
	collectives int64
	unreceived  int64 // sends less receives
}

type farewell struct {
	c       *mpi.Comm
	tallies []tally // all on the first member, and elsewhere its own
	clean   []bool  // one
	judged  bool
	waiting []backend.Operation
}

// farewells are those that are under way.
type farewells struct {
	mu   sync.Mutex
	list []*farewell
}

func (all *farewells) begin(c *mpi.Comm, mine tally) error {
	f := &farewell{c: c, tallies: []tally{mine}, clean: []bool{false}, judged: c.Rank() != 0}
	var err error
	if f.judged {
		if err = f.add(mpi.Isend(c, f.tallies, 0, farewellTag)); err == nil {
			err = f.add(mpi.Irecv(c, f.clean, 0, farewellTag))
		}
	} else {
		f.tallies = slices.Repeat(f.tallies, c.Size())
		for member := 1; member < c.Size() && err == nil; member++ {
			err = f.add(mpi.Irecv(c, f.tallies[member:member+1], member, farewellTag))
		}
	}
	if err != nil {
		return err
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	all.list = append(all.list, f)
	return nil
}

func (f *farewell) add(r *mpi.Request, err error) error {
	op, err := started(r, err)
	f.waiting = append(f.waiting, op)
	return err
}

// advance reports whether f is over. After an error the communicator is merely kept.
func (f *farewell) advance() (over bool) {
	for ; len(f.waiting) > 0; f.waiting = f.waiting[1:] {
		if done, err := f.waiting[0].Poll(); !done || err != nil {
			return err != nil
		}
	}
	if f.judged {
		if f.clean[0] {
			_ = f.c.Free()
		}
		return true
	}
	var unreceived int64
	f.judged, f.clean[0] = true, true
	for _, t := range f.tallies {
		f.clean[0], unreceived = f.clean[0] && t.collectives == f.tallies[0].collectives, unreceived+t.unreceived
	}
	f.clean[0] = f.clean[0] && unreceived == 0
	for member := 1; member < f.c.Size(); member++ {
		if f.add(mpi.Isend(f.c, f.clean, member, farewellTag)) != nil {
			return true
		}
	}
	return f.advance()
}

// advance reports whether none is left.
func (all *farewells) advance() bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.list = slices.DeleteFunc(all.list, (*farewell).advance)
	return len(all.list) == 0
}

// finish waits a little for the other ranks, which are usually closing too. UCX warns
// of any message that nobody has received.
func (all *farewells) finish() {
	for start := time.Now(); !all.advance() && time.Since(start) < 500*time.Millisecond; {
		time.Sleep(200 * time.Microsecond)
	}
}
