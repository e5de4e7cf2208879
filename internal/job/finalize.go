package job

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/control/status"
	"github.com/lockstep/lockstep/internal/proc"
	"github.com/lockstep/lockstep/internal/proc/poll"
)

const (
	// finalizeGrace is how long Finalize waits for the other ranks after a failure.
	finalizeGrace = 5 * time.Second
	// nameWithin is how much longer it takes to find a rank that froze as MPI was closing.
	nameWithin = 4 * time.Second
	// lingerFor is how long a rank that has finalized goes on answering for itself. One
	// that is slow to finish their last call could otherwise take it for lost.
	lingerFor = 3 * time.Second
)

// mpiStuck says that Init or Finalize gave up on MPI, which then can be neither used nor
// ended. Like MPI itself, it belongs to the process and not to a job.
var mpiStuck atomic.Bool

var errMPIStuck = errors.New("dist: an earlier failure left MPI waiting for other ranks; exit with a non-zero code, so that the launcher ends the job")

// Finalize is dist.Finalize. With abortIfMissing, ranks that never come make it call Abort,
// while the job can still reach them.
func (j *Job) Finalize(abortIfMissing bool) error {
	j.status.enter(status.InFinalize)
	defer j.status.close()
	if j.bootstrap != nil && j.bootstrap.CloseWaitsForAll() && proc.Panicking() {
		// Waiting for the others would hold back the trace, perhaps for ever.
		return fmt.Errorf("dist: Finalize: %w", j.bootstrap.Close())
	}
	groups := j.end()
	for _, g := range groups {
		g.stop()
		g.warnOfLeftovers()
	}
	// The groups stay mapped meanwhile, so that the world's table still shows who lives.
	errs := []error{j.awaitOthers()}
	if errs[0] != nil && abortIfMissing {
		j.abortJob(errs[0])
	}
	for _, g := range groups {
		errs = append(errs, g.release())
	}
	if j.gpu != nil {
		errs = append(errs, j.gpu.Close(j.failed.Load()))
	}
	j.restoreEnvironment()
	errs = append(errs, j.closeBackends())
	j.closeControl() // last, as other ranks may still be in the barrier
	return errors.Join(append(errs, j.watchdog.close())...)
}

func (j *Job) barrier(ctx context.Context) error {
	return j.service.Call(ctx, &control.Header{Call: control.Finalize}, nil, j.compareMessageCounts)
}

// linger gives the other ranks some time to reach Finalize, if they may need to ask
// this one how far it came.
func (j *Job) linger() {
	if _, outlasts := j.bootstrap.(backend.Aborter); outlasts || !j.agentNeeded.Load() || j.failed.Load() || proc.Panicking() {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer time.AfterFunc(lingerFor, cancel).Stop()
	_ = j.barrier(ctx) // this rank has done its part
}

// awaitOthers waits until all ranks are in Finalize, if closing the backend needs
// that. The library would wait too, but it would spin, and could not give up.
func (j *Job) awaitOthers() error {
	if j.bootstrap == nil || !j.bootstrap.CloseWaitsForAll() {
		j.linger()
		return nil
	}
	if j.service == nil {
		mpiStuck.Store(true)
		return nil
	}
	j.service.Monitor.SetTimeout(j.settings.Timeout) // for a rank that is frozen
	ctx, cancel := context.WithCancelCause(control.WithoutTimeout(context.Background()))
	defer cancel(nil)
	barrier := control.Go(func() error { return j.barrier(ctx) })
	var missing []int
	_ = poll.Until(ctx, func() bool { return barrier.WaitFor(50*time.Millisecond) || j.anyFailed() }) // ctx is still open
	if !barrier.WaitFor(finalizeGrace) {
		missing = j.unfinalized()
		cancel(context.DeadlineExceeded)
	}
	err := barrier.Err()
	if err == nil {
		return nil
	}
	if late, ok := errors.AsType[*control.TimeoutError](err); ok && ctx.Err() != nil {
		if late.Missing != nil {
			missing = late.Missing
		}
		err = newLateError(fmt.Errorf("%s did not call it within %v of a failure", control.NameRanks(missing), finalizeGrace), missing)
	}
	mpiStuck.Store(true)
	return fmt.Errorf("dist: Finalize: %w", err)
}

// unfinalized returns the ranks on this node that have not reached Finalize.
func (j *Job) unfinalized() (ranks []int) {
	for rank := 0; j.World != nil && rank < len(j.World.Ranks); rank++ {
		if p := j.World.table.Status(rank).Presence; p == control.Present || p == control.Gone {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// anyFailed reports whether some rank may never reach Finalize.
func (j *Job) anyFailed() bool {
	if j.failed.Load() || j.World.table.Failure() != nil {
		j.failed.Store(true)
		return true
	}
	return slices.ContainsFunc(j.World.Ranks, func(rank int) bool { return !j.World.table.Attached(rank) })
}

func (j *Job) closeBackends() error {
	if mpiStuck.Load() {
		return errMPIStuck
	}
	if j.bootstrap == nil {
		return nil
	}
	closing := control.Go(j.closeLibraries)
	waitsForAll, wait := j.bootstrap.CloseWaitsForAll(), closing
	if j.failed.Load() { // operations that it left unfinished can keep a library from closing
		limit := finalizeGrace
		if waitsForAll {
			j.service.Monitor.SetTimeout(finalizeGrace)
			limit += nameWithin
		}
		wait = control.Go(func() error {
			closing.WaitFor(limit)
			return nil
		})
	}
	if waitsForAll { // a rank may freeze after its part of the barrier
		if err := j.service.Monitor.AwaitClosing(wait); err != nil {
			mpiStuck.Store(true)
			return err
		}
	}
	_ = wait.Err() // if it has one, it is closing's
	if !closing.Done() {
		mpiStuck.Store(true)
		return errMPIStuck
	}
	return closing.Err()
}
