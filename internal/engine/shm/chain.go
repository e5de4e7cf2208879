package shm

import (
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
)

// Where ranks outnumber CPUs, time goes by the total of all memory traffic, and
// not by the longest path. A chain has the least: a chunk has one accumulator,
// which rank 0 fills and each later rank adds to in turn, so the fold is in rank
// order. Once the last rank has added, those that need the result copy it out. Several
// chunks are in flight, so that whichever rank has the CPU finds work.

// A chain is one rank's view of such a call. Its counters in the desks run on across
// calls, and stood at before when this one began.
type chain struct {
	*Transport
	buf       *engine.Pieces
	shard     []byte
	reduction elem.Reduction
	before    uint64
}

// chain all-reduces buf or, unless shard is nil, leaves only this rank's part of the
// result there.
func (m *Transport) chain(shard []byte, buf *engine.Pieces, r elem.Reduction) error {
	// After this step all ranks agree, and are done with the previous call's chunks.
	m.useBulk()
	m.publish()
	if err := m.meet(); err != nil {
		return err
	}

	size, depth, last := m.tuning.Chunk, m.tuning.ChainDepth, m.size-1
	if m.rank != last && r.Op == elem.Avg {
		r.Op = elem.Sum
	}
	c, chunks := chain{m, buf, shard, r, m.chained}, (buf.Len()+size-1)/size
	m.chained += uint64(chunks)

	me, folded, taken, wanted := &m.desks[m.rank], 0, 0, chunks
	if shard != nil {
		taken, wanted = m.rank*len(shard)/size, ((m.rank+1)*len(shard)+size-1)/size
	}
	canTake := func() bool { return taken < min(folded, wanted) && c.passed(&m.desks[last].folded, taken) }
	canFold := func() bool {
		if m.rank > 0 {
			// The rank before may have gone on, but not into another chain.
			return c.passed(&m.desks[m.rank-1].folded, folded)
		}
		return folded < chunks && (folded < depth || c.allTook(folded-depth))
	}
	for taken < wanted || folded < chunks {
		switch {
		case canTake():
			c.take(taken)
			taken++
			me.taken.Store(c.before + uint64(taken))
		case canFold():
			c.fold(folded)
			folded++
			me.folded.Store(c.before + uint64(folded))
		default:
			if err := m.await(func() bool { return canTake() || canFold() }, anyone, nil); err != nil {
				return err
			}
			continue
		}
		m.bell.ring()
	}
	return nil
}

// passed reports whether a counter includes chunk k.
func (c *chain) passed(n *counter, k int) bool { return n.Load() > c.before+uint64(k) }

// chunk returns the bounds of chunk k, and its accumulator.
func (c *chain) chunk(k int) (lo, hi int, accumulator []byte) {
	size := c.tuning.Chunk
	lo, hi = k*size, min((k+1)*size, c.buf.Len())
	return lo, hi, c.layout.accumulators.in(c.mem)[k%c.tuning.ChainDepth*size:][:hi-lo]
}

func (c *chain) fold(k int) {
	lo, hi, accumulator := c.chunk(k)
	span := c.buf.Span(lo, hi)
	if c.rank == 0 {
		span.Pack(accumulator, c.tuning.Copy)
		return
	}
	for n := span.Run(); n > 0; n = span.Run() {
		span.LookAhead()
		rows := elem.Rows{Data: accumulator, Count: 2, Own: span.Next(n), OwnIndex: 1}
		var echo []byte
		if c.rank == c.size-1 && c.shard == nil {
			echo = rows.Own
		}
		c.reduction.Fold(accumulator[:n], echo, &rows)
		accumulator = accumulator[n:]
	}
}

func (c *chain) take(k int) {
	switch lo, hi, accumulator := c.chunk(k); {
	case c.shard != nil:
		start := c.rank * len(c.shard)
		c.tuning.Copy.Copy(c.shard[max(lo-start, 0):], accumulator[max(start-lo, 0):])
	case c.rank != c.size-1:
		span := c.buf.Span(lo, hi)
		span.Unpack(accumulator, c.limits.ResultWay(c.buf.Len()))
	}
}

// allTook reports whether every rank that needs chunk k has copied it out.
func (c *chain) allTook(k int) bool {
	takers := c.desks
	if c.shard != nil {
		lo, hi, _ := c.chunk(k)
		takers = takers[lo/len(c.shard) : (hi-1)/len(c.shard)+1]
	}
	for i := range takers {
		if !c.passed(&takers[i].taken, k) {
			return false
		}
	}
	return true
}
