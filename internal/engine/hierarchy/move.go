package hierarchy

import (
	"slices"

	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
)

// In a node of two, a member may write over a block as soon as it has read it. So a
// leader never reads its own outbox after a round: it works in memory of its own.

// flat reports whether a round goes from member to member.
func flat(r *engine.Route) bool { return r.Personal || r.To != engine.Everyone }

// Outbox implements engine.Transport.
func (m *Transport) Outbox(r *engine.Route) []byte {
	switch {
	case flat(r):
		return m.Transport.Outbox(r)
	case m.local == leader:
		m.staged = m.sorted.Reserve(r.Block)
	case r.From == engine.Everyone:
		m.staged = m.stage(engine.Everyone, leader, r.Block)
	case r.From == m.rank:
		m.staged = m.stage(m.local, engine.Everyone, r.Block)
	default:
		m.staged = nil
	}
	return m.staged
}

// Deliver implements engine.Transport.
func (m *Transport) Deliver(r *engine.Route) (*elem.Rows, error) {
	switch {
	case flat(r):
		if err := m.agree(); err != nil {
			return nil, err
		}
		return m.Transport.Deliver(r)
	case r.From == engine.Everyone:
		return &m.rows, m.allGather(r)
	}
	return &m.rows, m.broadcast(r)
}

// broadcast needs only one round in each node once the members agree. The root then
// fills the next block, and the others read the last, while the leaders trade this one.
func (m *Transport) broadcast(r *engine.Route) error {
	source, first := m.nodeOf[r.From], !m.agreed
	block := m.staged
	if source == m.home {
		root := slices.Index(m.members[source], r.From)
		if m.local != root {
			m.stage(root, engine.Everyone, r.Block)
		} else if root == leader {
			copy(m.stage(root, engine.Everyone, r.Block), block)
		}
		in, err := m.up()
		if err != nil {
			return err
		}
		switch m.local {
		case root:
		case leader:
			copy(block, in.Row(root, r.Block))
		default:
			block = in.Row(root, r.Block)
		}
	} else if first {
		m.stage(engine.Everyone, engine.Everyone, 0)
		if _, err := m.up(); err != nil {
			return err
		}
	}
	if m.local == leader {
		if err := m.across(m.rail.Broadcast(block, source)); err != nil {
			return err
		}
	}
	if source == m.home && !first {
		m.rows = elem.Rows{Data: block}
		return nil
	}
	return m.spread(block, r.Block, 0)
}

// spread hands size bytes of the leader's result to its node, as rows of the given stride.
func (m *Transport) spread(result []byte, size, stride int) error {
	if out := m.stage(leader, engine.Everyone, size); m.local == leader {
		copy(out, result)
	}
	in, err := m.down()
	if err == nil && m.local != leader {
		result = in.Row(leader, size)
	}
	m.rows = elem.Rows{Data: result, Stride: stride}
	return err
}

func (m *Transport) allGather(r *engine.Route) error {
	if m.local == leader {
		m.stage(engine.Everyone, leader, r.Block)
	}
	in, err := m.up()
	var all []byte
	if err == nil && m.local == leader {
		all, err = m.tradeBlocks(r, in)
	}
	if err != nil {
		return err
	}
	return m.spread(all, m.size*r.Block, r.Block)
}

// tradeBlocks returns the blocks of all members in rank order, given those of this node.
func (m *Transport) tradeBlocks(r *engine.Route, in *elem.Rows) ([]byte, error) {
	used := func(member int) int {
		if r.Received != nil {
			return r.Received[member]
		}
		return r.Block
	}
	longest := 0
	for node, members := range m.members {
		m.bounds[node+1] = m.bounds[node]
		for _, member := range members {
			m.bounds[node+1] += used(member)
		}
		longest = max(longest, m.bounds[node+1]-m.bounds[node])
	}
	packed := m.packed.Reserve(m.size * r.Block)
	ours := packed[m.bounds[m.home]:m.bounds[m.home+1]]
	end := copy(ours, m.staged[:used(m.rank)])
	for local := 1; local < len(m.members[m.home]); local++ {
		end += copy(ours[end:], in.Row(local, used(m.members[m.home][local])))
	}
	if err := m.across(m.rail.Gather(engine.Uneven(packed, m.bounds), ours, longest, engine.Everyone)); err != nil {
		return nil, err
	}
	if r.Received == nil && slices.IsSorted(m.nodeOf) {
		return packed, nil
	}
	sorted := m.sorted.Reserve(len(packed))
	for _, members := range m.members {
		for _, member := range members {
			packed = packed[copy(sorted[member*r.Block:], packed[:used(member)]):]
		}
	}
	return sorted, nil
}
