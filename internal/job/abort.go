package job

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/launcher/exitreport"
	"github.com/lockstep/lockstep/internal/proc"
	"github.com/lockstep/lockstep/internal/proc/launched"
	"github.com/lockstep/lockstep/internal/proc/poll"
)

// When several ranks fail, the first to claim the report prints its error. It then tells
// the others, which exit after it without a word, so that the launcher names the right rank.

const (
	// secondaryDelay is how long an error that only follows from another rank's lets that go first.
	secondaryDelay = 300 * time.Millisecond
	// unwindFor is how long it does so for a rank that has closed a group but is still in the
	// job. That may be running deferred calls, on the way out of run with the true cause.
	unwindFor = 1500 * time.Millisecond
	// flushFor is how long ranks have to print their flight recorders. A launcher ends
	// them all as soon as one exits.
	flushFor = 2 * watchEvery
	// reporterLimit is how long the rank that prints has to end the job.
	reporterLimit = 2500 * time.Millisecond
)

// Abort prints why this rank has failed, unless another is first, and ends the job with
// exit code 1. It must not run beside Init or Finalize.
func (j *Job) Abort(cause error) {
	if !j.Ended() {
		j.abortJob(cause)
	}
	// This rank can no longer ask who is first.
	exitreport.Write(cause.Error())
	if _, secondary := errors.AsType[*control.PeerLostError](cause); secondary {
		time.Sleep(3 * secondaryDelay)
	}
	j.printError(cause)
	os.Exit(1)
}

func (j *Job) abortJob(cause error) {
	exitreport.Write(cause.Error())
	if lost, secondary := errors.AsType[*control.PeerLostError](cause); secondary {
		j.awaitReportOf(lost.Rank)
	}
	first := (j.World == nil || j.World.table.ClaimReport()) && (j.agent == nil || j.agent.ClaimReport())
	if !first { // the watchdog ends this wait, unless the reporter has died
		time.Sleep(reporterLimit)
		if j.tracing() {
			time.Sleep(time.Minute)
		}
	}
	if j.following.Load() {
		select {}
	}
	j.aborting.Store(true)
	j.printError(cause)
	if j.tracing() {
		time.Sleep(flushFor) // for all to write theirs out
		j.watchdog.mergeTrace()
	}
	if j.bootstrap != nil && j.bootstrap.Place().Size > 1 {
		j.endOthers()
	}
	os.Exit(1)
}

func (j *Job) printError(cause error) {
	rank := j.placement.Rank
	if j.bootstrap != nil {
		rank = j.bootstrap.Place().Rank
	} else if j.service == nil {
		p, _ := launched.Peek() // cause is that error, if there is one
		rank = p.Rank
	}
	fmt.Fprintf(os.Stderr, "rank %d (%s): %v\n", rank, proc.Hostname(), cause)
	j.PrintFlightRecords()
}

// awaitReportOf leaves time for a world rank that was lost to report its own error.
func (j *Job) awaitReportOf(rank int) {
	time.Sleep(secondaryDelay)
	if j.World == nil || rank < 0 || rank >= len(j.World.Ranks) {
		return
	}
	hasLeft := func() bool { return j.World.Monitor.Table().Status(rank).Presence != control.Present }
	if !hasLeft() && poll.For(unwindFor-secondaryDelay, hasLeft) {
		time.Sleep(secondaryDelay)
	}
}

func (j *Job) tracing() bool { return j.watchdog != nil && j.watchdog.trace != nil }

func (j *Job) endOthers() {
	began := time.Now()
	if j.World != nil {
		j.World.table.End(j.World.Rank)
	}
	if j.agent != nil {
		j.agent.End()
	}
	time.Sleep(flushFor - time.Since(began))
	if library, ok := j.bootstrap.(backend.Aborter); ok {
		library.Abort(1)
	}
}

// exitAfter ends this rank, because the given one has ended the job.
func (j *Job) exitAfter(reporter int) {
	if j.aborting.Load() {
		return
	}
	j.following.Store(true)
	exitreport.Lost(reporter)
	j.PrintFlightRecords()
	time.Sleep(flushFor)
	if _, endsUs := j.bootstrap.(backend.Aborter); endsUs {
		time.Sleep(reporterLimit)
	}
	os.Exit(1)
}
