package control

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/progress"
)

// A Bed is where a waiter sleeps once it has tired of polling.
type Bed interface {
	// Patience is how long to poll first.
	Patience() time.Duration
	// Sleep blocks for at most d. It must return early, or poll, if the awaited
	// condition may have come true at any time since the previous Sleep returned,
	// or since Await began.
	Sleep(d time.Duration)
}

const (
	// checkEvery is how often a waiter looks at the context, the deadline and its
	// peers.
	checkEvery = 20 * time.Millisecond
	// lostAfter is how many checks a waiter allows for what a departed peer sent to
	// arrive.
	lostAfter = 5
	// progressEvery is how often a sleeper calls MPI while requests are outstanding.
	progressEvery = 100 * time.Microsecond
	// shareEvery is how often a poller lets other goroutines run, where that wakes
	// another thread and so costs microseconds.
	shareEvery = time.Millisecond
)

// Await returns nil once ready has returned true, and an error if the current
// call has to be given up first. It yields the CPU between polls, and then sleeps
// in bed. peers are the members that a call between two ranks is waiting for; a
// collective waits for all.
func (m *Monitor) Await(ready func() bool, bed Bed, peers []int) error {
	if ready() {
		return nil
	}
	// Where ranks share CPUs, one turn is usually enough. Spare it the clock.
	if yield(); ready() {
		return nil
	}
	start := time.Now()
	if !m.waited {
		m.waited, m.waitedSince, m.checkedAt = true, start, start
	}
	patience, sharedAt, lostChecks := bed.Patience(), time.Duration(0), 0
	for !ready() {
		waited := time.Since(start)
		if now := start.Add(waited); now.Sub(m.checkedAt) >= checkEvery {
			m.checkedAt = now
			progress.Advance() // even a finished blocking send may still be queued in MPI
			switch f := m.check(now, peers); {
			case f == nil:
			case f.Kind == Lost && lostChecks < lostAfter:
				lostChecks++
			case ready(): // a peer may have done its part just before it failed
				return nil
			default:
				return m.fail(f)
			}
		}
		nap := checkEvery
		if progress.Outstanding() {
			progress.Advance()
			nap = progressEvery
		}
		if waited >= patience {
			bed.Sleep(nap)
			continue
		}
		if m.singleProc || waited-sharedAt >= shareEvery {
			runtime.Gosched()
			sharedAt = waited
		}
		yield()
	}
	return nil
}

// yield offers the CPU to another process. The raw form hides the call from Go's
// scheduler, which would otherwise start a thread to stand in for this one.
func yield() { _, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// A Poll is the Bed of a condition that cannot wake its waiter. Its value is the
// patience.
type Poll time.Duration

// Patience implements Bed.
func (p Poll) Patience() time.Duration { return time.Duration(p) }

// Sleep implements Bed.
func (Poll) Sleep(d time.Duration) { time.Sleep(min(d, time.Millisecond)) }
