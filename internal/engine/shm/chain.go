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

// A chain is one rank's view of such a call. Its counters in rankFlags run on across
// calls, and stood at base when this one began.
type chain struct {
	*Transport
	buf       *engine.Pieces
	shard     []byte
	reduction elem.Reduction
	base      uint64
}

// ChainReduce implements engine.Pipelines.
func (m *Transport) ChainReduce(shard []byte, buf *engine.Pieces, r elem.Reduction) error {
	// After this round all ranks agree, and are done with the previous call's chunks.
	m.useBulk()
	if err := m.Barrier(); err != nil {
		return err
	}

	size, depth, last := m.tuning.Chunk, m.tuning.ChainDepth, m.size-1
	if m.rank != last && r.Op == elem.Avg {
		r.Op = elem.Sum
	}
	c, chunks := chain{m, buf, shard, r, m.chained}, ceilDiv(buf.Len(), size)
	m.chained += uint64(chunks)

	// This rank adds to all chunks, and copies out those from copied up to copyEnd.
	own, folded, copied, copyEnd := &m.flags[m.rank], 0, 0, chunks
	if shard != nil {
		start := m.rank * len(shard)
		copied, copyEnd = start/size, ceilDiv(start+len(shard), size)
	}
	canCopy := func() bool { return copied < min(folded, copyEnd) && c.passed(&m.flags[last].folded, copied) }
	canFold := func() bool {
		if m.rank > 0 {
			// The rank before may have gone on, but not into another chain.
			return c.passed(&m.flags[m.rank-1].folded, folded)
		}
		return folded < chunks && (folded < depth || c.allCopied(folded-depth))
	}
	for copied < copyEnd || folded < chunks {
		switch {
		case canCopy():
			c.copyOut(copied)
			copied++
			own.copied.Store(c.base + uint64(copied))
		case canFold():
			c.fold(folded)
			folded++
			own.folded.Store(c.base + uint64(folded))
		default:
			if err := m.await(func() bool { return canCopy() || canFold() }, anyone, nil); err != nil {
				return err
			}
			continue
		}
		m.sleeper.wakePeers()
	}
	return nil
}

// passed reports whether a counter includes chunk k.
func (c *chain) passed(n *counter, k int) bool { return n.Load() > c.base+uint64(k) }

// chunk returns the bounds of chunk k, and its accumulator.
func (c *chain) chunk(k int) (lo, hi int, accumulator []byte) {
	size := c.tuning.Chunk
	lo, hi = k*size, min((k+1)*size, c.buf.Len())
	index := k % c.tuning.ChainDepth
	return lo, hi, c.layout.accumulators.in(c.mem)[index*size:][:hi-lo]
}

func (c *chain) fold(k int) {
	lo, hi, accumulator := c.chunk(k)
	span := c.buf.Span(lo, hi)
	if c.rank == 0 {
		span.Pack(accumulator)
		return
	}
	for n := span.Run(); n > 0; n = span.Run() {
		span.PrefetchNext()
		rows := elem.Rows{Data: accumulator, Count: 2, Own: span.Next(n), OwnIndex: 1}
		var dst2 []byte
		if c.rank == c.size-1 && c.shard == nil {
			dst2 = rows.Own
		}
		c.reduction.Fold(accumulator[:n], dst2, &rows)
		accumulator = accumulator[n:]
	}
}

func (c *chain) copyOut(k int) {
	lo, hi, accumulator := c.chunk(k)
	switch {
	case c.shard != nil:
		start := c.rank * len(c.shard)
		copy(c.shard[max(lo-start, 0):], accumulator[max(start-lo, 0):])
	case c.rank != c.size-1:
		span := c.buf.Span(lo, hi)
		span.Unpack(accumulator, c.limits.ResultMode(c.buf.Len()))
	}
}

// allCopied reports whether every rank that needs chunk k has copied it out.
func (c *chain) allCopied(k int) bool {
	receivers := c.flags
	if c.shard != nil {
		lo, hi, _ := c.chunk(k)
		first, last := lo/len(c.shard), (hi-1)/len(c.shard)
		receivers = receivers[first : last+1]
	}
	for i := range receivers {
		if !c.passed(&receivers[i].copied, k) {
			return false
		}
	}
	return true
}
