package testjob

import (
	"sync"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/internal/proc/linux"
)

// Load returns the share of a core that this process uses while f runs.
func Load(f func()) float64 {
	used := func() time.Duration {
		var usage syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only on bad arguments
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	before, start := used(), time.Now()
	f()
	return float64(used()-before) / float64(time.Since(start))
}

// LeastLoad returns the least Load of some calls of f. Other work, such as a collection, can
// only add to what a waiter uses.
func LeastLoad(calls int, f func()) float64 {
	least := Load(f)
	for range calls - 1 {
		least = min(least, Load(f))
	}
	return least
}

// QuietLoad returns what a waiter may use: 2% of a core, and half as much again under the race
// detector. Waking alone can cost most of that on a busy virtual machine, so the limit also has what
// this process uses to wake as often and do nothing. The first call measures that, so make it
// while the process is idle.
var QuietLoad = sync.OnceValue(func() float64 {
	waking := Load(func() {
		for range 10 {
			linux.Nanosleep(40 * time.Millisecond)
		}
	})
	if hasRaceDetector() {
		return 0.03 + waking
	}
	return 0.02 + waking
})
