package control

import (
	"runtime"
	"time"

	"github.com/lockstep/lockstep/internal/native/progress"
	"github.com/lockstep/lockstep/internal/proc/poll"
)

// A Sleeper is where a waiter sleeps once it has tired of polling.
type Sleeper interface {
	// PollFor is how long to poll first.
	PollFor() time.Duration
	// Sleep blocks for at most d. It must return early, or poll, if the awaited
	// condition may have come true at any time since the previous Sleep returned,
	// or since Await began.
	Sleep(d time.Duration)
}

const (
	// checkEvery is how often a waiter looks at the context, the deadline and its
	// peers. On a virtual machine, waking for that can cost 400 µs.
	checkEvery = 40 * time.Millisecond
	// progressEvery is how often a sleeper calls MPI while requests are outstanding.
	progressEvery = 100 * time.Microsecond
	// quickTurns is how many yields go without the clock. Most waits need no more.
	quickTurns = 4
	// shareEvery is how often a poller lets other goroutines run, where that wakes
	// another thread and so costs microseconds.
	shareEvery = time.Millisecond
)

// Await returns nil once ready has returned true, and an error if the current
// call has to be given up first. It yields the CPU between polls, and then sleeps
// in sleeper. peers are the members that a call between two ranks is waiting for; a
// collective waits for all.
func (m *Monitor) Await(ready func() bool, sleeper Sleeper, peers []int) error {
	m.peers = peers
	if ready() {
		return nil
	}
	pollFor, sharedAt := sleeper.PollFor(), time.Duration(0)
	for turn := 0; turn < quickTurns && pollFor > 0; turn++ {
		poll.Yield()
		if ready() {
			return nil
		}
	}
	start, w := time.Now(), &m.wait
	if !m.waited {
		m.waited, *w = true, wait{since: start, checkedAt: start, singleProc: runtime.GOMAXPROCS(0) == 1, pause: pause{answerAt: start}}
		m.table.Heartbeat()
	}
	defer m.hide()
	var suspect suspectedLoss
	_, polled := sleeper.(Poll)
	for !ready() {
		waited := time.Since(start)
		now := start.Add(waited)
		if now.Sub(w.checkedAt) >= checkEvery {
			progress.Advance() // even a finished blocking send may still be queued in MPI
			if f := m.check(now, &suspect); f != nil {
				if ready() { // a peer may have done its part just before it failed
					return nil
				}
				return m.fail(f)
			}
		}
		pause := checkEvery - now.Sub(w.checkedAt)
		if progress.Outstanding() {
			progress.Advance()
			pause = progressEvery
		}
		if waited >= pollFor {
			if polled {
				pause = min(pause, sleepAfter(waited))
			}
			sleeper.Sleep(pause)
			continue
		}
		if w.singleProc || waited-sharedAt >= shareEvery {
			runtime.Gosched()
			sharedAt = waited
		}
		poll.Yield()
	}
	return nil
}
