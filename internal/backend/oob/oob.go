// Package oob is the out-of-band channel on which the members of a group exchange what a
// library needs in order to connect them. It runs over the bootstrap backend.
package oob

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/mem/scratch"
	"github.com/lockstep/lockstep/internal/proc/poll"
)

// A Channel joins the members of one group. Its calls block, and all members make the
// same ones. They give up with the context that it was made with.
type Channel struct {
	ctx        context.Context
	exchanger  backend.Exchanger
	step       []backend.Message // the next
	rank       int
	ranks      []int
	staging    scratch.Staging // held during a step, and after one that has failed
	unfinished bool
}

// New returns the channel of a member of comm, which joins the given world ranks.
func New(ctx context.Context, comm backend.Comm, rank int, ranks []int) *Channel {
	return &Channel{ctx: ctx, exchanger: backend.ExchangerOf(comm), rank: rank, ranks: ranks}
}

// With runs body on a channel among the given world ranks.
func With(ctx context.Context, boot backend.Bootstrap, ranks []int, id uint32, body func(c *Channel) error) error {
	comm, err := boot.Connect(ctx, ranks, id)
	if err != nil {
		return err
	}
	c := New(ctx, comm, slices.Index(ranks, boot.Place().Rank), ranks)
	err = body(c)
	// The outcome is settled, and must be the same on all members.
	if c.unfinished {
		_ = backend.Abandon(comm, c.staging.Release)
	} else {
		_ = comm.Close()
	}
	return err
}

// Rank returns this member's rank within the group.
func (c *Channel) Rank() int { return c.rank }

// Size returns the number of members.
func (c *Channel) Size() int { return len(c.ranks) }

// Agree returns an error on every member if any member's own is not nil, so that
// none waits for one that has given up.
func (c *Channel) Agree(own error) error {
	if c.unfinished {
		return own
	}
	fault, err := control.FirstFault(c, own)
	if own != nil || err != nil || fault == nil {
		return cmp.Or(own, err)
	}
	return fmt.Errorf("on rank %d: %w", c.ranks[fault.Member], fault.Err)
}

// Await polls until it hears true or an error.
func (c *Channel) Await(advance func() (bool, error)) (failure error) {
	err := poll.Until(c.ctx, func() (done bool) {
		done, failure = advance()
		return done || failure != nil
	})
	return cmp.Or(failure, err)
}
