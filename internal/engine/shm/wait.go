package shm

import (
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/internal/proc/linux"
)

// awaitCounter waits until peer has raised a counter to want.
func (m *Transport) awaitCounter(peer int, c *atomic.Uint64, want uint64) error {
	for range m.tuning.Spins {
		if c.Load() >= want {
			return nil
		}
		relax()
	}
	return m.await(func() bool { return c.Load() >= want }, wakerOf(peer), nil)
}

// Await implements engine.Transport.
func (m *Transport) Await(moved func() bool, peers []int) error {
	for range m.tuning.Spins {
		if moved() {
			return nil
		}
		relax()
	}
	if len(peers) == 1 {
		return m.await(moved, wakerOf(peers[0]), peers)
	}
	return m.await(moved, anyone, peers)
}

func (m *Transport) await(ready func() bool, waker uint32, peers []int) error {
	m.sleeper.waker = waker
	err := m.monitor.Await(ready, &m.sleeper, peers)
	m.sleeper.disarm()
	return err
}

// A sleeper lets a rank sleep on a futex until a peer has published something.
//
// A rank's futex is zero while it is awake. To sleep it counts itself
// among the sleepers, stores which peer it awaits, and looks at its condition once
// more. A peer publishes first and looks for sleepers second. So either the
// sleeper sees what was published, or the peer sees the sleeper.
type sleeper struct {
	sleepers *counter
	flags    []rankFlags
	rank     int
	waker    uint32 // wakerOf the awaited rank, or anyone
	armed    bool
	yieldFor time.Duration
}

const anyone = ^uint32(0)

func wakerOf(rank int) uint32 { return uint32(rank) + 1 }

// PollFor implements control.Sleeper.
func (s *sleeper) PollFor() time.Duration { return s.yieldFor }

// Sleep implements control.Sleeper.
func (s *sleeper) Sleep(d time.Duration) {
	word := &s.flags[s.rank].futex
	if !s.armed {
		s.armed = true
		s.sleepers.Add(1)
	}
	if word.Swap(s.waker) != s.waker {
		return // to look once more
	}
	// Every outcome, a timeout or a signal too, leads to another look.
	linux.FutexWait(word, s.waker, d)
}

func (s *sleeper) disarm() {
	if s.armed {
		s.armed = false
		s.flags[s.rank].futex.Store(0)
		s.sleepers.Add(^uint64(0))
	}
}

// wakePeers must follow every store that a peer may be waiting for.
func (s *sleeper) wakePeers() {
	if s.sleepers.Load() != 0 {
		s.wakeSleepers()
	}
}

func (s *sleeper) wakeSleepers() {
	for i := range s.flags {
		word := &s.flags[i].futex
		waker := word.Load()
		awaitsThis := waker == anyone || waker == wakerOf(s.rank)
		if i != s.rank && awaitsThis && word.CompareAndSwap(waker, 0) {
			linux.FutexWake(word)
		}
	}
}
