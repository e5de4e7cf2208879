// Package poll is the wait for a condition outside a group's calls: while a library
// connects or closes, and at the end of a job. A call waits in control.Monitor.Await.
package poll

import (
	"context"
	"runtime"
	"time"

	"github.com/lockstep/lockstep/internal/proc/linux"
)

// Until calls done until it returns true, and returns ctx's cause if that ends first. It
// yields at first, and then sleeps for a sixteenth of the time so far.
func Until(ctx context.Context, done func() bool) error { return Every(ctx, 0, done) }

// Every is Until with a fixed sleep, for a condition that is costly or counts its calls.
func Every(ctx context.Context, period time.Duration, done func() bool) error {
	const yields, shortestSleep, longestSleep = 200, 100 * time.Microsecond, 20 * time.Millisecond
	start := time.Now()
	for turn := 0; !done(); turn++ {
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case period > 0:
			time.Sleep(period)
		case turn >= yields:
			time.Sleep(min(max(time.Since(start)/16, shortestSleep), longestSleep))
		default:
			runtime.Gosched()
			Yield()
		}
	}
	return nil
}

// For is Until with a time limit. It reports whether done returned true.
func For(limit time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return Until(ctx, done) == nil
}

// Yield offers the CPU to another process.
func Yield() { linux.Yield() }
