package hierarchy

import (
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
)

// minShare is the least that repays a rail's further round trip.
const minShare = 32 << 10

// withinNode returns the reduction of a node's own operands. It reports false for a
// float16 average, whose sum over a node may overflow where the average does not.
func withinNode(r elem.Reduction) (elem.Reduction, bool) {
	if r.Op != elem.Avg {
		return r, true
	}
	r.Op = elem.Sum
	return r, r.Type != elem.Half
}

// Reduce implements engine.Reducer.
//
// The buffer is cut into chunks, and a chunk into a share for each rail. An outbox has
// a place for each share. In the round of step k a member gives its operands for chunk
// k, and in its own rail's place the result for chunk k-1. So the rails work on one
// chunk while the other members copy the previous one out and the next one in.
func (m *Transport) Reduce(buf []byte, r elem.Reduction, root int) (handled bool, err error) {
	partial, ok := withinNode(r)
	if !ok {
		return false, nil
	}
	rails, share := 1, min(len(buf), m.slot)
	if least := min(minShare, m.slot/MaxRails); m.rails > 1 && len(buf) >= 2*least {
		rails = min(m.rails, len(buf)/least)
		share = min(len(buf)/rails+engine.BlockAlign, m.slot/rails) &^ (engine.BlockAlign - 1)
		// A rail would wait for ever for a node that is in a call with fewer rails.
		if err := m.agree(); err != nil {
			return true, err
		}
	}
	chunks := max((len(buf)+rails*share-1)/max(rails*share, 1), 1)
	part := func(k, rail int) []byte {
		start := min((k*rails+rail)*share, len(buf))
		return buf[start:min(start+share, len(buf))]
	}
	receives, rootNode := root == engine.Everyone || root == m.rank, root
	if root != engine.Everyone {
		rootNode = m.nodeOf[root]
	}

	var in elem.Rows
	way := m.within.ResultWay(len(buf))
	for k := 0; ; k++ {
		for rail := 0; k >= 2 && receives && rail < rails; rail++ {
			if result := part(k-2, rail); rail != m.local {
				way.Copy(result, in.Data[rail*in.Stride+rail*share:])
			}
		}
		if k > chunks {
			return true, nil
		}
		out := m.stage(engine.Everyone, engine.Everyone, rails*share)
		for rail := range rails {
			if rail != m.local {
				copy(out[rail*share:], part(k, rail))
			}
		}
		if k >= 1 && m.local < rails {
			own, echo := part(k-1, m.local), []byte(nil)
			if receives {
				echo = own
			}
			err := m.rail.ReduceFolded(out[m.local*share:][:len(own)], echo, partial, m.operands(&in, m.local*share, own), r, rootNode)
			if err = m.across(err); err != nil {
				return true, err
			}
		}

		var rows *elem.Rows
		if k == 0 {
			rows, err = m.up()
		} else {
			rows, err = m.down()
		}
		if err != nil {
			return true, err
		}
		in = *rows
	}
}

// operands returns what lies at offset in each outbox of the node, with own as this member's.
func (m *Transport) operands(in *elem.Rows, offset int, own []byte) *elem.Rows {
	m.rows = elem.Rows{Stride: in.Stride, Count: len(m.members[m.home]), Own: own, OwnIndex: m.local}
	if m.rows.Count > 1 {
		m.rows.Data = in.Data[offset:]
	}
	return &m.rows
}

// ReduceScatter implements engine.Reducer. Window by window, a leader folds its
// node's operands for all members, and the leaders reduce-scatter that by node.
func (m *Transport) ReduceScatter(dst, src []byte, r elem.Reduction) (handled bool, err error) {
	partial, ok := withinNode(r)
	if !ok {
		return false, nil
	}
	limit := m.slot / m.size &^ (engine.BlockAlign - 1)
	for offset := 0; offset == 0 || offset < len(dst); offset += limit {
		size := min(limit, len(dst)-offset)
		window := func(member int) []byte { return src[member*len(dst)+offset:][:size] }
		out := m.stage(engine.Everyone, leader, m.size*size)
		for member := 0; m.local != leader && member < m.size; member++ {
			copy(out[member*size:], window(member))
		}
		in, err := m.up()
		if err != nil {
			return true, err
		}

		var results []byte
		if m.local == leader {
			// Each node's part is as long as the widest's. What fills it up is never used.
			part := m.widest * size
			packed := m.packed.Reserve(len(m.members) * part)
			for node, members := range m.members {
				for local, member := range members {
					partial.Fold(packed[node*part+local*size:][:size], nil, m.operands(in, member*size, window(member)))
				}
			}
			results = packed[m.home*part:][:part]
			if err := m.across(m.rail.ReduceScatterAs(results, packed, r)); err != nil {
				return true, err
			}
		}
		if err := m.spread(results, len(m.members[m.home])*size, size); err != nil {
			return true, err
		}
		copy(dst[offset:], m.rows.Row(m.local, size))
	}
	return true, nil
}
