package control

// A Subgroup is the part of a group that one transport connects: all of its members,
// those on one node, or one from each node.
type Subgroup struct {
	*Monitor
	Rank, Size int // within the subgroup
	// Mismatch ends a round whose headers, one for each rank of the subgroup, differ.
	Mismatch func([]Header) error
}

// AllMembers returns the subgroup of all members.
func (m *Monitor) AllMembers() Subgroup {
	return Subgroup{Monitor: m, Rank: m.cfg.Member, Size: len(m.cfg.Ranks), Mismatch: m.Mismatch}
}
