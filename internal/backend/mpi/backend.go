package mpi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/native/dl"
	"github.com/lockstep/lockstep/internal/native/mpigate"
	"github.com/lockstep/lockstep/internal/proc/poll"
	"github.com/lockstep/lockstep/internal/settings/env"
	"github.com/lockstep/lockstep/mpi"
)

// Name is the backend's name.
const Name = "mpi"

// A Backend is MPI, seen through a communicator that the program cannot reach.
type Backend struct {
	world *mpi.Comm
	place backend.Place
	owned bool // we started MPI, so we end it

	blank    *exchange // copied for each Comm; nil below ThreadMultiple, where package mpi must check each call
	releases releases
	votes    *votes
}

// IsRunning reports whether the program has started MPI itself.
func IsRunning() bool { return mpi.Initialized() && !mpi.Finalized() }

// Probe loads the library, without starting it, and describes it.
func Probe() (string, error) {
	l, err := mpi.Library()
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s, %s ABI, %s", l.Name, l.ABI, l.Path), nil
}

// Open starts MPI, unless the program has. The job is the ranks of comm, or of the
// world if that is nil. It blocks until all of them call it.
func Open(comm *mpi.Comm) (*Backend, error) {
	if mpi.Finalized() {
		return nil, errors.New("MPI has been finalized, and it cannot start twice in one process; " +
			"to use dist more than once, call mpi.Init before the first dist.Init and mpi.Finalize after the last dist.Finalize")
	}
	if err := dl.Check(); err != nil {
		return nil, fmt.Errorf("cannot start MPI: %w; or let the ranks meet without MPI: use distrun, torchrun or srun, or set %s", err, env.InitMethod)
	}
	b := &Backend{owned: !IsRunning()}
	if b.owned {
		if err := mpi.Init(); err != nil {
			return nil, err
		}
	}
	if comm == nil {
		comm = mpi.World()
	}
	var err error
	if b.world, err = comm.Dup(); err != nil {
		return nil, err
	}
	if err := b.world.SetName(mpigate.BackendName); err != nil {
		return nil, err
	}
	checkProtocols, err := greet(b.world)
	if err != nil {
		return nil, err
	}
	node, err := b.world.SplitShared()
	if err != nil {
		return nil, err
	}
	// The split keeps the ranks' order, so the node's rank 0 is its lowest.
	leader := []int{b.world.Rank()}
	if err := errors.Join(mpi.Bcast(node, leader, 0), node.Free()); err != nil {
		return nil, err
	}
	if err := checkProtocols(); err != nil {
		return nil, err
	}
	if b.votes, err = newVotes(b.world); err != nil {
		return nil, err
	}
	b.place = backend.Place{Rank: b.world.Rank(), Size: b.world.Size(), Node: leader[0]}
	if mpi.QueryThread() == mpi.ThreadMultiple {
		b.blank, err = blankExchange()
	}
	return b, err
}

// Name implements backend.Backend.
func (*Backend) Name() string { return Name }

// Place implements backend.Bootstrap.
func (b *Backend) Place() backend.Place { return b.place }

// maxTag is the largest tag that every MPI accepts.
const maxTag = 32767

// Connect implements backend.Backend.
func (b *Backend) Connect(ctx context.Context, ranks []int, id uint32) (c backend.Comm, err error) {
	err = b.votes.unanimously(ctx, ranks, slices.Index(ranks, b.place.Rank), id, func() error {
		if c, err = b.create(ranks, id); err == nil && ctx.Err() != nil { // nobody waits for it any more
			c, err = nil, errors.Join(context.Cause(ctx), c.Close())
		}
		return err
	})
	return c, err
}

func (b *Backend) create(ranks []int, id uint32) (backend.Comm, error) {
	b.releases.advance()
	everyone, err := b.world.Group()
	if err != nil {
		return nil, err
	}
	members, err := everyone.Incl(ranks)
	if err = errors.Join(err, everyone.Free()); err != nil {
		return nil, err
	}
	c, err := b.world.CreateGroup(members, tagOf(id))
	if err = errors.Join(err, members.Free()); err != nil {
		return nil, err
	}
	return b.newComm(c), nil
}

// CloseWaitsForAll implements backend.Bootstrap.
func (b *Backend) CloseWaitsForAll() bool { return b.owned }

// Close implements backend.Backend.
func (b *Backend) Close() error {
	b.votes.end()
	// The other ranks are usually closing too, and UCX warns of any message that nobody has received.
	poll.For(500*time.Millisecond, b.releases.advance)
	if b.owned {
		return mpi.Finalize()
	}
	return errors.Join(b.votes.comm.Free(), b.world.Free())
}

// Abort implements backend.Bootstrap.
func (b *Backend) Abort(code int) {
	_ = mpi.World().Abort(code) // it returns only if it failed, and then the caller exits
}
