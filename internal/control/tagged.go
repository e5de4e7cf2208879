package control

import (
	"cmp"
	"fmt"
	"slices"
)

// Tagged messages are not among a Monitor's calls, since they go on beside them. The methods here
// end the group for such a message, and return its error. Any goroutine may call them.

// AnyPeer is the Peer of a receive from any member.
const AnyPeer = -1

// A Tagged names a tagged message.
type Tagged struct {
	Call Call // StartSend or StartRecv
	Peer int  // a member, or AnyPeer
	Tag  int
}

// Describe names t with world ranks: "StartRecv from rank 3 with tag 7".
func (c *Config) Describe(t Tagged) string {
	peer := "from any rank"
	switch {
	case t.Call == StartSend:
		peer = fmt.Sprint("to rank ", c.Ranks[t.Peer])
	case t.Peer != AnyPeer:
		peer = fmt.Sprint("from rank ", c.Ranks[t.Peer])
	}
	return fmt.Sprintf("%v %s with tag %d", t.Call, peer, t.Tag)
}

func (m *Monitor) taggedCall(t Tagged) string { return m.cfg.Describe(t) + " on group " + m.cfg.Label }

// post is fail for any goroutine. This member's calls find the failure on the table.
func (m *Monitor) post(f *Failure) error {
	f.Seq = m.Entered() + 1
	m.table.Post(f)
	if f.cause == nil {
		f = cmp.Or(m.table.Failure(), f)
	}
	return m.observed(f)
}

func (m *Monitor) observed(f *Failure) error {
	if m.observer != nil {
		m.observer.Failed(f)
	}
	return f.err()
}

// PostedError returns the error of the group's failure, or nil.
func (m *Monitor) PostedError() error {
	if f := m.table.Failure(); f != nil {
		return m.observed(f)
	}
	return nil
}

// TaggedMismatch is for a message that does not suit the receive that it has matched.
func (m *Monitor) TaggedMismatch(t Tagged, sent, room Message) error {
	return m.post(&Failure{
		Kind: Mismatched, Ranks: slices.Compact(m.cfg.world(t.Peer, m.cfg.Member)),
		Text: fmt.Sprintf("dist: %s: rank %d sent %v, but rank %d has room for %v; give the receive the same type, and at least that length",
			m.taggedCall(t), m.cfg.Ranks[t.Peer], sent, m.cfg.Ranks[m.cfg.Member], room),
	})
}

// TaggedTimeout is for a message that has outlasted the group's timeout or its context's deadline.
func (m *Monitor) TaggedTimeout(t Tagged, byContext bool) error {
	what, remedy := fmt.Sprint("timed out after ", m.cfg.Timeout), ", or if that much waiting is normal, raise WithTimeout or LOCKSTEP_TIMEOUT"
	if byContext {
		what, remedy = "reached its context's deadline", ""
	}
	missing, who := m.cfg.world(m.others...), "no rank sent it"
	if t.Peer != AnyPeer {
		missing = m.cfg.world(t.Peer)
		who = m.cfg.locate(missing) + " did not send it"
	}
	if t.Call == StartSend {
		who = m.cfg.locate(missing) + " did not receive it"
	}
	return m.post(&Failure{
		Kind: TimedOut, Ranks: missing,
		Text: fmt.Sprintf("dist: %s %s on %s: %s; check that both sides give the same tag%s", m.taggedCall(t), what, m.self(), who, remedy),
	})
}

// TaggedLost is for a message that needs a member which has departed.
func (m *Monitor) TaggedLost(t Tagged, member int, s *Status) error {
	return m.post(m.lostIn(m.taggedCall(t), member, s))
}

// TaggedSilence returns nil unless the host of a member that a message needs has been silent for HostTimeout.
func (m *Monitor) TaggedSilence(t Tagged, member int, s *Status) error {
	limit := max(m.cfg.HostTimeout, leastSilence)
	if m.cfg.HostTimeout == 0 || s.Presence != Present || s.HostSilence < limit {
		return nil
	}
	return m.post(&Failure{Kind: Lost, Ranks: m.cfg.world(member), Text: fmt.Sprintf("dist: %s cannot complete: %s", m.taggedCall(t), m.silentHost(member, limit))})
}

// TaggedBroken is for an error of the transport that no departure explains.
func (m *Monitor) TaggedBroken(t Tagged, cause error) error {
	return m.post(&Failure{Kind: Broken, cause: cause, Text: fmt.Sprintf("dist: %s failed on %s: %v", m.taggedCall(t), m.self(), cause)})
}

// TaggedCanceled is for a message whose context was canceled.
func (m *Monitor) TaggedCanceled(t Tagged, cause error) error {
	return m.post(&Failure{Kind: Canceled, cause: cause, Text: fmt.Sprintf("dist: %s was given up by %s: %v", m.taggedCall(t), m.self(), cause)})
}

// TaggedWithdrawn is TaggedCanceled for a receive that had not matched. The group goes on.
func (m *Monitor) TaggedWithdrawn(t Tagged, cause error) error {
	return fmt.Errorf("dist: %s was withdrawn: %w", m.taggedCall(t), cause)
}

// TaggedCutShort is for the messages that are unfinished when this member leaves. The group goes on.
func (m *Monitor) TaggedCutShort() error {
	return fmt.Errorf("dist: a tagged message on group %s was cut short: %s called Close or Finalize; Wait for it first", m.cfg.Label, m.self())
}
