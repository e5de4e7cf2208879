package dist

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/unwind"
)

// finalizeGrace is how long Finalize waits for the other ranks after a failure.
const finalizeGrace = 5 * time.Second

// Finalize closes all groups and leaves the job. A call that another goroutine is
// still in returns an error.
//
// If Init started MPI, Finalize waits for all ranks and then ends it. After a
// failure it waits at most 5 s; if ranks are still missing it returns an error,
// and the program should exit with a non-zero code so that the launcher ends them.
// Deferred, in a goroutine that panics, it returns an error at once, so that the
// panic prints its trace and ends the job.
func Finalize() error {
	lifecycle.Lock()
	defer lifecycle.Unlock()
	j := unfinalized
	switch {
	case j == nil && latest.Load() == nil:
		return errors.New("dist: Finalize was called before Init")
	case j == nil:
		return errors.New("dist: Finalize was already called")
	}
	if j.backend != nil && j.backend.Collective() && unwind.Panicking() {
		// Waiting for the others would hold back the trace, perhaps for ever.
		return fmt.Errorf("dist: Finalize: %w", j.backend.Close())
	}
	unfinalized = nil

	groups := j.end()
	for _, g := range groups {
		g.stop()
	}
	// The groups stay mapped meanwhile, so that the world's board still shows who lives.
	errs := []error{j.awaitOthers()}
	for _, g := range groups {
		errs = append(errs, g.release())
	}
	if stranded {
		return errors.Join(append(errs, errStranded)...)
	}
	if j.backend != nil {
		errs = append(errs, j.closeBackend())
	}
	return errors.Join(errs...)
}

// awaitOthers waits until all ranks are in Finalize, if closing the backend needs
// that. The library would wait too, but it would spin, and could not give up.
func (j *job) awaitOthers() error {
	if j.backend == nil || !j.backend.Collective() {
		return nil
	}
	if j.service == nil {
		stranded = true
		return nil
	}
	ctx, cancel := context.WithCancel(control.WithoutTimeout(context.Background()))
	watched := make(chan []int)
	go func() { watched <- j.watchFinalize(ctx, cancel) }()
	err := j.service.call(ctx, &control.Header{Call: control.Finalize}, nil, j.service.engine.Barrier)
	cancel()
	missing := <-watched
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.Canceled):
		err = fmt.Errorf("%s did not call it within %v of a failure", control.NameRanks(missing), finalizeGrace)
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
		if p := j.world.board.Status(rank).Presence; p == control.Present || p == control.Gone {
			missing = append(missing, rank)
		}
	}
	return missing
}

// troubled reports whether some rank may never reach Finalize.
func (j *job) troubled() bool {
	if j.failed.Load() || j.world.board.Failure() != nil {
		j.failed.Store(true)
		return true
	}
	for rank := range j.world.Size() {
		if !j.world.board.Attached(rank) {
			return true
		}
	}
	return false
}

func (j *job) closeBackend() error {
	closed := make(chan error, 1)
	go func() {
		var err error
		if j.service != nil {
			err = j.service.engine.Close()
		}
		closed <- errors.Join(err, j.backend.Close())
	}()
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
