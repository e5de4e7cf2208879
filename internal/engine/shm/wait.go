package shm

import (
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// awaitCounter waits until peer has raised a counter to want.
func (m *Transport) awaitCounter(peer int, c *atomic.Uint64, want uint64) error {
	for range m.tuning.Spins {
		if c.Load() >= want {
			return nil
		}
		relax()
	}
	return m.await(func() bool { return c.Load() >= want }, uint32(peer)+1, nil)
}

// Await implements collective.Transport.
func (m *Transport) Await(moved func() bool, peers []int) error {
	for range m.tuning.Spins {
		if moved() {
			return nil
		}
		relax()
	}
	if len(peers) == 1 {
		return m.await(moved, uint32(peers[0])+1, peers)
	}
	return m.await(moved, anyone, peers)
}

func (m *Transport) await(ready func() bool, ringer uint32, peers []int) error {
	m.bell.ringer = ringer
	err := m.monitor.Await(ready, &m.bell, peers)
	m.bell.disarm()
	return err
}

// A bell lets a rank sleep on a futex until a peer has published something.
//
// The word in a rank's desk is zero while it is awake. To sleep it counts itself
// among the sleepers, stores whose ring it wants, and looks at its condition once
// more. A peer publishes first and looks for sleepers second. So either the
// sleeper sees what was published, or the peer sees the sleeper.
type bell struct {
	sleepers *counter
	desks    []desk
	rank     int
	ringer   uint32 // one more than the awaited rank, or anyone
	armed    bool
	patience time.Duration
}

const anyone = ^uint32(0)

// PollFor implements control.Sleeper.
func (b *bell) PollFor() time.Duration { return b.patience }

// Sleep implements control.Sleeper.
func (b *bell) Sleep(d time.Duration) {
	word := &b.desks[b.rank].bell
	if !b.armed {
		b.armed = true
		b.sleepers.Add(1)
	}
	if word.Swap(b.ringer) != b.ringer {
		return // to look once more
	}
	// Every outcome, a timeout or a signal too, leads to another look.
	timeout := unix.NsecToTimespec(int64(d))
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWait, uintptr(b.ringer), uintptr(unsafe.Pointer(&timeout)), 0, 0)
}

func (b *bell) disarm() {
	if b.armed {
		b.armed = false
		b.desks[b.rank].bell.Store(0)
		b.sleepers.Add(^uint64(0))
	}
}

// ring must follow every store that a peer may be waiting for.
func (b *bell) ring() {
	if b.sleepers.Load() != 0 {
		b.wake()
	}
}

func (b *bell) wake() {
	for i := range b.desks {
		word := &b.desks[i].bell
		if w := word.Load(); i != b.rank && (w == anyone || w == uint32(b.rank)+1) && word.CompareAndSwap(w, 0) {
			// Waking never blocks, so Go's scheduler need not know.
			_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWake, 1)
		}
	}
}

// The futex operations, in the forms that work between processes.
const (
	futexWait = 0
	futexWake = 1
)
