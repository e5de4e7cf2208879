package mpi

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/internal/proc/poll"
	"github.com/lockstep/lockstep/mpi"
)

// MPI_Comm_create_group cannot be cancelled. If a member never calls it, the others stay in it
// for ever: they cannot finalize, and Open MPI makes no further communicator. So the members
// first vote, up a binary tree, and the root's decision comes down. Either all call it or none.
//
// A member whose context has ended votes no. Once it has voted yes it follows the decision,
// whatever becomes of its context.

var errVotedDown = errors.New("mpi: a member gave up before the communicator was made")

// votes are those of one Backend.
type votes struct {
	comm     *mpi.Comm       // of all ranks, and for nothing else
	open     context.Context // ends with the Backend
	close    context.CancelFunc
	underWay atomic.Int32 // each until its communicator is made
}

func newVotes(world *mpi.Comm) (v *votes, err error) {
	v = new(votes)
	v.open, v.close = context.WithCancel(context.Background())
	v.comm, err = world.Dup()
	return v, err
}

// A ballot is a vote or a decision. Groups with different ids can have the same tag.
type ballot [2]uint32

func newBallot(id uint32, yes bool) *ballot {
	if yes {
		return &ballot{id, 1}
	}
	return &ballot{id, 0}
}

func tagOf(id uint32) int { return int(id % (maxTag + 1)) }

// unanimously runs create on all the given world ranks, or on none.
func (v *votes) unanimously(ctx context.Context, ranks []int, member int, id uint32, create func() error) error {
	v.underWay.Add(1)
	defer v.underWay.Add(-1)
	children := ranks[min(2*member+1, len(ranks)):min(2*member+3, len(ranks))]
	var err error
	for _, child := range children {
		if err == nil {
			err = v.receive(ctx, child, id)
		}
	}
	if err == nil {
		err = context.Cause(ctx)
	}
	if member > 0 {
		parent := ranks[(member-1)/2]
		if err = errors.Join(err, v.send(parent, id, err == nil)); err == nil {
			err = v.receive(v.open, parent, id)
		}
	}
	yes := err == nil
	for _, child := range children {
		err = errors.Join(err, v.send(child, id, yes))
	}
	if err != nil {
		return err
	}
	return create()
}

func (v *votes) send(rank int, id uint32, yes bool) error {
	op, err := started(mpi.Isend(v.comm, newBallot(id, yes)[:], rank, tagOf(id)))
	if err != nil {
		return err
	}
	return op.await(v.open)
}

// receive returns nil if the ballot says yes.
func (v *votes) receive(ctx context.Context, rank int, id uint32) error {
	for {
		var got ballot
		op, err := started(mpi.Irecv(v.comm, got[:], rank, tagOf(id)))
		if err != nil {
			return err
		}
		if err := op.await(ctx); err != nil {
			if ctx.Err() != nil && op.r.Cancel() == nil {
				_ = op.await(v.open) // the receive only has to end
			}
			return err
		}
		switch got {
		case *newBallot(id, true):
			return nil
		case *newBallot(id, false):
			return errVotedDown
		}
	}
}

func (o operation) await(ctx context.Context) (err error) {
	ended := poll.Until(ctx, func() (done bool) {
		done, err = o.Poll()
		return done || err != nil
	})
	return errors.Join(ended, err)
}

// end gets the goroutines of votes out of MPI, once they have had time to hear a decision. It
// cannot get one away from a member that is frozen; Finalize then reports that.
func (v *votes) end() {
	over := func() bool { return v.underWay.Load() == 0 }
	poll.For(500*time.Millisecond, over)
	v.close()
	poll.For(2*time.Second, over)
}
