package control

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/proc/poll"
)

// Before a collective names the ranks that hold it up, it queries all members. One
// that is merely late says so at once. One that is frozen or cut off shows only by its
// silence, so the query stays open until all are accounted for, or for queryWindow.

const (
	queryWindow = 1300 * time.Millisecond
	// askEvery is how often those that are not accounted for are asked again.
	askEvery = 350 * time.Millisecond
	// stillNew is the age up to which a status from before the query is good for it.
	stillNew = 200 * time.Millisecond
	// frozenAfter is the silence after which a member in a call may be frozen.
	frozenAfter = 8 * checkEvery
)

type query struct {
	began, askedAt time.Time
	asked          []int // in the latest round, in rising order
	looks          int
}

// stragglers sorts the members that a call waits for.
type stragglers struct {
	absent  []int // have not made the call
	stuck   []int // are in a call, and show no life
	silent  []int // do not answer
	behind  []int // wait in an earlier call, and so for one of the above
	waiting []int
	unseen  []int
}

// findStragglers returns who holds up the current call, or nil if it is too early to say.
func (m *Monitor) findStragglers(now time.Time) *stragglers {
	if !m.Header.Call.Collective() {
		return &stragglers{absent: m.awaited()}
	}
	// If all seem well, one may have frozen only just now.
	a, over := m.queryStragglers(now, m.others)
	if over || a.stuck == nil && a.silent == nil && (a.absent != nil || a.unseen != nil) {
		return a
	}
	return nil
}

// queryStragglers takes one more look at peers, and reports whether the window has closed.
func (m *Monitor) queryStragglers(now time.Time, peers []int) (a *stragglers, over bool) {
	r := &m.wait.query
	r.looks++
	if r.began.IsZero() {
		r.began, r.askedAt, r.asked = now, now, slices.Sorted(slices.Values(peers))
		m.table.Survey(peers)
	}
	a = new(stragglers)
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
		m.askAgain(now, a)
	}
	// Few looks mean that this process was itself stopped, and could not hear the answers.
	return a, now.Sub(r.began) >= queryWindow && r.looks > 10
}

// askAgain renews the status of the members that are in doubt, or of all if none is. Only
// those that the previous round has not reached are asked one by one.
func (m *Monitor) askAgain(now time.Time, a *stragglers) {
	r := &m.wait.query
	doubtful := slices.Concat(a.stuck, a.silent)
	if doubtful == nil && m.Header.Call.Collective() {
		doubtful = slices.Concat(a.waiting, a.behind)
	}
	slices.Sort(doubtful)
	fresh := now.Sub(r.askedAt) + stillNew
	var surveyed, unreached []int
	for _, member := range doubtful {
		if _, asked := slices.BinarySearch(r.asked, member); asked && m.table.Status(member).Age > fresh {
			unreached = append(unreached, member)
		} else {
			surveyed = append(surveyed, member)
		}
	}
	m.table.Survey(surveyed)
	m.table.Ask(unreached)
	r.askedAt, r.asked = now, doubtful
}

// blame returns the world ranks that are missing, and says what became of them.
func (a *stragglers) blame(cfg *Config) (missing []int, who string) {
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
	m.wait.query = query{}
	f := &Failure{Kind: Broken, cause: cause, Text: fmt.Sprintf("dist: %s failed on %s: %v", m.call(), m.self(), cause)}
	looked := -checkEvery
	_ = poll.Every(context.Background(), checkEvery, func() bool { // the query's window ends it
		looked += checkEvery
		culprit, settled := m.findCulprit(cause, looked)
		f = cmp.Or(culprit, f)
		return settled
	})
	return m.fail(f)
}

// findCulprit takes one more look for the peer behind an error of the transport.
func (m *Monitor) findCulprit(cause error, looked time.Duration) (culprit *Failure, settled bool) {
	if len(m.others) == 0 {
		return nil, true
	}
	m.table.Heartbeat()
	a, over := m.queryStragglers(time.Now(), m.awaited())
	refusal, loss, _ := m.scan(m.awaited())
	switch first := cmp.Or(m.table.Failure(), refusal); {
	case first != nil:
		return first, true
	case looked < leastLag: // a dying process drops its connections one by one
	case loss != nil && loss.unsure && !over:
		m.table.Ask([]int{slices.Index(m.cfg.Ranks, loss.Ranks[0])})
	case loss != nil, a.silent == nil:
		return loss, true
	case over:
		missing, who := (&stragglers{silent: a.silent}).blame(&m.cfg)
		return &Failure{Kind: TimedOut, Ranks: missing, Text: fmt.Sprintf("dist: %s cannot complete: %s: %v", m.call(), who, cause)}, true
	}
	return nil, false
}
