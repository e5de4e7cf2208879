package dist

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/launcher/exitreport"
	"github.com/lockstep/lockstep/internal/proc"
)

const (
	// giveWay is how long an error that only follows from another rank's lets that go first.
	giveWay = 300 * time.Millisecond
	// unwindFor is how long it does so for a rank that has closed a group but is still in the
	// job. That may be running deferred calls, on the way out of run with the true cause.
	unwindFor = 1500 * time.Millisecond
	// lastWordsFor is how long ranks have to print their flight recorders. A launcher
	// ends them all as soon as one exits.
	lastWordsFor = 2 * roundEvery
	// speakerLimit is how long the rank that prints has to end the job.
	speakerLimit = 2500 * time.Millisecond
)

// inMain says that Main is running, and will print an error that run returns.
var inMain atomic.Bool

// Main calls [Init], run and [Finalize], and returns if all succeed. If one fails,
// or run panics, Main prints the message with the rank and host, and ends the
// whole job with exit code 1, under any launcher or none. Only the first rank to fail
// prints, unless run has called Finalize.
//
// Main does not cancel ctx on SIGTERM: a job that is pre-empted must still be able
// to write a checkpoint.
func Main(run func(ctx context.Context, world *Group) error, opts ...Option) {
	inMain.Store(true)
	defer inMain.Store(false)
	ctx := context.Background()
	world, err := Init(ctx, opts...)
	if err != nil {
		abort(err)
	}
	returned := false
	defer func() {
		if p := recover(); p != nil {
			abort(fmt.Errorf("panic: %v\n\n%s", p, debug.Stack()))
		} else if !returned {
			abort(errors.New("run ended its goroutine without returning"))
		}
	}()
	err = run(ctx, world)
	returned = true
	if err == nil && World() != nil { // run may have finalized
		err = finalize(abortJob)
	}
	if err != nil {
		abort(err)
	}
	world.job.control.sentinel.printHeld()
}

// abort prints why this rank has failed, unless another is first, and ends the job.
func abort(cause error) {
	lifecycle.Lock() // for good: nothing may unmap the table now
	abortJob(unfinalized, cause)
}

// abortJob is abort for a caller that holds lifecycle. j is nil after Finalize.
func abortJob(j *job, cause error) {
	rank := launchedRank()
	if j != nil && j.backend != nil {
		rank = j.backend.Place().Rank
	} else if last := latest.Load(); last != nil {
		rank = last.world.rank
	}
	message := fmt.Sprintf("rank %d (%s): %v", rank, proc.Hostname(), cause)
	exitreport.Leave(cause.Error())
	lost, secondary := errors.AsType[*PeerLostError](cause)
	if j == nil { // it has finalized, and can no longer ask who is first
		if secondary {
			time.Sleep(3 * giveWay)
		}
		fmt.Fprintln(os.Stderr, message)
		if last := latest.Load(); last != nil {
			last.control.sentinel.printHeld()
		}
		os.Exit(1)
	}

	if secondary {
		j.giveWayTo(lost.Rank)
	}
	if !j.speakFirst() {
		// The sentinel ends this wait, unless the speaker has died.
		time.Sleep(speakerLimit)
		if j.tracing() {
			time.Sleep(time.Minute)
		}
	}
	if following.Load() {
		select {}
	}
	fmt.Fprintln(os.Stderr, message)
	j.lead(rank)
}

// giveWayTo leaves time for a world rank that was lost to report its own error.
func (j *job) giveWayTo(rank int) {
	inJob := func() bool {
		return j.world != nil && rank >= 0 && rank < j.world.Size() && j.world.monitor.Table().Status(rank).Presence == control.Present
	}
	for waited := time.Duration(0); waited == 0 || waited < unwindFor && inJob(); waited += giveWay {
		time.Sleep(giveWay)
	}
}

// speakFirst reports whether this rank is the first of the job to call it.
func (j *job) speakFirst() bool {
	return (j.world == nil || j.world.table.SpeakFirst()) && (j.control.agent == nil || j.control.agent.SpeakFirst())
}

func (j *job) tracing() bool { return j.control.sentinel != nil && j.control.sentinel.trace != nil }

// lead ends the job, whose error this rank has printed.
func (j *job) lead(rank int) {
	leading.Store(true)
	c, many := &j.control, j.backend != nil && j.backend.Place().Size > 1
	c.sentinel.printHeld()
	if j.tracing() {
		time.Sleep(lastWordsFor) // for all to write theirs out
		c.sentinel.salvage()
	}
	if many {
		began := time.Now()
		if j.world != nil {
			j.world.table.End(rank)
		}
		if c.agent != nil {
			c.agent.End()
		}
		time.Sleep(lastWordsFor - time.Since(began))
		j.backend.Abort(1)
	}
	os.Exit(1)
}

// leading says that this rank is ending the job, and following that another is.
var leading, following atomic.Bool

// follow ends this rank, because the given one has ended the job.
func (j *job) follow(ender int) {
	if leading.Load() {
		return
	}
	following.Store(true)
	exitreport.Lost(ender)
	j.control.sentinel.printHeld()
	// The leader exits first, so that a launcher names it. MPI then ends this rank too.
	time.Sleep(lastWordsFor)
	if j.backend.Name() == mpiBackend {
		time.Sleep(speakerLimit)
	}
	os.Exit(1)
}
