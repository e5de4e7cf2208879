package control

// A Party is the part of a group that one medium connects: all of its members,
// those on one node, or one from each node.
type Party struct {
	*Monitor
	Rank, Size int // within the party
	// Mismatch ends a round whose headers, one for each rank of the party, differ.
	Mismatch func([]Header) error
}

// Whole returns the party of all members.
func (m *Monitor) Whole() Party {
	return Party{Monitor: m, Rank: m.cfg.Member, Size: len(m.cfg.Ranks), Mismatch: m.Mismatch}
}
