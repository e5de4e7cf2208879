package shm

// When each of n ranks polls every cell, a round moves n² cache lines. In a tree it
// moves a few for each rank. A rank waits for its children, compares their headers with
// its own, and tells its parent. What the root learns comes down the same way, so all
// headers are compared. Only flags go through the tree: data is read where it lies.
//
// A flag is twice the step, plus one if some headers differ. It cannot move on to the
// next step before its reader has seen it, since that step needs the reader.

func (m *Transport) meetInTree() error {
	cells, me, fan := m.cells[m.step&1], &m.desks[m.rank], m.tuning.Fan
	agreed := 2 * m.step
	flag, firstChild := agreed, m.rank*fan+1
	for child := firstChild; child < min(firstChild+fan, m.size); child++ {
		gathered := &m.desks[child].gathered.Uint64
		if err := m.awaitCounter(child, gathered, agreed); err != nil {
			return err
		}
		if gathered.Load() != agreed || cells[child].header != m.monitor.Header {
			flag = agreed + 1
		}
	}
	if m.rank > 0 {
		me.gathered.Store(flag)
		m.bell.ring()
		parent := (m.rank - 1) / fan
		cleared := &m.desks[parent].cleared.Uint64
		if err := m.awaitCounter(parent, cleared, agreed); err != nil {
			return err
		}
		flag = cleared.Load()
	}
	if firstChild < m.size {
		me.cleared.Store(flag)
		m.bell.ring()
	}
	if flag != agreed {
		return m.mismatch()
	}
	return nil
}
