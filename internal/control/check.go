package control

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// finishGrace is how long a call may go on after a member has failed in a later
	// one. That member had all it needed from this call, so the rest can finish too.
	finishGrace = time.Second
	// frozenAfter is the silence after which a member inside a call counts as stuck.
	frozenAfter = 10 * checkEvery
)

// check returns the reason to stop waiting, or nil. peers is as for Await.
func (m *Monitor) check(now time.Time, peers []int) *Failure {
	m.board.Beat()
	collective := m.Header.Call.Collective()
	if collective {
		peers = m.others
	}
	// Read the statuses first. A member that failed and then left has posted why.
	statuses := m.statuses[:len(peers)]
	for i, member := range peers {
		statuses[i] = m.board.Status(member)
	}
	if f := m.board.Failure(); f != nil {
		if m.doomedSince.IsZero() {
			m.doomedSince = now
		}
		if f.Seq <= m.seq || !collective || now.Sub(m.doomedSince) > finishGrace {
			return f
		}
	}
	for i, s := range statuses {
		if collective {
			if f := m.refusedBy(peers[i], s.Refusal); f != nil {
				return f
			}
		}
		if s.Presence >= Left && (!collective || s.Position < finished(m.seq)) {
			return m.lost(peers[i], s.Presence)
		}
	}

	switch err := ContextError(m.ctx); {
	case m.interrupted.Load():
		return m.cutShort()
	case errors.Is(err, context.DeadlineExceeded):
		return m.timedOut("reached its context's deadline", "", peers, statuses)
	case err != nil:
		return &Failure{Kind: Canceled, cause: err, Text: fmt.Sprintf("dist: %s was given up by %s: %v", m.call(), m.self(), err)}
	case now.Sub(m.waitedSince) >= m.cfg.Timeout && !untimed(m.ctx):
		remedy := "; if that much waiting is normal, raise WithTimeout or LOCKSTEP_TIMEOUT"
		if m.Header.Call == Init {
			remedy = ""
		}
		return m.timedOut(fmt.Sprint("timed out after ", m.cfg.Timeout), remedy, peers, statuses)
	}
	return nil
}

func (m *Monitor) cutShort() *Failure {
	return &Failure{Text: fmt.Sprintf("dist: %s was cut short: another goroutine on %s called Close or Finalize", m.call(), m.self())}
}

func (m *Monitor) lost(member int, p Presence) *Failure {
	how := "has ended; look for its own error, or for a signal such as the kernel's out-of-memory kill"
	if p == Left {
		how = "has already closed the group or finalized; " + sameCalls
	}
	ranks := m.cfg.world(member)
	return &Failure{Kind: Lost, Ranks: ranks, Text: fmt.Sprintf("dist: %s cannot complete: %s %s", m.call(), m.cfg.locate(ranks), how)}
}

func (m *Monitor) timedOut(what, remedy string, peers []int, statuses []Status) *Failure {
	var absent, stuck, unseen []int
	for i, s := range statuses {
		switch {
		case !m.Header.Call.Collective(), s.Presence != Unseen && s.Position < entered(m.seq):
			absent = append(absent, peers[i])
		case s.Presence == Unseen:
			unseen = append(unseen, peers[i])
		case s.Position == entered(m.seq) && s.Silence > frozenAfter:
			stuck = append(stuck, peers[i])
		}
	}
	f := &Failure{Kind: TimedOut}
	who := "every rank arrived, but the data did not"
	switch {
	case absent != nil:
		f.Ranks = m.cfg.world(absent...)
		who = m.cfg.locate(f.Ranks) + " never arrived"
	case stuck != nil:
		f.Ranks = m.cfg.world(stuck...)
		who = m.cfg.locate(f.Ranks) + " stopped in the middle of it"
	case unseen != nil:
		who = "no rank that shares memory with this one is late, so look among " + m.cfg.locate(m.cfg.world(unseen...))
	}
	f.Text = fmt.Sprintf("dist: %s %s: %s%s", m.call(), what, who, remedy)
	return f
}
