package oob

import (
	"errors"
	"math/bits"
	"slices"

	"github.com/lockstep/lockstep/internal/backend"
)

// These collectives serve only while a group connects, before it has an engine.

// AllGatherReceivers returns the ranks that an all-gather on rank sends to.
func AllGatherReceivers(rank, size int) (ranks []int) {
	for held := 1; held < size; held *= 2 {
		ranks = append(ranks, (rank-held+size)%size)
	}
	return ranks
}

// AllGather puts every member's mine in all, in rank order.
func (c *Channel) AllGather(all, mine []byte) error {
	bounds := make([]int, c.Size()+1)
	for rank := range bounds {
		bounds[rank] = rank * len(mine)
	}
	return c.AllGatherUneven(all, bounds, mine, len(mine))
}

// AllGatherUneven implements control.AllGatherer. It is Bruck's algorithm: a rank holds the
// blocks from its own on, and in each step doubles them with those of the rank just past them.
func (c *Channel) AllGatherUneven(all []byte, bounds []int, mine []byte, _ int) (err error) {
	size := c.Size()
	copy(all[bounds[c.rank]:], mine)
	around := func(distance int, send bool, first, count int) {
		end := min(first+count, size)
		c.add(distance, send, all[bounds[first]:bounds[end]])
		c.add(distance, send, all[:bounds[first+count-end]])
	}
	for held := 1; held < size && err == nil; held *= 2 {
		count := min(held, size-held)
		around(held, false, c.at(held), count)
		around(-held, true, c.rank, count)
		err = c.run()
	}
	return err
}

// Broadcast copies root's buf to all, through a binomial tree.
func (c *Channel) Broadcast(buf []byte, root int) error {
	place := c.at(-root)
	reach := 1 << bits.Len(uint(place)) // how far off the nearest child is
	if place > 0 {
		c.add(-reach/2, false, buf)
	}
	if err := c.run(); err != nil {
		return err
	}
	for ; place+reach < c.Size(); reach *= 2 {
		c.add(reach, true, buf)
	}
	return c.run()
}

// AllToAll sends an equal part of out to each member, and returns their parts.
func (c *Channel) AllToAll(out []byte) ([]byte, error) {
	in, part := slices.Clone(out), len(out)/c.Size()
	for distance := 1; distance < c.Size(); distance++ {
		c.add(-distance, false, in[c.at(-distance)*part:][:part])
		c.add(distance, true, out[c.at(distance)*part:][:part])
	}
	return in, c.run()
}

// at returns the rank at a distance from this one, around the group.
func (c *Channel) at(distance int) int { return (c.rank + distance + c.Size()) % c.Size() }

// add adds a message to the next step, and run makes that step.
func (c *Channel) add(distance int, send bool, data []byte) {
	if len(data) > 0 {
		c.step = append(c.step, backend.Message{Peer: c.at(distance), Send: send, Data: data})
	}
}

func (c *Channel) run() error {
	step := c.step
	c.step = nil
	if c.unfinished {
		return errors.New("an earlier step of connecting the group has failed")
	}
	staged := c.stage(step)
	op, err := c.exchanger.Exchange(staged, backend.Collectives)
	if err == nil {
		err = c.Await(op.Poll)
	}
	if err != nil {
		c.unfinished = true
		return err
	}
	for i, m := range step {
		if !m.Send {
			copy(m.Data, staged[i].Data)
		}
	}
	c.staging.Release()
	return nil
}

// stage returns a copy of step whose data is in staging memory.
func (c *Channel) stage(step []backend.Message) []backend.Message {
	total := 0
	for _, m := range step {
		total += len(m.Data)
	}
	staged, room := slices.Clone(step), c.staging.Reserve(total)
	for i, m := range step {
		size := copy(room, m.Data)
		staged[i].Data, room = room[:size], room[size:]
	}
	return staged
}
