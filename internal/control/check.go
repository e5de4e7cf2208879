package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/proc"
)

const (
	// finishGrace is how long a call may go on after a member has failed in a later
	// one. That member had all it needed from this call, so the rest can finish too.
	finishGrace = time.Second
	// leastLag is how long a waiter allows for what a departed peer sent to arrive.
	leastLag = 3 * checkEvery
	// lastCallLag is that allowance in a call that some member has finished. One that
	// has gone without a word may have finished it too, as its last.
	lastCallLag = 8 * time.Second
	// retryWithin is how long a peer has to follow a message with a bad argument by another call.
	retryWithin = time.Second
)

// WarnAfter is how long a call waits before it warns. Only tests change it.
var WarnAfter = time.Minute

// A suspectedLoss is a loss that one Await does not believe yet. Its age is counted in
// checks, so that a time in which this process did not run is not held against a peer.
type suspectedLoss struct {
	loss     *Failure
	lag, age time.Duration
}

// check returns the reason to stop waiting, or nil.
func (m *Monitor) check(now time.Time, suspect *suspectedLoss) *Failure {
	m.table.Heartbeat()
	w, peers, collective := &m.wait, m.awaited(), m.Header.Call.Collective()
	waited := now.Sub(w.since)
	m.recorder.detail().waited = waited
	m.show()
	m.sample(now, now.Sub(w.checkedAt))
	w.checkedAt = now

	// Read the statuses first. A member that failed and then left has posted why.
	var refusal *Failure
	if now.Sub(w.scannedAt) >= scanEvery(len(peers)) {
		w.scannedAt = now
		if collective {
			m.table.Watch(waited, nil)
		} else {
			m.table.Watch(waited, peers)
		}
		refusal, suspect.loss, suspect.lag = m.scan(peers)
	}
	if f := m.table.Failure(); f != nil {
		if m.failureSeenAt.IsZero() {
			m.failureSeenAt = now
		}
		switch {
		case f.Seq > m.seq && collective && now.Sub(m.failureSeenAt) <= finishGrace:
		case f.Kind == Lost:
			suspect.loss, suspect.lag = f, leastLag
		default:
			return f
		}
	}
	if refusal != nil {
		return refusal
	}
	if f := m.checkSilence(now, !untimed(m.ctx)); f != nil {
		return f
	}
	if suspect.loss == nil {
		suspect.age = 0
	} else {
		suspect.age += checkEvery
	}
	if suspect.age > suspect.lag {
		return suspect.loss
	}

	switch err := ContextError(m.ctx); {
	case m.interrupted.Load():
		return m.cutShort()
	case err != nil && !errors.Is(err, context.DeadlineExceeded):
		return &Failure{Kind: Canceled, cause: err, Text: fmt.Sprintf("dist: %s was given up by %s: %v", m.call(), m.self(), err)}
	case err != nil, m.overdue(now):
		if suspect.loss != nil && !suspect.loss.unsure {
			return suspect.loss
		}
		return m.timedOut(now, err != nil)
	case waited >= WarnAfter && !w.warned:
		m.warn(now)
	}
	return m.deadlock(now)
}

// awaited returns the members that the current call is waiting for.
func (m *Monitor) awaited() []int {
	if m.Header.Call.Collective() || m.peers == nil {
		return m.others
	}
	return m.peers
}

// scanEvery returns how often to look at so many peers. Each costs a look at its status.
func scanEvery(peers int) time.Duration { return time.Duration(min(1+peers/16, 5)) * checkEvery }

