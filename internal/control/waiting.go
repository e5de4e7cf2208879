package control

import (
	"fmt"
	"slices"
	"sync"
	"time"
)

// A Wait is a running call that is waiting for other members.
type Wait struct {
	Header Header
	// Seq is the number of a collective, and otherwise that of the member's latest. A collective
	// waits for the members whose Entered is below it.
	Seq    uint64
	Waited time.Duration // in this call
	Peers  []int         // the world ranks that another call waits for
	Site   string        // the program's file and line, if they are known
}

// A shownWait is the current Await, as other goroutines see it. A waiter fills it in at
// its first check, so a call that never waits that long does not touch it.
type shownWait struct {
	mu     sync.Mutex
	active bool // only the waiter writes it
	wait   Wait
	since  time.Time
	detail detail

	await, checks uint64 // the number of this Await among those shown, and its checks so far
	needs         []need
	deadline      bool
}

// show publishes the current Await.
func (m *Monitor) show() {
	s := &m.shown
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.active {
		s.checks++
		return
	}
	s.await, s.checks, s.needs = s.await+1, 1, s.needs[:0]
	_, s.deadline = m.ctx.Deadline()
	s.active, s.since, s.detail = true, m.wait.since, *m.recorder.detail()
	s.wait = Wait{Header: m.Header, Seq: m.seq, Peers: s.wait.Peers[:0]}
	if !m.Header.Call.Collective() {
		for _, member := range m.awaited() {
			s.wait.Peers = append(s.wait.Peers, m.cfg.Ranks[member])
		}
		m.listNeeds()
	}
}

func (m *Monitor) listNeeds() {
	add := func(peer int, kind needKind, number uint64) {
		m.shown.needs = append(m.shown.needs, need{m.id, m.cfg.Member, m.cfg.Ranks[peer], kind, number})
	}
	switch {
	case m.detector == nil:
	case m.Header.Call == PriorityExecution:
		add(m.peers[0], needOutcome, 0)
	default:
		m.messages.Unfinished(func(peer int, send bool, number uint64) {
			if send {
				add(peer, needRecv, number)
			} else {
				add(peer, needSend, number)
			}
		})
	}
}

// hide ends what show has begun.
func (m *Monitor) hide() {
	if s := &m.shown; s.active {
		m.search.stop()
		s.mu.Lock()
		s.active = false
		s.mu.Unlock()
	}
}

func (m *Monitor) waiterID() waiterID {
	return waiterID{m.cfg.Ranks[m.cfg.Member], m.id, m.shown.await}
}

// waiter is Waiting for a Detector. It also says when the call began to wait.
func (m *Monitor) waiter() (w waiter, since time.Time, waits bool) {
	s := &m.shown
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.active {
		return w, since, false
	}
	w = waiter{
		waiterID: m.waiterID(), Checks: s.checks, Call: s.wait.Header.Call.String(), Site: s.detail.site(), Label: m.cfg.Label,
		Needs: slices.Clone(s.needs), Deadline: s.deadline,
	}
	if s.wait.Header.Call.Collective() {
		w.Collective = s.wait.Seq
		w.Call += fmt.Sprint(" #", w.Collective)
	}
	return w, s.since, true
}

// Waiting returns this member's running call, if that is waiting and has done so for
// checkEvery or more. Any goroutine may call it.
func (m *Monitor) Waiting() (w Wait, waits bool) {
	s := &m.shown
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.active {
		return Wait{}, false
	}
	w = s.wait
	w.Waited, w.Peers, w.Site = time.Since(s.since), slices.Clone(w.Peers), s.detail.site()
	return w, true
}

// Entered returns the number of the latest collective that this member has begun, to any
// goroutine. The word is read as it is written: see Signals.
//
//go:norace
func (m *Monitor) Entered() uint64 { return m.seq }
