package dist

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/job"
	"github.com/lockstep/lockstep/internal/settings"
)

// Init joins the job and returns the group of all its ranks. It ends with a
// barrier. With no launcher the job is this process alone, and no MPI is loaded.
// ctx bounds only Init itself.
//
// Until Finalize, RANK, LOCAL_RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT are set
// in the environment. Start a subprocess that must not join the job with
// cluster.Clean(os.Environ()).
//
// Call [Finalize] before the program ends, even if Init failed. Init works again
// after that, unless it had to start MPI, which cannot start twice. If the
// program has called mpi.Init, Init uses that MPI and Finalize leaves it running.
func Init(ctx context.Context, opts ...Option) (*Group, error) {
	lifecycle.Lock()
	defer lifecycle.Unlock()
	if World() != nil {
		return nil, errors.New("dist: Init was already called; use World to get its group, or call Finalize first")
	}
	if current != nil {
		if err := current.CheckNext(); err != nil {
			return nil, err
		}
	}
	current = job.New(inMain.Load())
	s, err := settings.Read(opts, settings.DefaultTimeout)
	if err = firstError(err, control.ContextError(ctx)); err != nil {
		return nil, fmt.Errorf("dist: Init: %w", err)
	}
	if err := current.Init(ctx, s); err != nil {
		return nil, err
	}
	latest.Store(&joined{current, groupOn(current.World), groupOn(current.Node)})
	return World(), nil
}

// Finalize closes all groups and leaves the job. A call that another goroutine is
// still in returns an error.
//
// If Init started MPI, Finalize waits for all ranks and then ends it. It waits for a
// slow rank without limit, and for one that is frozen or cut off for the timeout. After a
// failure it waits at most 5 s for them to call it, and a few more for MPI to end. If
// ranks are still missing it returns an error,
// and the program should exit with a non-zero code so that the launcher ends them.
// Deferred, in a goroutine that panics, it returns an error at once, so that the
// panic prints its trace and ends the job. Without MPI it waits at most 3 s, and only
// for ranks on other nodes.
func Finalize() error { return finalize(false) }

func finalize(abortIfMissing bool) error {
	lifecycle.Lock()
	defer lifecycle.Unlock()
	switch {
	case current != nil && !current.Ended():
		return current.Finalize(abortIfMissing)
	case latest.Load() == nil:
		return errors.New("dist: Finalize was called before Init")
	}
	return errors.New("dist: Finalize was already called")
}

var (
	// lifecycle is held through Init and Finalize. It guards current.
	lifecycle sync.Mutex
	// current is the job of the last Init, even if that failed.
	current *job.Job
	// latest is the last job whose Init succeeded.
	latest atomic.Pointer[joined]
)

type joined struct {
	*job.Job
	world, node *Group
}

// World returns the group of all ranks, or nil before Init and after Finalize.
func World() *Group {
	if j := latest.Load(); j != nil && !j.Ended() {
		return j.world
	}
	return nil
}

// NodeGroup returns the group of the ranks on this node, in the order of their world
// ranks, or nil before Init and after Finalize.
func NodeGroup() *Group {
	if j := latest.Load(); j != nil && !j.Ended() {
		return j.node
	}
	return nil
}
