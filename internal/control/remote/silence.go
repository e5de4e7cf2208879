package remote

import (
	"time"

	"github.com/lockstep/lockstep/internal/control"
)

const (
	// recheckEvery is how often a waiter asks a rank that is late, to see that it still answers.
	recheckEvery = time.Second
	// probeAfter is how long a question goes unanswered before the rank's host is probed.
	probeAfter = 500 * time.Millisecond
	// longestStep is the most that silence grows between two looks. In a longer gap this
	// process may itself have been stopped.
	longestStep = time.Second
)

// A Prober returns, without blocking, for how long the host of a world rank has not answered.
// It is called again and again for as long as that matters.
type Prober func(rank int) time.Duration

// ProbeWith lets the agent tell a lost host from a stopped rank.
func (a *Agent) ProbeWith(p Prober) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.probe = p
}

// A silence is how long a watched rank, and its host, have not answered in the current wait.
type silence struct {
	rank, host time.Duration
	lookedAt   time.Time
}

// measureSilence takes one more look at a world rank that this member watches.
func (b *Table) measureSilence(rank int, waited time.Duration) {
	k, now := b.of(rank), time.Now()
	s := &k.silence
	step := now.Sub(s.lookedAt)
	if step > waited || k.heardAt.After(s.lookedAt) || k.heardAt.After(k.askedAt) || k.status.Final || b.agent.gone[rank] {
		*s = silence{lookedAt: now}
		return
	}
	s.rank, s.lookedAt = s.rank+min(step, longestStep), now
	if s.rank >= probeAfter && b.agent.probe != nil {
		s.host = b.agent.probe(rank)
	}
}

// addTo shows the silence in a status, unless nobody measures it any more.
func (s *silence) addTo(status *control.Status) {
	if s.rank > 0 && time.Since(s.lookedAt) < longestStep {
		status.Unanswered, status.HostSilence = s.rank, s.host
	}
}
