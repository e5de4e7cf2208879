package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"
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
	// A status that was received at most maxStatusAge before the query counts as an answer.
	maxStatusAge = 200 * time.Millisecond
	// frozenAfter is the silence after which a member in a call may be frozen.
	frozenAfter = 8 * checkEvery
	// A member is called frozen only once it has seemed so in steadyLooks looks. After a stall of
	// the whole machine, every member seems so to the first that runs again.
	steadyLooks = 10
	// answerAfterError is how long a silent member has to explain an error of the transport. After
	// an outage its control connection can stall for longer than queryWindow.
	answerAfterError = 4 * time.Second
)

const gaveNoAnswer = "gave no answer (frozen, or cut off by the network)"

type query struct {
	began, askedAt time.Time
	asked          []int // in the latest round, in rising order
	looks          int
	stuck          []int // at the latest look
	stuckSince     int   // the look at which they last changed
}

// stragglers sorts the members that a call waits for.
type stragglers struct {
	absent  []int // have not made the call
	stuck   []int // are in a call, and show no life
	silent  []int // do not answer
	behind  []int // wait in an earlier call, and so for one of the above
	waiting []int // wait in this call
	unseen  []int // cannot be reached, as the job has no control connections
}

// findStragglers returns who holds up the current call, or nil if it is too early to say.
func (m *Monitor) findStragglers(now time.Time) *stragglers {
	if !m.Header.Call.Collective() {
		return &stragglers{absent: m.awaited()}
	}
	// Answer early only if a rank is plainly absent. Otherwise wait out the window, since a
	// rank that has just frozen still looks alive.
	found, over := m.queryStragglers(now, m.others)
	if over || found.stuck == nil && found.silent == nil && (found.absent != nil || found.unseen != nil) {
		return found
	}
	return nil
}

// queryStragglers takes one more look at peers, and reports whether the window has closed.
func (m *Monitor) queryStragglers(now time.Time, peers []int) (found *stragglers, over bool) {
	q := &m.wait.query
	q.looks++
	if q.began.IsZero() {
		q.began, q.askedAt, q.asked = now, now, slices.Sorted(slices.Values(peers))
		m.table.AskViaRelays(peers)
	}
	found = new(stragglers)
	fresh := time.Since(q.began) + maxStatusAge
	for _, member := range peers {
		list := &found.waiting
		switch s := m.table.Status(member); {
		case s.Presence == Unseen:
			list = &found.unseen
		case m.Header.Call.Collective() && s.Position >= finished(m.seq):
			continue
		case s.Presence >= Left:
			list = &found.absent
		case s.Age > fresh:
			list = &found.silent
		case s.Position.betweenCalls():
			list = &found.absent
		case !s.Waits():
			list = &found.stuck
		case s.Position < entered(m.seq):
			list = &found.behind
		}
		*list = append(*list, member)
	}
	if now.Sub(q.askedAt) >= askEvery {
		m.askAgain(now, found)
	}
	return found, q.over(now, found.stuck)
}

// over reports whether the window has closed, after a look that found these members stuck.
func (q *query) over(now time.Time, stuck []int) bool {
	if !slices.Equal(stuck, q.stuck) {
		q.stuck, q.stuckSince = stuck, q.looks
	}
	open := now.Sub(q.began)
	steady := stuck == nil || q.looks-q.stuckSince >= steadyLooks || open >= 3*queryWindow
	// Few looks mean that this process was itself stopped, and could not hear the answers.
	return open >= queryWindow && q.looks > steadyLooks && steady
}

// askAgain renews the status of the members that are in doubt, or of all if none is. Only
// those that the previous round has not reached are asked one by one.
func (m *Monitor) askAgain(now time.Time, found *stragglers) {
	q := &m.wait.query
	doubtful := slices.Concat(found.stuck, found.silent)
	if doubtful == nil && m.Header.Call.Collective() {
		doubtful = slices.Concat(found.waiting, found.behind)
	}
	slices.Sort(doubtful)
	fresh := now.Sub(q.askedAt) + maxStatusAge
	var surveyed, unreached []int
	for _, member := range doubtful {
		if _, asked := slices.BinarySearch(q.asked, member); asked && m.table.Status(member).Age > fresh {
			unreached = append(unreached, member)
		} else {
			surveyed = append(surveyed, member)
		}
	}
	m.table.AskViaRelays(surveyed)
	m.table.AskDirectly(unreached)
	q.askedAt, q.asked = now, doubtful
}

// blame returns the world ranks that are missing, and says what became of them.
func (found *stragglers) blame(cfg *Config) (missing []int, who string) {
	absent := found.absent
	if absent == nil && found.stuck == nil && found.silent == nil {
		absent = found.behind
	}
	var parts []string
	for _, kind := range []struct {
		members []int
		fate    string
	}{
		{absent, "never arrived"},
		{found.stuck, "stopped in the middle of it"},
		{found.silent, gaveNoAnswer},
	} {
		if kind.members != nil {
			missing = append(missing, kind.members...)
			parts = append(parts, cfg.locate(cfg.world(kind.members...))+" "+kind.fate)
		}
	}
	switch {
	case missing != nil:
		return cfg.world(missing...), strings.Join(parts, ", and ")
	case found.unseen != nil:
		return nil, "no rank that shares memory with this one is late, so look among " + cfg.locate(cfg.world(found.unseen...))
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

// hungUp reports whether a peer has closed the connection that err is about.
func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// findCulprit takes one more look for the peer behind an error of the transport.
func (m *Monitor) findCulprit(cause error, looked time.Duration) (culprit *Failure, settled bool) {
	if len(m.others) == 0 {
		return nil, true
	}
	m.table.Heartbeat()
	found, over := m.queryStragglers(time.Now(), m.awaited())
	refusal, loss, _ := m.scan(m.awaited())
	switch first := cmp.Or(m.table.Failure(), refusal); {
	case first != nil:
		return first, true
	case looked < leastLag: // a dying process drops its connections one by one
	case loss != nil && loss.unsure && !over:
		m.table.AskDirectly([]int{slices.Index(m.cfg.Ranks, loss.Ranks[0])})
	case loss == nil && hungUp(cause) && !over: // on a busy host the rest of its connections can take long
	case loss != nil, found.silent == nil:
		return loss, true
	case over && looked >= answerAfterError:
		missing, who := (&stragglers{silent: found.silent}).blame(&m.cfg)
		return &Failure{Kind: TimedOut, Ranks: missing, Text: fmt.Sprintf("dist: %s cannot complete: %s: %v", m.call(), who, cause)}, true
	}
	return nil, false
}
