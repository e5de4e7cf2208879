package shm

import (
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/memcopy"
)

// Two ranks fold half of each chunk each. A rank puts its operands for the peer's half in
// an accumulator. The peer folds them and leaves the result in their place. The rank copies
// that out and refills the accumulator with a later chunk's operands. So a cache line always
// crosses between the cores with something that the other side needs.
//
// Each rank has two accumulators. In round k it folds chunk k in one of the peer's,
// while it copies chunk k-1 out of one of its own and chunk k+1 into it.

// PairAllReduce implements engine.Pipelines.
func (m *Transport) PairAllReduce(buf *engine.Pieces, r elem.Reduction) error {
	m.useBulk()
	size, one := m.tuning.Chunk, buf.One()
	chunks := ceilDiv(buf.Len(), 2*size)
	// half returns the part of chunk k that a rank folds. Past either end it is empty.
	half := func(rank, k int) (lo, hi int) {
		if k < 0 || k >= chunks {
			return 0, 0
		}
		lo, hi = 2*k*size, min(2*(k+1)*size, buf.Len())
		// Rounding up keeps both halves within an accumulator.
		middle := min(lo+engine.Share(hi-lo, 2), hi)
		if rank == 0 {
			return lo, middle
		}
		return middle, hi
	}
	accumulator := func(rank, k int) []byte {
		index := 2*rank + k%2
		return m.layout.accumulators.part(index, 4).in(m.mem)[:size:size] // without the padding to a page
	}
	within := func(lo, hi int) []byte { return one[lo:hi] }

	peer := 1 - m.rank
	first := buf.Span(half(peer, 0))
	first.Pack(accumulator(m.rank, 0))
	for k := 0; k <= chunks; k++ {
		if err := m.Barrier(); err != nil {
			return err
		}
		shared, refilled := accumulator(peer, k), accumulator(m.rank, k+1)
		if one == nil {
			m.foldSpans(r, buf.Span(half(m.rank, k)), buf.Span(half(peer, k-1)), buf.Span(half(peer, k+1)), shared, refilled)
			continue
		}
		own, out, in := within(half(m.rank, k)), within(half(peer, k-1)), within(half(peer, k+1))
		r.FoldPair(own, shared, elem.Refill{Out: out, Buffer: refilled[:max(len(out), len(in))], In: in})
	}
	return nil
}

// foldSpans is FoldPair on a buffer in pieces, which the engine keeps on the heap.
func (m *Transport) foldSpans(r elem.Reduction, own, out, in engine.Span, shared, refilled []byte) {
	b := m.batch
	b.Reduction = r
	for {
		n := min(own.Run(), out.Run(), in.Run())
		if n == 0 {
			break
		}
		b.Add(own.Next(n), shared, out.Next(n), refilled[:n], in.Next(n))
		shared, refilled = shared[n:], refilled[n:]
	}
	out.Unpack(refilled, memcopy.Builtin)
	in.Pack(refilled)
	for n := own.Run(); n > 0; n = own.Run() {
		b.Add(own.Next(n), shared, nil, nil, nil)
		shared = shared[n:]
	}
	b.Flush()
}
