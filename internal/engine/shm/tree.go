package shm

// When each of n ranks polls every inline buffer, a round moves n² cache lines. In a tree it
// moves a few for each rank. A rank waits for its children, compares their headers with
// its own, and tells its parent. What the root learns comes down the same way, so all
// headers are compared. Only flags go through the tree: data is read where it lies.
//
// A flag is twice the round, plus one if some headers differ. It cannot move on to the
// next round before its reader has seen it, since that round needs the reader.

func (m *Transport) awaitRoundInTree() error {
	inline, own, fan := m.inline[m.round&1], &m.flags[m.rank], m.tuning.Fan
	agreed := 2 * m.round
	flag, firstChild := agreed, m.rank*fan+1
	for child := firstChild; child < min(firstChild+fan, m.size); child++ {
		treeUp := &m.flags[child].treeUp.Uint64
		if err := m.awaitCounter(child, treeUp, agreed); err != nil {
			return err
		}
		if treeUp.Load() != agreed || inline[child].header != m.monitor.Header {
			flag = agreed + 1
		}
	}
	if m.rank > 0 {
		own.treeUp.Store(flag)
		m.sleeper.wakePeers()
		parent := (m.rank - 1) / fan
		treeDown := &m.flags[parent].treeDown.Uint64
		if err := m.awaitCounter(parent, treeDown, agreed); err != nil {
			return err
		}
		flag = treeDown.Load()
	}
	if firstChild < m.size {
		own.treeDown.Store(flag)
		m.sleeper.wakePeers()
	}
	if flag != agreed {
		return m.mismatch()
	}
	return nil
}
