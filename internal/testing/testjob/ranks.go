package testjob

import (
	"fmt"
	"strings"
	"testing"
)

const passed = "this rank passed\n"

// OnRanks runs body on each rank of job, which comes from Self, and returns the
// job's output. In such a rank it runs body and returns nothing.
func (l Launcher) OnRanks(t *testing.T, job Job, body func()) string {
	t.Helper()
	if IsRank() {
		body()
		if !t.Failed() {
			fmt.Print(passed)
		}
		return ""
	}
	// An exit code is not enough: a launcher can report 0 for a rank that left early.
	out := l.MustRun(t, job)
	if n := strings.Count(out, passed); n != job.Ranks {
		t.Fatalf("%d of %d ranks passed:\n%s", n, job.Ranks, out)
	}
	return out
}

// OnRanksOfEach is OnRanks under every launcher.
func OnRanksOfEach(t *testing.T, job Job, body func()) {
	t.Helper()
	if IsRank() {
		Launcher{}.OnRanks(t, job, body)
		return
	}
	Each(t, func(t *testing.T, l Launcher) { l.OnRanks(t, job, body) })
}
