package testjob

import (
	"runtime"
	"testing"
)

// Allocations returns how many allocations a call of f makes, as the mean of so many
// runs, rounded down. Every rank calls f equally often, so f may be collective.
//
// testing.AllocsPerRun counts the whole process, where a thread that the runtime
// starts meanwhile makes seven or more. So this is the least of three such counts.
func Allocations(runs int, f func()) int {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))                   // once, as a change may start a thread
	count := func() int { return int(testing.AllocsPerRun(runs, f)) } //nolint:forbidigo // the one use
	return min(count(), count(), count())
}
