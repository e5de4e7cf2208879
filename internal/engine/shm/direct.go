package shm

import (
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/memcopy"
)

// The collectives on lent buffers. Each reports whether it has handled the call.

// read fills dst from a rank's lent buffer, from offset on.
func (m *Transport) read(dst []byte, rank, offset int, way memcopy.Way) {
	switch l := &m.loan; {
	case l.failed || len(dst) == 0:
	case rank == m.rank:
		way.Copy(dst, l.buf[offset:][:len(dst)])
	case l.region != nil:
		way.Copy(dst, l.region.from(rank, l.notes[rank].offset+offset)[:len(dst)])
	default:
		l.failed = !pull(dst, l.notes[rank].identity.pid, l.notes[rank].address+uintptr(offset))
	}
}

// fromRoot fills each rank's dst from root's src, at stride times its rank.
func (m *Transport) fromRoot(k kind, dst, src []byte, stride, root int) (bool, error) {
	if m.rank != root {
		src = nil
	}
	if lent, err := m.lend(k, src, len(dst), false); !lent {
		return err != nil, err
	}
	m.read(dst, root, m.rank*stride, m.limits.ResultWay(len(dst)))
	return m.repay()
}

// fromAll fills block i of dst with what rank i has for this one.
func (m *Transport) fromAll(k kind, dst *engine.Blocks, src []byte, longest int, receives bool) (bool, error) {
	if lent, err := m.lend(k, src, longest, false); !lent {
		return err != nil, err
	}
	all, _ := dst.All()
	offset, way := 0, m.limits.ResultWay(len(all))
	if k.personal() {
		offset = m.rank * longest
	}
	// Each rank starts with itself, so that they do not all read from one peer at once.
	for i := 0; receives && i < m.size; i++ {
		rank := (m.rank + i) % m.size
		m.read(dst.Of(rank), rank, offset, way)
	}
	return m.repay()
}

// lentRows returns all ranks' buffers from offset on, which lie evenly in a region.
func (m *Transport) lentRows(offset int) elem.Rows {
	l := &m.loan
	return elem.Rows{
		Data: l.region.from(0, l.notes[0].offset+offset), Stride: l.region.stride, Count: m.size,
		Own: l.buf[offset:], OwnIndex: m.rank,
	}
}

func (m *Transport) reduceScatterLent(dst, src []byte, r elem.Reduction) (bool, error) {
	first := m.rank * len(dst)
	if lent, err := m.lend(reduceScattering, src, len(dst), &dst[0] == &src[first]); !lent {
		return err != nil, err
	}
	for at, size := 0, 2*m.tuning.Chunk; at < len(dst); at += size {
		part := dst[at:min(at+size, len(dst))]
		rows := elem.Rows{Data: part, Count: 2, Own: src[first+at:], OwnIndex: m.rank}
		if m.loan.region != nil {
			rows = m.lentRows(first + at)
		} else { // a pair, which pulls the peer's operands to where the result will be
			m.read(part, 1-m.rank, first+at, memcopy.Builtin)
		}
		r.Fold(part, nil, &rows)
	}
	return m.repay()
}

// reduceShared reduces buffers in a region. Each rank folds one share of all of them, a
// tile at a time, and writes the result over the operands while they are still in its
// cache. So each byte comes from memory once and goes back once.
func (m *Transport) reduceShared(buf []byte, r elem.Reduction, root int) (bool, error) {
	if !m.shelf.inUse || len(buf) < m.tuning.SharedFrom {
		return false, nil
	}
	m.loan.writable = true
	if lent, err := m.lend(reducing, buf, len(buf), true); !lent {
		return err != nil, err
	}
	share := alignUp((len(buf)+m.size-1)/m.size, engine.BlockAlign)
	end := min((m.rank+1)*share, len(buf))
	for at := m.rank * share; at < end; at += m.tuning.Tile {
		rows, size := m.lentRows(at), min(m.tuning.Tile, end-at)
		switch own := rows.Own[:size]; {
		case root != engine.Everyone:
			r.Fold(rows.Row(root, size), nil, &rows)
		case m.size == 2:
			r.FoldPair(own, rows.Row(1-m.rank, size), elem.Relay{})
		default:
			r.Fold(own, nil, &rows)
			for rank := range m.size {
				if rank != m.rank {
					memcopy.Vector.Copy(rows.Row(rank, size), own)
				}
			}
		}
	}
	return m.repay()
}
