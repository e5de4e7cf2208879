package control

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Before a collective names the ranks that hold it up, it calls the roll. A member
// that is merely late says so at once. One that is frozen or cut off shows only by its
// silence, so the roll stays open until all are accounted for, or for rollWindow.

const (
	rollWindow = 1300 * time.Millisecond
	// askEvery is how often those that are not accounted for are asked again.
	askEvery = 350 * time.Millisecond
	// stillNew is the age up to which a status from before the roll is good for it.
	stillNew = 200 * time.Millisecond
	// frozenAfter is the silence after which a member in a call may be frozen.
	frozenAfter = 8 * checkEvery
)

type roll struct {
	began, askedAt time.Time
	looks          int
}

// An attendance sorts the members that a call waits for.
type attendance struct {
	absent  []int // have not made the call
	stuck   []int // are in a call, and show no life
	silent  []int // do not answer
	behind  []int // wait in an earlier call, and so for one of the above
	waiting []int
	unseen  []int
}

// attendance returns who holds up the current call, or nil if it is too early to say.
func (m *Monitor) attendance(now time.Time) *attendance {
	if !m.Header.Call.Collective() {
		return &attendance{absent: m.awaited()}
	}
	// If all seem well, one may have frozen only just now.
	a, over := m.callRoll(now, m.others)
	if over || a.stuck == nil && a.silent == nil && (a.absent != nil || a.unseen != nil) {
		return a
	}
	return nil
}

// callRoll takes one more look at peers, and reports whether the window has closed.
func (m *Monitor) callRoll(now time.Time, peers []int) (a *attendance, over bool) {
	r := &m.wait.roll
	r.looks++
	if r.began.IsZero() {
		r.began, r.askedAt = now, now
		m.table.Ask(peers)
	}
	a = new(attendance)
	fresh := time.Since(r.began) + stillNew
	for _, member := range peers {
		list := &a.waiting
		switch s := m.table.Status(member); {
		case s.Presence == Unseen:
			list = &a.unseen
		case m.Header.Call.Collective() && s.Position >= finished(m.seq):
			continue
		case s.Presence >= Left:
			list = &a.absent
		case s.Age > fresh:
			list = &a.silent
		case s.Position%2 == 0:
			list = &a.absent
		case !s.Waits():
			list = &a.stuck
		case s.Position < entered(m.seq):
			list = &a.behind
		}
		*list = append(*list, member)
	}
	if now.Sub(r.askedAt) >= askEvery {
		r.askedAt = now
		doubtful := slices.Concat(a.stuck, a.silent)
		if doubtful == nil && m.Header.Call.Collective() {
			doubtful = slices.Concat(a.waiting, a.behind)
		}
		m.table.Ask(doubtful)
	}
	// Few looks mean that this process was itself stopped, and could not hear the answers.
	return a, now.Sub(r.began) >= rollWindow && r.looks > 10
}

// blame returns the world ranks that are missing, and says what became of them.
func (a *attendance) blame(cfg *Config) (missing []int, who string) {
	absent := a.absent
	if absent == nil && a.stuck == nil && a.silent == nil {
		absent = a.behind
	}
	var parts []string
	for _, kind := range []struct {
		members []int
		fate    string
	}{
		{absent, "never arrived"},
		{a.stuck, "stopped in the middle of it"},
		{a.silent, "gave no answer (frozen, or cut off by the network)"},
	} {
		if kind.members != nil {
			missing = append(missing, kind.members...)
			parts = append(parts, cfg.locate(cfg.world(kind.members...))+" "+kind.fate)
		}
	}
	switch {
	case missing != nil:
		return cfg.world(missing...), strings.Join(parts, ", and ")
	case a.unseen != nil:
		return nil, "no rank that shares memory with this one is late, so look among " + cfg.locate(cfg.world(a.unseen...))
	}
	return nil, "every rank arrived, but the data did not"
}

// Fail ends the current call, and the group, with an error of the transport. Most
// such errors mean that a peer has died or failed, and a library seldom says which, or
// names one that only followed. So Fail first looks for that peer.
func (m *Monitor) Fail(cause error) error {
	if m.failed != nil {
		return m.failed
	}
	m.wait.roll = roll{}
	for looked := time.Duration(0); len(m.others) > 0; looked += checkEvery {
		m.table.Beat()
		a, over := m.callRoll(time.Now(), m.awaited())
		refusal, loss, _ := m.scan(m.awaited())
		switch first := m.table.Failure(); {
		case first != nil:
			return m.fail(first)
		case refusal != nil:
			return m.fail(refusal)
		case looked < leastLag: // a dying process drops its connections one by one
		case loss != nil && loss.unsure && !over:
			m.table.Ask([]int{slices.Index(m.cfg.Ranks, loss.Ranks[0])})
		case loss != nil:
			return m.fail(loss)
		case a.silent == nil:
			return m.broken(cause)
		case over:
			missing, who := (&attendance{silent: a.silent}).blame(&m.cfg)
			return m.fail(&Failure{Kind: TimedOut, Ranks: missing, Text: fmt.Sprintf("dist: %s cannot complete: %s: %v", m.call(), who, cause)})
		}
		time.Sleep(checkEvery)
	}
	return m.broken(cause)
}

func (m *Monitor) broken(cause error) error {
	return m.fail(&Failure{Kind: Broken, cause: cause, Text: fmt.Sprintf("dist: %s failed on %s: %v", m.call(), m.self(), cause)})
}
