package shm

import "github.com/lockstep/lockstep/internal/elem"

// Where ranks outnumber CPUs, time goes by the total of all memory traffic, and
// not by the longest path. A chain has the least: a chunk has one accumulator,
// which rank 0 fills and each later rank adds to in turn, so the fold is in rank
// order. Once the last rank has added, the others copy the result out. Several
// chunks are in flight, so that whichever rank has the CPU finds work.

func (m *Medium) chain(buf []byte, r elem.Reduction) error {
	// After this step all ranks agree, and are done with the previous call's chunks.
	m.useBulk()
	m.publish()
	if err := m.meet(); err != nil {
		return err
	}

	size, depth := m.tuning.Chunk, uint64(m.tuning.ChainDepth)
	first := m.chained
	m.chained += uint64((len(buf) + size - 1) / size)
	end, last := m.chained, m.size-1
	chunk := func(k uint64) (own, accumulator []byte) {
		own = buf[int(k-first)*size:]
		own = own[:min(size, len(own))]
		return own, m.layout.accumulators.in(m.mem)[int((k-first)%depth)*size:][:len(own)]
	}
	if m.rank != last && r.Op == elem.Avg {
		r.Op = elem.Sum
	}

	me, folded, taken := &m.desks[m.rank], first, first
	canTake := func() bool { return taken < folded && m.desks[last].folded.Load() > taken }
	canFold := func() bool {
		if m.rank > 0 {
			return m.desks[m.rank-1].folded.Load() > folded
		}
		return folded < end && (folded < first+depth || m.allTook(folded-depth))
	}
	for taken < end {
		switch {
		case canTake():
			if own, accumulator := chunk(taken); m.rank != last {
				copy(own, accumulator)
			}
			taken++
			me.taken.Store(taken)
		case canFold():
			own, accumulator := chunk(folded)
			rows := elem.Rows{Data: accumulator, Count: 2, Own: own, OwnIndex: 1}
			switch m.rank {
			case 0:
				copy(accumulator, own)
			case last:
				r.Fold(accumulator, own, &rows)
			default:
				r.Fold(accumulator, nil, &rows)
			}
			folded++
			me.folded.Store(folded)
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

// allTook reports whether every rank has copied out chunk k.
func (m *Medium) allTook(k uint64) bool {
	for i := range m.desks {
		if m.desks[i].taken.Load() <= k {
			return false
		}
	}
	return true
}
