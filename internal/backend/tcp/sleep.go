package tcp

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/proc/linux"
)

// PollFor implements control.Sleeper. A wake-up costs tens to hundreds of microseconds,
// which only a wait much longer than a round trip can hide.
func (*comm) PollFor() time.Duration { return time.Millisecond }

// longWait is the sleep without any traffic after which being quiet counts for more than
// waking quickly.
const longWait = 20 * time.Millisecond

// Sleep implements control.Sleeper.
func (c *comm) Sleep(d time.Duration) {
	c.awaited, c.pollSet = c.awaited[:0], c.pollSet[:0]
	for _, l := range c.used {
		l.peer.mu.Lock()
		if l.unfinished > 0 && l.peer.socket != nil {
			c.awaited = append(c.awaited, l)
			c.pollSet = append(c.pollSet, l.peer.pollEntry())
		}
		l.peer.mu.Unlock()
	}
	block := ppoll
	if c.quietFor >= longWait && d >= longWait {
		block = park
	}
	start := time.Now()
	c.pollSet = c.waker.wait(c.pollSet, max(d, 0), block)
	c.quietFor += time.Since(start)
	// The caller may poll only some of its operations, and the others' sockets would stay ready.
	for i, l := range c.awaited {
		if c.pollSet[i].Revents != 0 {
			c.quietFor = 0
			l.advance()
		}
	}
}

// A waker lets any goroutine end one goroutine's wait for sockets. It has an eventfd only
// during a wait, so a group holds no descriptor.
type waker struct {
	// wake sets woken and then reads waiting, and wait does the reverse. So one sees the other.
	woken, waiting atomic.Bool

	mu    sync.Mutex // keeps event open while it is written
	event int
}

// wake ends the current wait, or else the next.
func (w *waker) wake() {
	if w.woken.Load() || w.woken.Swap(true) || !w.waiting.Load() {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting.Load() {
		increment := [8]byte{1}
		_, _ = unix.Write(w.event, increment[:]) // it fails only if the count is already high
	}
}

// wait blocks until a socket in set is ready, wake is called, or the time is over. It
// returns set, whose memory may have grown. The caller then looks at all that it awaits.
func (w *waker) wait(set []unix.PollFd, timeout time.Duration, block func([]unix.PollFd, time.Duration) bool) []unix.PollFd {
	if w.woken.Swap(false) {
		return set
	}
	event, err := linux.Eventfd()
	if err != nil {
		const withoutWaker = 2 * time.Millisecond // out of descriptors, which may pass
		if timeout == forever || timeout > withoutWaker {
			timeout = withoutWaker
		}
		ppoll(set, timeout)
		return set
	}
	set = append(set, unix.PollFd{Fd: int32(event), Events: unix.POLLIN})
	w.mu.Lock()
	w.event = event
	w.waiting.Store(true)
	w.mu.Unlock()
	if !w.woken.Load() {
		block(set, timeout)
	}
	w.mu.Lock()
	w.waiting.Store(false)
	w.mu.Unlock()
	w.woken.Store(false)
	_ = unix.Close(event)
	return set[:len(set)-1]
}
