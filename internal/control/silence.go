package control

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"
)

// A rank that does not answer is stopped, or its host is gone. Only the member that watches
// it knows for how long, so that one ends the wait, and the failure spreads to the others.

const (
	// leastSilence is the shortest that ends a wait. Less may be a few lost packets.
	leastSilence = 5 * time.Second
	// silenceEvery is how often a waiter looks for silent peers.
	silenceEvery = 250 * time.Millisecond
)

// A silenceCheck is what one call remembers of its looks for silent peers.
type silenceCheck struct {
	lookedAt time.Time
	warned   bool
}

// SetTimeout replaces the group's timeout, between calls.
func (m *Monitor) SetTimeout(d time.Duration) { m.cfg.Timeout = d }

// checkSilence returns the failure of a call whose peer has been silent for too long, or nil.
// A call that is timed ends at its deadline in any case.
func (m *Monitor) checkSilence(now time.Time, timed bool) *Failure {
	c := &m.wait.silence
	if now.Sub(m.wait.since) < leastSilence || now.Sub(c.lookedAt) < silenceEvery {
		return nil
	}
	c.lookedAt = now
	limit := max(m.cfg.Timeout, leastSilence)
	hostLimit := max(cmp.Or(m.cfg.HostTimeout, limit), leastSilence)
	var frozen []int
	for _, member := range m.awaited() {
		switch s := m.table.Status(member); {
		case s.Presence != Present:
		case s.HostSilence >= hostLimit && (!timed || m.cfg.HostTimeout > 0):
			return m.lostHost(member, hostLimit)
		case s.HostSilence >= max(WarnAfter, leastSilence) && !c.warned:
			c.warned = true
			m.warnOfHost(member)
		case s.HostSilence == 0 && s.Unanswered >= limit && m.Header.Call == Finalize:
			frozen = append(frozen, member)
		}
	}
	if frozen == nil {
		return nil
	}
	ranks := m.cfg.world(frozen...)
	return &Failure{Kind: TimedOut, Ranks: ranks, Text: fmt.Sprintf(
		"dist: Finalize cannot complete: %s gave no answer for %v (frozen, or stopped in a debugger); to wait longer, raise WithTimeout or LOCKSTEP_TIMEOUT",
		m.cfg.locate(ranks), limit)}
}

func (m *Monitor) lostHost(member int, after time.Duration) *Failure {
	return &Failure{Kind: Lost, Ranks: m.cfg.world(member), Text: fmt.Sprintf("dist: %s cannot complete: %s", m.call(), m.silentHost(member, after))}
}

func (m *Monitor) warnOfHost(member int) {
	remedy := ""
	if m.cfg.HostTimeout == 0 {
		remedy = "; to end such a wait sooner, set LOCKSTEP_HOST_TIMEOUT"
	}
	slog.Warn(fmt.Sprintf("dist: %s is waiting: %s%s", m.call(), m.silentHost(member, max(WarnAfter, leastSilence)), remedy))
}

func (m *Monitor) silentHost(member int, d time.Duration) string {
	return fmt.Sprintf("the host of %s has not answered %s for %v; it has lost power, or the link between them is down",
		m.cfg.locate(m.cfg.world(member)), m.self(), d)
}

// AwaitClosing waits for t, which closes a library with all members once they have met in
// Finalize. It gives up only on one that is frozen or cut off. Unlike Await it never calls the
// library, and takes a member that has left for one that has finished.
func (m *Monitor) AwaitClosing(t *Task) error {
	const quiet = time.Second // most are over by then, and have cost no message
	m.wait = wait{since: time.Now()}
	for pause := quiet; !t.WaitFor(pause); pause = checkEvery {
		now := time.Now()
		m.table.Heartbeat()
		m.table.Watch(now.Sub(m.wait.since), nil)
		if f := cmp.Or(m.table.Failure(), m.checkSilence(now, false)); f != nil {
			return m.fail(f)
		}
	}
	return nil
}
