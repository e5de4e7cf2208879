package hierarchy

import (
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
)

// minShare is the least that repays a lane's further round trip.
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
// The buffer is cut into chunks, and a chunk into a share for each lane. An outbox has
// a place for each share. In the round of step k a member gives its operands for chunk
// k, and in its own lane's place the result for chunk k-1. So the lanes work on one
// chunk while the other members copy the previous one out and the next one in.
func (m *Transport) Reduce(buf []byte, r elem.Reduction, root int) (handled bool, err error) {
	partial, ok := withinNode(r)
	if !ok {
		return false, nil
	}
	lanes, share := 1, min(len(buf), m.slot)
	if least := min(minShare, m.slot/MaxLanes); m.lanes > 1 && len(buf) >= 2*least {
		lanes = min(m.lanes, len(buf)/least)
		share = min(len(buf)/lanes+engine.BlockAlign, m.slot/lanes) &^ (engine.BlockAlign - 1)
		// A lane would wait for ever for a node that is in a call with fewer lanes.
		if err := m.agree(); err != nil {
			return true, err
		}
	}
	chunks := max((len(buf)+lanes*share-1)/max(lanes*share, 1), 1)
	part := func(k, lane int) []byte {
		start := min((k*lanes+lane)*share, len(buf))
		return buf[start:min(start+share, len(buf))]
	}
	receives, rootNode := root == engine.Everyone || root == m.rank, root
	if root != engine.Everyone {
		rootNode = m.nodeOf[root]
	}

	var in elem.Rows
	way := m.within.ResultWay(len(buf))
	for k := 0; ; k++ {
		for lane := 0; k >= 2 && receives && lane < lanes; lane++ {
			if result := part(k-2, lane); lane != m.local {
				way.Copy(result, in.Data[lane*in.Stride+lane*share:])
			}
		}
		if k > chunks {
			return true, nil
		}
		out := m.stage(engine.Everyone, engine.Everyone, lanes*share)
		for lane := range lanes {
			if lane != m.local {
				copy(out[lane*share:], part(k, lane))
			}
		}
		if k >= 1 && m.local < lanes {
			own, echo := part(k-1, m.local), []byte(nil)
			if receives {
				echo = own
			}
			err := m.lane.ReduceFolded(out[m.local*share:][:len(own)], echo, partial, m.operands(&in, m.local*share, own), r, rootNode)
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
			if err := m.across(m.lane.ReduceScatterAs(results, packed, r)); err != nil {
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
