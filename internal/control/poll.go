package control

import (
	"time"

	"golang.org/x/sys/unix"
)

// A Poll is the Sleeper of a condition that cannot wake its waiter. Its value is the
// pollFor.
type Poll time.Duration

// PollFor implements Sleeper.
func (p Poll) PollFor() time.Duration { return time.Duration(p) }

// Sleep implements Sleeper. It blocks its thread, since a timer of Go's wakes several.
// A signal only makes the pause shorter.
func (Poll) Sleep(d time.Duration) {
	span := unix.NsecToTimespec(int64(d))
	_ = unix.Nanosleep(&span, nil)
}

const (
	shortestSleep = 500 * time.Microsecond
	// sleepPerCost keeps polling at 0.7% of a core.
	sleepPerCost = 150
	// sideCosts bounds what a wake-up costs the process, in units of what it costs its own
	// thread. The runtime's threads wake with it; beyond that it is the program's work.
	sideCosts = 6
)

// A pollPacer chooses how long one wait sleeps between polls. Every pause delays the answer,
// and a wake-up with its poll costs from 10 to 400 µs, depending on machine and library.
// So it measures that.
type pollPacer struct{ thread, process, cost time.Duration }

// next returns the next pause, when the waiter's pollFor ran out idle ago.
func (n *pollPacer) next(idle time.Duration) time.Duration {
	thread, process := cpuTime(unix.CLOCK_THREAD_CPUTIME_ID), cpuTime(unix.CLOCK_PROCESS_CPUTIME_ID)
	// The thread's share is absurd if the goroutine has moved to another.
	if own, all := thread-n.thread, process-n.process; n.process != 0 && own > 0 && own <= all+shortestSleep {
		cost := min(all, sideCosts*own)
		n.cost = max(cost, n.cost-n.cost/8)
	}
	n.thread, n.process = thread, process
	return max(shortestSleep, min(n.cost*sleepPerCost, 2*idle), idle/16)
}

func cpuTime(clock int32) time.Duration {
	var ts unix.Timespec
	_ = unix.ClockGettime(clock, &ts) // both clocks always exist
	return time.Duration(ts.Nano())
}