// scan looks for a peer that has refused the current call, or has departed without
// doing its part. Of several that have departed it picks the one that is surest.
func (m *Monitor) scan(peers []int) (refusal, loss *Failure, lag time.Duration) {
	collective, anyDone, culprit, worst := m.Header.Call.Collective(), false, -1, Status{}
	for _, member := range peers {
		s := m.table.Status(member)
		if collective {
			if f := m.refusedBy(member, s.Refusal); f != nil {
				return f, nil, 0
			}
		}
		if !collective && s.BadMessage != "" && s.Presence == Present {
			loss, lag = m.absentAfter(member, s.BadMessage), retryWithin
			loss.unsure = true
		}
		done := collective && s.Position >= finished(m.seq)
		anyDone = anyDone || done
		if done || s.Presence < Left {
			continue
		}
		if collective && s.Final {
			s.Lag = 0
		}
		if culprit < 0 || s.Lag < worst.Lag || s.Lag == worst.Lag && s.Presence > worst.Presence {
			culprit, worst = member, s
		}
	}
	if culprit < 0 {
		return nil, loss, lag
	}
	if anyDone && !worst.Final {
		worst.Lag = lastCallLag
	}
	return nil, m.lost(culprit, &worst), max(worst.Lag, leastLag)
}

func (m *Monitor) cutShort() *Failure {
	return &Failure{Text: fmt.Sprintf("dist: %s was cut short: another goroutine on %s called Close or Finalize", m.call(), m.self())}
}

func (m *Monitor) lost(member int, s *Status) *Failure { return m.lostIn(m.call(), member, s) }

func (m *Monitor) lostIn(call string, member int, s *Status) *Failure {
	const hint = "; look for its own error, or for a signal such as the kernel's out-of-memory kill"
	how := "has ended" + hint
	switch {
	case s.Presence == Left:
		how = "has already closed the group or finalized; " + sameCalls
	case !s.Final:
		how = "has ended or finalized" + hint
	}
	ranks := m.cfg.world(member)
	return &Failure{
		Kind: Lost, Ranks: ranks, unsure: s.lacksGroup(),
		Text: fmt.Sprintf("dist: %s cannot complete: %s %s", call, m.cfg.locate(ranks), how),
	}
}

// timedOut returns the failure of a call that is past its deadline, or nil while it
// is still finding out who is missing.
func (m *Monitor) timedOut(now time.Time, byContext bool) *Failure {
	w := &m.wait
	w.dueAt = cmp.Or(w.dueAt, now)
	behind := m.diagnosisFor(w.dueAt)
	if !byContext && !m.overdue(now) { // the diagnosis has paused the timeout
		return nil
	}
	a := m.findStragglers(now)
	if a == nil || behind == nil {
		return nil
	}
	what, remedy := fmt.Sprint("timed out after ", m.cfg.Timeout), ""
	switch {
	case byContext:
		what = "reached its context's deadline"
	case behind.Cycle != "":
		remedy = "; reorder these calls, unless another goroutine was to end the wait"
	case m.Header.Call != Init:
		remedy = "; if that much waiting is normal, raise WithTimeout or LOCKSTEP_TIMEOUT"
	}
	missing, who := a.blame(&m.cfg)
	who += behind.explain()
	return &Failure{Kind: TimedOut, Ranks: missing, Text: fmt.Sprintf("dist: %s %s: %s%s", m.call(), what, who, remedy)}
}

// warn says who is holding the current call up, if no other rank on this node does.
func (m *Monitor) warn(now time.Time) {
	w, seq := &m.wait, uint64(0)
	if m.Header.Call.Collective() {
		seq = m.seq
	}
	w.warning = w.warning || m.table.Warn(seq)
	if !w.warning {
		w.warned = true
		return
	}
	w.warningAt = cmp.Or(w.warningAt, now)
	behind, a := m.diagnosisFor(w.warningAt), m.findStragglers(now)
	if a == nil || behind == nil {
		return
	}
	w.warned, w.query = true, query{}
	missing, who := a.blame(&m.cfg)
	who += behind.explain()
	// The ranks of a host that share no memory leave it to the first that waits.
	if m.cfg.Hosts != nil && slices.ContainsFunc(a.waiting, func(member int) bool {
		return member < m.cfg.Member && m.table.Status(member).Age > 0 && m.cfg.host(member) == m.cfg.host(m.cfg.Member)
	}) {
		return
	}
	if missing != nil || m.Header.Call > Finalize {
		slog.Warn(fmt.Sprintf("dist: %s has waited %v on %s: %s; to see where all ranks are, run distrun status %d on %s",
			m.call(), WarnAfter, m.self(), who, os.Getpid(), proc.Hostname()))
	}
}
