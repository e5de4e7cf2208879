package control

// A Subgroup is the part of a group that one transport connects: all of its members,
// those on one node, or one from each node. Its methods take ranks within it.
type Subgroup struct {
	*Monitor
	Rank, Size int
	Members    []int // by rank; nil if it is the whole group
	// Mismatch ends a round whose headers, one for each rank of the subgroup, differ.
	Mismatch func([]Header) error
}

// AllMembers returns the subgroup of all members.
func (m *Monitor) AllMembers() Subgroup {
	return Subgroup{Monitor: m, Rank: m.cfg.Member, Size: len(m.cfg.Ranks), Mismatch: m.Mismatch}
}

// Subgroup returns that of some members, among which this one has the given rank.
func (m *Monitor) Subgroup(rank int, members []int, mismatch func([]Header) error) Subgroup {
	return Subgroup{Monitor: m, Rank: rank, Size: len(members), Members: members, Mismatch: mismatch}
}

// Await is that of the Monitor.
func (s *Subgroup) Await(ready func() bool, sleeper Sleeper, peers []int) error {
	if s.Members != nil && peers != nil {
		members := make([]int, len(peers))
		for i, peer := range peers {
			members[i] = s.Members[peer]
		}
		peers = members
	}
	return s.Monitor.Await(ready, sleeper, peers)
}

// MessageMismatch is that of the Monitor.
func (s *Subgroup) MessageMismatch(sender, receiver int, sent, expected Message) error {
	if s.Members != nil {
		sender, receiver = s.Members[sender], s.Members[receiver]
	}
	return s.Monitor.MessageMismatch(sender, receiver, sent, expected)
}
