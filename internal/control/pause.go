package control

import "time"

// A call's timeout is paused while the call waits for an executor, directly or through other
// ranks. A waiter finds that out by a diagnosis, samplesPerTimeout times in a timeout and once
// more at its end. The time between two samples is paused if either of them says so.

const (
	samplesPerTimeout = 16
	leastSampleGap    = 100 * time.Millisecond
	// An error or a warning goes by a survey that is at most so old.
	freshSurvey = 100 * time.Millisecond
	// quickDiagnosis is how long most take. Waiting for that spares an error the next check.
	quickDiagnosis = checkEvery / 2
)

// A pause is what one call knows of the ranks behind its wait.
type pause struct {
	total time.Duration

	latest   diagnosis
	answerAt time.Time // of latest, or the start of the wait

	task    *Task // nil unless a diagnosis is under way
	pending *diagnosis
}

// sample keeps the pause up to date. elapsed is the time since the previous check.
func (m *Monitor) sample(now time.Time, elapsed time.Duration) {
	p := &m.wait.pause
	if p.latest.Executor != "" {
		p.total += elapsed
	}
	m.collectDiagnosis(now)
	gap := max(m.cfg.Timeout/samplesPerTimeout, leastSampleGap)
	stalled := m.shown.checks > 1
	if stalled && now.Sub(p.answerAt) >= gap && !untimed(m.ctx) {
		m.startDiagnosis(gap / 2)
	}
}

// startDiagnosis reports whether it has started one.
func (m *Monitor) startDiagnosis(maxAge time.Duration) bool {
	p := &m.wait.pause
	if m.detector == nil || p.task != nil {
		return false
	}
	id, pending := m.waiterID(), new(diagnosis)
	p.pending = pending
	p.task = Go(func() error {
		*pending = m.detector.diagnose(id, maxAge)
		return nil
	})
	return true
}

func (m *Monitor) collectDiagnosis(now time.Time) {
	p := &m.wait.pause
	if p.task == nil || !p.task.Done() {
		return
	}
	if p.latest.Executor == "" && p.pending.Executor != "" {
		p.total += now.Sub(p.answerAt)
		m.wait.dueAt, m.wait.query = time.Time{}, query{} // the call may have been about to time out
	}
	p.latest, p.answerAt, p.task = *p.pending, now, nil
}

// diagnosisFor returns a diagnosis for an error or a warning that fell due at the given time,
// or nil while that is under way. A sample that was under way then serves.
func (m *Monitor) diagnosisFor(due time.Time) *diagnosis {
	p := &m.wait.pause
	if m.detector == nil || p.answerAt.After(due) {
		return &p.latest
	}
	if m.startDiagnosis(freshSurvey) && p.task.WaitFor(quickDiagnosis) {
		m.collectDiagnosis(time.Now())
		return &p.latest
	}
	return nil
}

// overdue reports whether the current call has used up the group's timeout.
func (m *Monitor) overdue(now time.Time) bool {
	return now.Sub(m.wait.since)-m.wait.pause.total >= m.cfg.Timeout && !untimed(m.ctx)
}

// explain returns what an error or a warning adds to the names of the stragglers, or "".
func (d *diagnosis) explain() string {
	switch {
	case d.Executor != "":
		return "; the wait is for " + d.Executor + ", which is in the function of a PriorityExecution"
	case d.Cycle != "":
		return "; " + d.Cycle
	}
	return ""
}
