package shm

import (
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/memcopy"
)

// Between beginZeroCopy and endZeroCopy, each receiver copies or folds what it needs straight
// from its peers' buffers.
//
// In a reduce or all-reduce each rank folds one share of all buffers, a tile at a time, and
// writes the result over the operands while they are still in its cache. So each byte comes
// from memory once and goes back once.

// ZeroCopyMove implements engine.ZeroCopier.
func (m *Transport) ZeroCopyMove(r engine.Route, dst engine.Blocks, src []byte, access engine.Access) (bool, error) {
	if !engine.Includes(r.From, m.rank) {
		src = nil
	}
	if begun, err := m.beginZeroCopy(collectiveOf(&r), access, src, r.Block, false); !begun {
		return err != nil, err
	}
	offset, way := 0, m.limits.ResultMode(dst.Len())
	if r.PerReceiver {
		offset = m.rank * r.Block
	}
	// Each rank starts with itself, so that they do not all read from one peer at once.
	for i := range m.size {
		sender := (m.rank + i) % m.size
		if engine.Includes(r.From, sender) && engine.Includes(r.To, m.rank) {
			m.read(dst.Of(sender), sender, offset, way)
		}
	}
	return m.endZeroCopy()
}

// read fills dst from a rank's exposed buffer, from offset on.
func (m *Transport) read(dst []byte, rank, offset int, way memcopy.Mode) {
	z := &m.zeroCopy
	owner := &z.descriptors[rank]
	switch {
	case z.failed || len(dst) == 0:
	case rank == m.rank && &dst[0] == &z.buf[offset]: // in place, and the peers are reading it
	case rank == m.rank:
		way.Copy(dst, z.buf[offset:][:len(dst)])
	case z.region != nil:
		way.Copy(dst, z.region.from(rank, owner.offset+offset)[:len(dst)])
	default:
		m.singleCopy.peers[rank].read = true
		z.failed = !readProcess(dst, owner.identity.pid, owner.address+uintptr(offset))
	}
}

// sharedRows returns all ranks' buffers from offset on, which lie evenly in a region.
func (m *Transport) sharedRows(offset int) elem.Rows {
	z := &m.zeroCopy
	return elem.Rows{
		Data: z.region.from(0, z.descriptors[0].offset+offset), Stride: z.region.stride, Count: m.size,
		Own: z.buf[offset:], OwnIndex: m.rank,
	}
}

// ZeroCopyReduceScatter implements engine.ZeroCopier.
func (m *Transport) ZeroCopyReduceScatter(dst, src []byte, r elem.Reduction, access engine.Access) (bool, error) {
	first := m.rank * len(dst)
	inPlace := &dst[0] == &src[first]
	if begun, err := m.beginZeroCopy(opReduceScatter, access, src, len(dst), inPlace); !begun {
		return err != nil, err
	}
	for at, size := 0, 2*m.tuning.Chunk; at < len(dst); at += size {
		part := dst[at:min(at+size, len(dst))]
		rows := elem.Rows{Data: part, Count: 2, Own: src[first+at:], OwnIndex: m.rank}
		if m.zeroCopy.region != nil {
			rows = m.sharedRows(first + at)
		} else { // a pair, which reads the peer's operands to where the result will be
			m.read(part, 1-m.rank, first+at, memcopy.Builtin)
		}
		r.Fold(part, nil, &rows)
	}
	return m.endZeroCopy()
}

// ZeroCopyReduce implements engine.ZeroCopier.
func (m *Transport) ZeroCopyReduce(buf []byte, r elem.Reduction, root int) (bool, error) {
	if !m.regions.inUse {
		return false, nil
	}
	m.zeroCopy.writable = true
	if begun, err := m.beginZeroCopy(opReduce, engine.Access{Shared: true}, buf, len(buf), true); !begun {
		return err != nil, err
	}
	share := engine.Share(len(buf), m.size)
	end := min((m.rank+1)*share, len(buf))
	for at := m.rank * share; at < end; at += m.tuning.Tile {
		rows, size := m.sharedRows(at), min(m.tuning.Tile, end-at)
		own := rows.Own[:size]
		switch {
		case root != engine.Everyone:
			r.Fold(rows.Row(root, size), nil, &rows)
		case m.size == 2:
			r.FoldPair(own, rows.Row(1-m.rank, size), elem.Refill{})
		default:
			r.Fold(own, nil, &rows)
			for rank := range m.size {
				if rank != m.rank {
					memcopy.Vector.Copy(rows.Row(rank, size), own)
				}
			}
		}
	}
	return m.endZeroCopy()
}
