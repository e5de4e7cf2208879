package shm

import "github.com/lockstep/lockstep/internal/elem"

// AllReduce implements collective.AllReducer.
func (m *Medium) AllReduce(buf []byte, r elem.Reduction) (bool, error) {
	switch t := &m.tuning; {
	case len(buf) <= cellData:
		return true, m.inCells(buf, r)
	case len(buf) < t.LargeFrom:
		return false, nil
	case m.size == 2:
		return true, m.pair(buf, r)
	case t.ChainDepth > 0 && !r.Type.Widens():
		return true, m.chain(buf, r)
	}
	return false, nil
}

// inCells is the direct reduction, for data that fits in a cell. At this size the
// general path's bookkeeping is a measurable part of the call.
func (m *Medium) inCells(buf []byte, r elem.Reduction) error {
	side := int(m.step+1) & 1
	copy(m.cells[side][m.rank].data[:], buf)
	m.publish()
	if err := m.meet(); err != nil {
		return err
	}
	r.Fold(buf, nil, &elem.Rows{Data: m.mem[m.layout.dataInCells(side):], Stride: line, Count: m.size, Own: buf, OwnIndex: m.rank})
	return nil
}
