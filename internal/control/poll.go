package control

import (
	"time"

	"golang.org/x/sys/unix"
)

// A Poll is the Sleeper of a condition that cannot wake its waiter. Its value is the
// patience.
type Poll time.Duration

// PollFor implements Sleeper.
func (p Poll) PollFor() time.Duration { return time.Duration(p) }

// Sleep implements Sleeper. It blocks its thread, since a timer of Go's wakes several.
// A signal only makes the nap shorter.
func (Poll) Sleep(d time.Duration) {
	span := unix.NsecToTimespec(int64(d))
	_ = unix.Nanosleep(&span, nil)
}

const (
	shortestNap = 500 * time.Microsecond
	// napsPerCost keeps polling at 0.7% of a core.
	napsPerCost = 150
	// sideCosts bounds what a wake-up costs the process, in units of what it costs its own
	// thread. The runtime's threads wake with it; beyond that it is the program's work.
	sideCosts = 6
)

// A napper chooses how long one wait sleeps between polls. Every nap delays the answer,
// and a wake-up with its poll costs from 10 to 400 µs, depending on machine and library.
// So it measures that.
type napper struct{ thread, process, cost time.Duration }

// next returns the next nap, when the waiter's patience ran out idle ago.
func (n *napper) next(idle time.Duration) time.Duration {
	thread, process := cpuTime(unix.CLOCK_THREAD_CPUTIME_ID), cpuTime(unix.CLOCK_PROCESS_CPUTIME_ID)
	// The thread's share is absurd if the goroutine has moved to another.
	if own, all := thread-n.thread, process-n.process; n.process != 0 && own > 0 && own <= all+shortestNap {
		cost := min(all, sideCosts*own)
		n.cost = max(cost, n.cost-n.cost/8)
	}
	n.thread, n.process = thread, process
	return max(shortestNap, min(n.cost*napsPerCost, 2*idle), idle/16)
}

func cpuTime(clock int32) time.Duration {
	var ts unix.Timespec
	_ = unix.ClockGettime(clock, &ts) // both clocks always exist
	return time.Duration(ts.Nano())
}
