// Package pairwise makes a backend's collectives out of its messages.
//
// A collective is a series of steps. The messages of a step start together, once
// those of the previous step are done.
package pairwise

import (
	"math/bits"

	"github.com/lockstep/lockstep/internal/backend"
)

// A Comm is a backend.Comm, and still a backend.Messenger.
type Comm struct {
	backend.Messenger
	rank, size int
	close      func() error

	// The collective in progress.
	plan    []message
	next    int // the first message of plan that has not started
	pending []backend.Operation
}

type message struct {
	step, peer int
	send       bool
	data       []byte
}

// New returns the Comm of a rank over m. Its Close calls release.
func New(m backend.Messenger, rank, size int, release func() error) *Comm {
	return &Comm{Messenger: m, rank: rank, size: size, close: release}
}

// AllGatherReceivers returns the ranks that an all-gather on rank sends to.
func AllGatherReceivers(rank, size int) (ranks []int) {
	for held := 1; held < size; held *= 2 {
		ranks = append(ranks, (rank-held+size)%size)
	}
	return ranks
}

// AllGather implements backend.Comm. It is Bruck's: a rank holds the blocks from its
// own on, and in each step doubles them with those of the rank just past their end.
func (c *Comm) AllGather(dst, src []byte) (backend.Operation, error) {
	block := len(src)
	copy(dst[c.rank*block:], src)
	run := func(step, peer int, send bool, first, count int) {
		end := min(first+count, c.size)
		c.add(step, peer, send, dst[first*block:end*block])
		c.add(step, peer, send, dst[:(first+count-end)*block])
	}
	for held := 1; held < c.size; held *= 2 {
		count, from := min(held, c.size-held), (c.rank+held)%c.size
		run(held, from, false, from, count)
		run(held, (c.rank-held+c.size)%c.size, true, c.rank, count)
	}
	return c.start()
}

// Broadcast implements backend.Comm, with a binomial tree.
func (c *Comm) Broadcast(buf []byte, root int) (backend.Operation, error) {
	place := (c.rank - root + c.size) % c.size
	reach := 1 << bits.Len(uint(place)) // how far off the nearest child is
	if place > 0 {
		c.add(0, (c.rank-reach/2+c.size)%c.size, false, buf)
	}
	for ; place+reach < c.size; reach *= 2 {
		c.add(1, (c.rank+reach)%c.size, true, buf)
	}
	return c.start()
}

// AllToAll implements backend.Comm.
func (c *Comm) AllToAll(dst, src backend.Blocks) (backend.Operation, error) {
	copy(dst.Of(c.rank), src.Of(c.rank))
	for i := 1; i < c.size; i++ {
		from, to := (c.rank-i+c.size)%c.size, (c.rank+i)%c.size
		c.add(0, from, false, dst.Of(from))
		c.add(0, to, true, src.Of(to))
	}
	return c.start()
}

// Close implements backend.Comm.
func (c *Comm) Close() error { return c.close() }

func (c *Comm) add(step, peer int, send bool, data []byte) {
	if len(data) > 0 {
		c.plan = append(c.plan, message{step, peer, send, data})
	}
}

func (c *Comm) start() (backend.Operation, error) { return operation{c}, c.startStep() }

func (c *Comm) startStep() error {
	for first := c.next; c.next < len(c.plan) && c.plan[c.next].step == c.plan[first].step; c.next++ {
		m, start := &c.plan[c.next], c.Recv
		if m.send {
			start = c.Send
		}
		op, err := start(m.data, m.peer, backend.Collectives)
		if err != nil {
			return err
		}
		c.pending = append(c.pending, op)
	}
	return nil
}

type operation struct{ c *Comm }

func (o operation) Poll() (done bool, err error) {
	for c := o.c; ; {
		if c.pending, err = backend.PollAll(c.pending); err != nil || len(c.pending) > 0 {
			return false, err
		}
		if c.next == len(c.plan) {
			clear(c.plan) // do not keep buffers alive
			c.plan, c.next = c.plan[:0], 0
			return true, nil
		}
		if err := c.startStep(); err != nil {
			return false, err
		}
	}
}
