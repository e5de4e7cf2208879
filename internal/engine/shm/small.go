package shm

import (
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
)

// A call whose outbox fits in an inline or small buffer takes one round: each sender copies
// its source there, and each receiver copies or folds straight out of those buffers. At this
// size the engine's bookkeeping would be a measurable part of the call.

// smallRound is that round. from is the sender, or Everyone. A sender's outbox is src, which
// has size bytes and, unless block is zero, a block for each rank. What rank i has for
// this one starts at in[i*stride].
func (m *Transport) smallRound(from int, src []byte, size, block int) (in []byte, stride int, err error) {
	if m.size == 2 && block > 0 {
		peer := 1 - m.rank // only its block has to travel
		src, size, block = src[peer*block:][:block], block, 0
	}
	if size <= inlineSize {
		parity := m.nextParity()
		copy(m.inline[parity][m.rank].data[:], src)
		m.publish()
		return m.mem[m.layout.inlineData(parity)+m.rank*block:], linePair, m.awaitRound()
	}
	route := engine.Route{From: from, To: engine.Everyone, Block: size}
	copy(m.Outbox(&route), src)
	rows, err := m.Deliver(&route)
	return rows.Data[m.rank*block:], rows.Stride, err
}

// SmallBroadcast implements engine.SmallCollectives.
func (m *Transport) SmallBroadcast(buf []byte, root int) error {
	if m.rank == root {
		_, _, err := m.smallRound(root, buf, len(buf), 0)
		return err
	}
	in, stride, err := m.smallRound(root, nil, len(buf), 0)
	if err == nil {
		copy(buf, in[root*stride:])
	}
	return err
}

// SmallMove implements engine.SmallCollectives.
func (m *Transport) SmallMove(dst, src []byte, block int) error {
	in, stride, err := m.smallRound(engine.Everyone, src, len(src), block)
	if err != nil {
		return err
	}
	if block > 0 {
		src = src[m.rank*block:][:block]
	}
	for i := range m.size {
		part := dst[i*len(src):][:len(src)]
		if i == m.rank {
			copy(part, src)
		} else {
			copy(part, in[i*stride:])
		}
	}
	return nil
}

// SmallReduce implements engine.SmallCollectives.
func (m *Transport) SmallReduce(dst, src []byte, block int, r elem.Reduction) error {
	in, stride, err := m.smallRound(engine.Everyone, src, len(src), block)
	if err == nil {
		r.Fold(dst, nil, &elem.Rows{Data: in, Stride: stride, Count: m.size, Own: src[m.rank*block:], OwnIndex: m.rank})
	}
	return err
}
