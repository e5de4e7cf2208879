package hierarchy

import "github.com/lockstep/lockstep/internal/engine"

// Advance implements engine.Transport. A message within the node goes through shared memory.
func (t *Transport) Advance(m *engine.Transfer, alone bool) (bool, error) {
	peer := m.Peer
	if t.nodeOf[peer] != t.home {
		return t.flatNet.Advance(m, alone)
	}
	m.Peer = t.localRank(peer)
	moved, err := t.shared.Advance(m, alone)
	m.Peer = peer
	return moved, err
}

// Await implements engine.Transport.
func (t *Transport) Await(moved func() bool, peers []int) error {
	t.localPeers = t.localPeers[:0]
	for _, peer := range peers {
		if t.nodeOf[peer] == t.home {
			t.localPeers = append(t.localPeers, t.localRank(peer))
		}
	}
	switch len(t.localPeers) {
	case 0:
		return t.flatNet.Await(moved, peers)
	case len(peers):
		return t.shared.Await(moved, t.localPeers)
	}
	// Nothing wakes a sleeper for both levels.
	return t.flatNet.Poll(moved, peers)
}

// TakeUnreceived implements engine.Transport.
func (t *Transport) TakeUnreceived() []engine.Unreceived {
	all, members := t.node.TakeUnreceived(), t.membersOf(t.home)
	for i, m := range all {
		all[i].From, all[i].To = members[m.From], members[m.To]
	}
	return append(all, t.flatNet.TakeUnreceived()...)
}
