package control

import (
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
}

// show publishes the current Await.
func (m *Monitor) show() {
	s := &m.shown
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.active {
		return
	}
	s.active, s.since, s.detail = true, m.wait.since, *m.recorder.detail()
	s.wait = Wait{Header: m.Header, Seq: m.seq, Peers: s.wait.Peers[:0]}
	if !m.Header.Call.Collective() {
		for _, member := range m.awaited() {
			s.wait.Peers = append(s.wait.Peers, m.cfg.Ranks[member])
		}
	}
}

func (s *shownWait) hide() {
	if s.active {
		s.mu.Lock()
		s.active = false
		s.mu.Unlock()
	}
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
