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
	"github.com/lockstep/lockstep/internal/proc/poll"
)

// A Channel joins the members of one group. Its calls block, and all members make the
// same ones. They give up with the context that With was given.
type Channel struct {
	ctx        context.Context
	comm       backend.Comm
	rank       int
	ranks      []int
	unfinished bool
}

// With runs body on a channel among the given world ranks.
func With(ctx context.Context, boot backend.Bootstrap, ranks []int, id uint32, body func(c *Channel) error) error {
	comm, err := boot.Connect(ctx, ranks, id)
	if err != nil {
		return err
	}
	c := &Channel{ctx: ctx, comm: comm, rank: slices.Index(ranks, boot.Place().Rank), ranks: ranks}
	err = body(c)
	if !c.unfinished {
		_ = comm.Close() // the outcome is settled, and must be the same on all members
	}
	return err
}

// Rank returns this member's rank within the group.
func (c *Channel) Rank() int { return c.rank }

// Size returns the number of members.
func (c *Channel) Size() int { return len(c.ranks) }

// AllGather puts every member's mine in all, in rank order.
func (c *Channel) AllGather(all, mine []byte) error { return c.finish(c.comm.AllGather(all, mine)) }

// Broadcast copies root's buf to all.
func (c *Channel) Broadcast(buf []byte, root int) error { return c.finish(c.comm.Broadcast(buf, root)) }

// AllToAll sends an equal part of out to each member, and returns their parts.
func (c *Channel) AllToAll(out []byte) ([]byte, error) {
	part := len(out) / c.Size()
	src := backend.Blocks{Data: out, Offsets: make([]int, c.Size()), Sizes: slices.Repeat([]int{part}, c.Size())}
	for i := range src.Offsets {
		src.Offsets[i] = i * part
	}
	dst := src
	dst.Data = make([]byte, len(out))
	return dst.Data, c.finish(c.comm.AllToAll(dst, src))
}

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

func (c *Channel) finish(op backend.Operation, err error) error {
	if err == nil {
		err = c.Await(op.Poll)
	}
	c.unfinished = c.unfinished || err != nil
	return err
}

// Await polls until it hears true or an error.
func (c *Channel) Await(advance func() (bool, error)) (failure error) {
	err := poll.Until(c.ctx, func() (done bool) {
		done, failure = advance()
		return done || failure != nil
	})
	return cmp.Or(failure, err)
}
