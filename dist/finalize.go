package dist

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/net/mesh"
	"github.com/lockstep/lockstep/internal/proc"
)

const (
	// finalizeGrace is how long Finalize waits for the other ranks after a failure.
	finalizeGrace = 5 * time.Second
	// lingerFor is how long a rank that has finalized goes on answering for itself. One
	// that is slow to finish their last call could otherwise take it for lost.
	lingerFor = 3 * time.Second
)

// Finalize closes all groups and leaves the job. A call that another goroutine is
// still in returns an error.
//
// If Init started MPI, Finalize waits for all ranks and then ends it. After a
// failure it waits at most 5 s; if ranks are still missing it returns an error,
// and the program should exit with a non-zero code so that the launcher ends them.
// Deferred, in a goroutine that panics, it returns an error at once, so that the
// panic prints its trace and ends the job. Without MPI it waits at most 3 s, and only
// for ranks on other nodes.
func Finalize() error { return finalize(nil) }

// finalize is Finalize. If other ranks are missing it first calls giveUp, unless that is
// nil, while the job can still reach them.
func finalize(giveUp func(*job, error)) error {
	lifecycle.Lock()
	defer lifecycle.Unlock()
	j := unfinalized
	switch {
	case j == nil && latest.Load() == nil:
		return errors.New("dist: Finalize was called before Init")
	case j == nil:
		return errors.New("dist: Finalize was already called")
	}
	if j.backend != nil && j.backend.Collective() && proc.Panicking() {
		// Waiting for the others would hold back the trace, perhaps for ever.
		return fmt.Errorf("dist: Finalize: %w", j.backend.Close())
	}
	unfinalized = nil

	groups := j.end()
	for _, g := range groups {
		g.stop()
	}
	// The groups stay mapped meanwhile, so that the world's table still shows who lives.
	errs := []error{j.awaitOthers()}
	if errs[0] != nil && giveUp != nil {
		giveUp(j, errs[0])
	}
	for _, g := range groups {
		errs = append(errs, g.release())
	}
	errs = append(errs, j.closeDevice())
	j.withdraw()
	// The agent answers until the end, as other ranks may still be in the barrier.
	var own *mesh.Mesh
	if j.backend != nil && j.backend.Name() == mpiBackend {
		own, j.mesh = j.mesh, nil
	}
	switch {
	case stranded:
		errs = append(errs, errStranded)
	case j.backend != nil:
		errs = append(errs, j.closeBackend())
	}
	return errors.Join(append(errs, j.closeControl(own))...)
}

// linger gives the other ranks some time to reach Finalize, if they may need to ask
// this one how far it came.
func (j *job) linger() {
	if !j.control.needed.Load() || j.backend.Name() == mpiBackend || j.failed.Load() || proc.Panicking() {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer time.AfterFunc(lingerFor, cancel).Stop()
	_ = j.service.call(ctx, &control.Header{Call: control.Finalize}, nil, j.service.engine.Barrier) // this rank has done its part
}

// awaitOthers waits until all ranks are in Finalize, if closing the backend needs
// that. The library would wait too, but it would spin, and could not give up.
func (j *job) awaitOthers() error {
	if j.backend == nil || !j.backend.Collective() {
		j.linger()
		return nil
	}
	if j.service == nil {
		stranded = true
		return nil
	}
	ctx, cancel := context.WithCancelCause(control.WithoutTimeout(context.Background()))
	watched := make(chan []int)
	go func() { watched <- j.watchFinalize(ctx, func() { cancel(context.DeadlineExceeded) }) }()
	err := j.service.call(ctx, &control.Header{Call: control.Finalize}, nil, j.service.engine.Barrier)
	cancel(nil)
	missing := <-watched
	if err == nil {
		return nil
	}
	if late, ok := errors.AsType[*TimeoutError](err); ok {
		if late.Missing != nil {
			missing = late.Missing
		}
		err = &lateError{fmt.Errorf("%s did not call it within %v of a failure", control.NameRanks(missing), finalizeGrace), &TimeoutError{Missing: missing}}
	}
	stranded = true
	return fmt.Errorf("dist: Finalize: %w", err)
}

// watchFinalize calls giveUp once the grace after a failure is over, and returns
// the ranks on this node that have not finalized by then.
func (j *job) watchFinalize(ctx context.Context, giveUp func()) (missing []int) {
	var since time.Time
	for tick := time.Tick(50 * time.Millisecond); since.IsZero() || time.Since(since) < finalizeGrace; {
		if since.IsZero() && j.troubled() {
			since = time.Now()
		}
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
	}
	giveUp()
	for rank := range j.world.Size() {
		if p := j.world.table.Status(rank).Presence; p == control.Present || p == control.Gone {
			missing = append(missing, rank)
		}
	}
	return missing
}

// troubled reports whether some rank may never reach Finalize.
func (j *job) troubled() bool {
	if j.failed.Load() || j.world.table.Failure() != nil {
		j.failed.Store(true)
		return true
	}
	for rank := range j.world.Size() {
		if !j.world.table.Attached(rank) {
			return true
		}
	}
	return false
}

func (j *job) closeBackend() error {
	closed := make(chan error, 1)
	go func() { closed <- j.closeLibraries() }()
	// Operations that a failure left unfinished can keep a library from closing.
	var limit <-chan time.Time
	if j.failed.Load() {
		limit = time.After(finalizeGrace)
	}
	select {
	case err := <-closed:
		return err
	case <-limit:
		stranded = true
		return errStranded
	}
}
