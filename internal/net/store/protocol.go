package store

import (
	"context"
	"fmt"

	"github.com/lockstep/lockstep/internal/net/protocol"
)

// leaderKey holds the leader's entry. The builds of protocol.First do not set it.
const leaderKey = "leader"

// meetLeader learns who leads the rendezvous. A leader of protocol.First would take no notice
// of a newer entry's protocol. It does refuse an invalid rank, and tells all ranks that entry's
// process, so the explanation goes there.
func (s *Session) meetLeader(ctx context.Context, me *entry) error {
	if me.Protocol == 0 {
		return nil
	}
	found, err := s.store.Check(ctx, s.key(leaderKey))
	switch {
	case err != nil:
		return err
	case !found:
		conflict := protocol.Conflict("the leading rank", protocol.First, name(*me), me.Protocol)
		me.Process, me.Rank = conflict+". So that process", -1
		return nil
	}
	leader, err := fetch[entry](ctx, s.rendezvous, leaderKey)
	s.leader = LostError{Rank: leader.Rank, Process: leader.Process}
	return err
}

func protocolConflict(leader, e entry) string {
	return protocol.Conflict(name(leader), max(leader.Protocol, protocol.First), name(e), max(e.Protocol, protocol.First))
}

func name(e entry) string { return fmt.Sprintf("rank %d (%s)", e.Rank, e.Process) }
