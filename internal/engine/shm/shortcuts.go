package shm

import (
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
)

// Here each call is given its algorithm. What is declined goes through the engine's
// rounds. Every choice rests on sizes that the header fixes, or on what all ranks have
// published, so all choose alike.

var (
	_ engine.Shortcuts = (*Transport)(nil)
	_ engine.Reducer   = (*Transport)(nil)
)

// Barrier implements engine.Shortcuts.
func (m *Transport) Barrier() error {
	m.publish()
	return m.meet()
}

// Broadcast implements engine.Shortcuts.
func (m *Transport) Broadcast(buf []byte, root int) (bool, error) {
	if len(buf) <= m.tuning.Tray {
		return true, m.smallBroadcast(buf, root)
	}
	return m.fromRoot(broadcasting, buf, buf, 0, root)
}

// Scatter implements engine.Shortcuts.
func (m *Transport) Scatter(dst, src []byte, root int) (bool, error) {
	return m.fromRoot(scattering, dst, src, len(dst), root)
}

// Gather implements engine.Shortcuts.
func (m *Transport) Gather(dst engine.Blocks, src []byte, longest, root int) (bool, error) {
	if root != engine.Everyone {
		return m.fromAll(gathering, &dst, src, longest, root == m.rank)
	}
	if all, equal := dst.All(); equal && longest <= m.tuning.Tray {
		return true, m.smallMove(all, src, 0)
	}
	return m.fromAll(allGathering, &dst, src, longest, true)
}

// AllToAll implements engine.Shortcuts.
func (m *Transport) AllToAll(dst, src []byte, block int) (bool, error) {
	if len(src) <= m.tuning.Tray {
		return true, m.smallMove(dst, src, block)
	}
	blocks := engine.Equal(dst, block)
	return m.fromAll(transposing, &blocks, src, block, true)
}

// Reduce implements engine.Reducer.
func (m *Transport) Reduce(buf []byte, r elem.Reduction, root int) (bool, error) {
	t := &m.tuning
	if root == engine.Everyone && len(buf) <= max(cellData, min(t.Tray, t.Direct)) {
		return true, m.smallFold(buf, buf, 0, r)
	}
	if handled, err := m.reduceShared(buf, r, root); handled {
		return true, err
	}
	if root != engine.Everyone {
		return false, nil
	}
	m.pieces.SetOne(buf)
	handled, err := m.ReduceMany(&m.pieces, r)
	m.pieces.SetOne(nil) // do not keep the buffer alive
	return handled, err
}

// ReduceMany implements engine.Shortcuts.
func (m *Transport) ReduceMany(buf *engine.Pieces, r elem.Reduction) (bool, error) {
	switch {
	case buf.Len() < m.tuning.LargeFrom:
		return false, nil
	case m.size == 2:
		return true, m.pair(buf, r)
	case m.chains(r):
		return true, m.chain(nil, buf, r)
	}
	return false, nil
}

// ReduceScatter implements engine.Reducer.
func (m *Transport) ReduceScatter(dst, src []byte, r elem.Reduction) (bool, error) {
	if len(src) <= m.tuning.Tray {
		return true, m.smallFold(dst, src, len(dst), r)
	}
	if handled, err := m.reduceScatterLent(dst, src, r); handled {
		return true, err
	}
	if !m.chains(r) || len(src) < m.tuning.ScatterChainFrom {
		return false, nil
	}
	m.pieces.SetOne(src)
	err := m.chain(dst, &m.pieces, r)
	m.pieces.SetOne(nil)
	return true, err
}

func (m *Transport) chains(r elem.Reduction) bool {
	return m.size > 2 && m.tuning.ChainDepth > 0 && !r.Type.Widens()
}
