package mpi

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockstep/lockstep/internal/net/protocol"
	"github.com/lockstep/lockstep/mpi"
)

// A build of protocol.First makes no call in which it would state its protocol, and any
// collective that it does not expect would hang. So each rank greets the next with a message
// before the collectives that all builds make, and expects its own greeting after them.

// greetingLimit is how long a greeting may take after a collective that began later has ended.
const greetingLimit = 20 * time.Second

// greet returns a function to call after a collective. That fails unless all ranks have one protocol.
func greet(world *mpi.Comm) (check func() error, err error) {
	rank, size := world.Rank(), world.Size()
	previous := (rank + size - 1) % size
	received, receiveErr := mpi.Irecv(world, make([]byte, 1), previous, 0)
	sent, sendErr := mpi.Isend(world, make([]byte, 1), (rank+1)%size, 0)
	return func() error {
		ctx, cancel := context.WithTimeout(context.Background(), greetingLimit)
		defer cancel()
		if _, err := received.WaitContext(ctx); errors.Is(err, context.DeadlineExceeded) {
			return errConflict(previous, protocol.First, rank, protocol.Current())
		} else if err != nil {
			return err
		}
		if _, err := sent.Wait(); err != nil {
			return err
		}
		return compareProtocols(world)
	}, errors.Join(receiveErr, sendErr)
}

// compareProtocols finds the lowest protocol and the highest, each with one of its ranks.
func compareProtocols(world *mpi.Comm) error {
	size := world.Size()
	own := protocol.Current()*size + world.Rank()
	extremes := []int{own, -own}
	if err := mpi.Allreduce(world, extremes, extremes, mpi.Min); err != nil {
		return err
	}
	lowest, highest := extremes[0], -extremes[1]
	if lowest/size != highest/size {
		return errConflict(lowest%size, lowest/size, highest%size, highest/size)
	}
	return nil
}

func errConflict(one, its, other, others int) error {
	return errors.New(protocol.Conflict(fmt.Sprint("rank ", one), its, fmt.Sprint("rank ", other), others))
}
