package shm

import (
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
)

// A call whose outbox fits in a tray takes one round. At this size the engine's
// bookkeeping is a measurable part of the call, so these go without it.

// swap is that round. from is the sender, or Everyone. A sender's outbox is src, which
// has size bytes and, unless block is zero, a block for each rank. What rank i has for
// this one starts at in[i*stride].
func (m *Transport) swap(from int, src []byte, size, block int) (in []byte, stride int, err error) {
	if m.size == 2 && block > 0 {
		src, size, block = src[(1-m.rank)*block:][:block], block, 0
	}
	if size <= cellData {
		side := int(m.step+1) & 1
		copy(m.cells[side][m.rank].data[:], src)
		m.publish()
		return m.mem[m.layout.dataInCells(side)+m.rank*block:], line, m.meet()
	}
	route := engine.Route{From: from, To: engine.Everyone, Block: size}
	copy(m.Outbox(&route), src)
	rows, err := m.Deliver(&route)
	return rows.Data[m.rank*block:], rows.Stride, err
}

func (m *Transport) smallBroadcast(buf []byte, root int) error {
	if m.rank == root {
		_, _, err := m.swap(root, buf, len(buf), 0)
		return err
	}
	in, stride, err := m.swap(root, nil, len(buf), 0)
	if err == nil {
		copy(buf, in[root*stride:])
	}
	return err
}

// smallMove puts what each rank has for this one in dst: all of src if block is zero,
// and otherwise one block of it.
func (m *Transport) smallMove(dst, src []byte, block int) error {
	in, stride, err := m.swap(engine.Everyone, src, len(src), block)
	if err != nil {
		return err
	}
	if block > 0 {
		src = src[m.rank*block:][:block]
	}
	for i := range m.size {
		if part := dst[i*len(src):][:len(src)]; i == m.rank {
			copy(part, src)
		} else {
			copy(part, in[i*stride:])
		}
	}
	return nil
}

// smallFold folds into dst what each rank has for this one, as smallMove has it.
func (m *Transport) smallFold(dst, src []byte, block int, r elem.Reduction) error {
	in, stride, err := m.swap(engine.Everyone, src, len(src), block)
	if err == nil {
		r.Fold(dst, nil, &elem.Rows{Data: in, Stride: stride, Count: m.size, Own: src[m.rank*block:], OwnIndex: m.rank})
	}
	return err
}
