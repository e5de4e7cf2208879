package shm

import (
	"github.com/lockstep/lockstep/internal/collective"
	"github.com/lockstep/lockstep/internal/elem"
)

// Two ranks take half of each chunk each. A rank puts its operands for the peer's
// half in a slot; the peer folds them and leaves the result in their place; the rank
// copies that out and puts a later chunk's operands there. So a cache line always
// crosses between the cores with something that the other side needs.
//
// Each rank has two slots. In one step it folds chunk k in a slot of the peer's,
// while it relays chunk k-1 out of one of its own and chunk k+1 into it.

func (m *Medium) pair(buf []byte, r elem.Reduction) error {
	m.useBulk()
	size := m.tuning.Chunk
	chunks := (len(buf) + 2*size - 1) / (2 * size)
	// half returns the part of chunk k that a rank folds. Past either end it is empty.
	half := func(rank, k int) []byte {
		if k < 0 || k >= chunks {
			return nil
		}
		chunk := buf[2*k*size : min(2*(k+1)*size, len(buf))]
		// Rounding up keeps both halves within a slot.
		middle := min(alignUp((len(chunk)+1)/2, collective.BlockAlign), len(chunk))
		if rank == 0 {
			return chunk[:middle]
		}
		return chunk[middle:]
	}
	slot := func(rank, k int) []byte {
		return m.layout.accumulators.part(2*rank+k&1, 4).in(m.mem)[:size:size] // without the padding to a page
	}

	peer := 1 - m.rank
	copy(slot(m.rank, 0), half(peer, 0))
	for k := 0; k <= chunks; k++ {
		m.publish()
		if err := m.meet(); err != nil {
			return err
		}
		out, in := half(peer, k-1), half(peer, k+1)
		r.FoldPair(half(m.rank, k), slot(peer, k), elem.Relay{Out: out, Slot: slot(m.rank, k+1)[:max(len(out), len(in))], In: in})
	}
	return nil
}
