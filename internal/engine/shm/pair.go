package shm

import (
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
)

// Two ranks take half of each chunk each. A rank puts its operands for the peer's
// half in a slot; the peer folds them and leaves the result in their place; the rank
// copies that out and puts a later chunk's operands there. So a cache line always
// crosses between the cores with something that the other side needs.
//
// Each rank has two slots. In one step it folds chunk k in a slot of the peer's,
// while it relays chunk k-1 out of one of its own and chunk k+1 into it.

func (m *Transport) pair(buf *engine.Pieces, r elem.Reduction) error {
	m.useBulk()
	size, one := m.tuning.Chunk, buf.One()
	chunks := (buf.Len() + 2*size - 1) / (2 * size)
	// half returns the part of chunk k that a rank folds. Past either end it is empty.
	half := func(rank, k int) (lo, hi int) {
		if k < 0 || k >= chunks {
			return 0, 0
		}
		lo, hi = 2*k*size, min(2*(k+1)*size, buf.Len())
		// Rounding up keeps both halves within a slot.
		middle := min(lo+alignUp((hi-lo+1)/2, engine.BlockAlign), hi)
		if rank == 0 {
			return lo, middle
		}
		return middle, hi
	}
	slot := func(rank, k int) []byte {
		return m.layout.accumulators.part(2*rank+k&1, 4).in(m.mem)[:size:size] // without the padding to a page
	}
	within := func(lo, hi int) []byte { return one[lo:hi] }

	peer := 1 - m.rank
	first := buf.Span(half(peer, 0))
	first.Pack(slot(m.rank, 0), m.tuning.Copy)
	for k := 0; k <= chunks; k++ {
		m.publish()
		if err := m.meet(); err != nil {
			return err
		}
		if one == nil {
			m.foldSpans(r, buf.Span(half(m.rank, k)), buf.Span(half(peer, k-1)), buf.Span(half(peer, k+1)), slot(peer, k), slot(m.rank, k+1))
			continue
		}
		out, in := within(half(peer, k-1)), within(half(peer, k+1))
		r.FoldPair(within(half(m.rank, k)), slot(peer, k), elem.Relay{Out: out, Slot: slot(m.rank, k+1)[:max(len(out), len(in))], In: in})
	}
	return nil
}

// foldSpans is FoldPair on a buffer in pieces, which the engine keeps on the heap.
func (m *Transport) foldSpans(r elem.Reduction, own, out, in engine.Span, shared, slot []byte) {
	b := m.batch
	b.Reduction = r
	for {
		n := min(own.Run(), out.Run(), in.Run())
		if n == 0 {
			break
		}
		b.Add(own.Next(n), shared, out.Next(n), slot[:n], in.Next(n))
		shared, slot = shared[n:], slot[n:]
	}
	out.Unpack(slot, m.tuning.Copy)
	in.Pack(slot, m.tuning.Copy)
	for n := own.Run(); n > 0; n = own.Run() {
		b.Add(own.Next(n), shared, nil, nil, nil)
		shared = shared[n:]
	}
	b.Flush()
}
