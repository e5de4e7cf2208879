package dist

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/backend/mpi"
	"github.com/lockstep/lockstep/internal/collective"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/launcher"
	"github.com/lockstep/lockstep/internal/staging"
)

// Init joins the job and returns the group of all its ranks. It ends with a
// barrier. With no launcher the job is this process alone, and no MPI is loaded.
// ctx bounds only Init itself.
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
	if stranded {
		return nil, errStranded
	}
	if unfinalized != nil && unfinalized.backend != nil {
		return nil, errors.New("dist: an earlier Init failed after it had opened its backend; call Finalize first")
	}
	j := &job{groups: map[*Group]struct{}{}}
	unfinalized = j
	if err := j.join(ctx, opts); err != nil {
		j.failed.Store(true)
		return nil, err
	}
	latest.Store(j)
	return j.world, nil
}

func (j *job) join(ctx context.Context, opts []Option) (err error) {
	if j.settings, err = initSettings(opts); err == nil {
		err = control.ContextError(ctx)
	}
	if err == nil {
		err = j.connect(ctx)
	}
	if err != nil {
		return fmt.Errorf("dist: Init: %w", err)
	}

	g := j.service
	return g.call(ctx, &control.Header{Call: control.Init}, nil, func() error {
		if err := j.survey(); err != nil {
			return err
		}
		world, err := g.spawn(g.Ranks(), j.settings, `"world"`)
		if err != nil {
			return err
		}
		j.world = world
		return g.engine.Barrier()
	})
}

// connect opens the backend, if one is needed, and makes the service group.
func (j *job) connect(ctx context.Context) error {
	launch, err := launcher.Detect(os.Environ())
	if err != nil {
		return err
	}
	place, comm := backend.Place{Size: 1}, backend.Comm(nil)
	switch {
	case launch.Size != 1 && !launch.MPI:
		return fmt.Errorf("this is rank %d of %d according to %s, but ranks can meet only through MPI; start the program with mpirun",
			launch.Rank, launch.Size, launch.Name)
	case launch.Size != 1, j.settings.backend == mpiBackend, mpi.Started():
		if j.backend, comm, err = openMPI(ctx, j.settings); err != nil {
			return err
		}
		place = j.backend.Place()
	}

	j.service = &Group{job: j, rank: place.Rank, ranks: sequence(place.Size), label: `"world"`}
	g := j.service
	g.monitor = control.NewMonitor(
		control.Config{Label: g.label, Member: g.rank, Ranks: g.ranks, Timeout: j.settings.initTimeout},
		control.NewPrivateBoard(g.rank, place.Size))
	var medium collective.Medium
	if comm != nil {
		medium = staging.New(comm, g.monitor)
	}
	g.engine = collective.New(g.rank, place.Size, medium)
	return nil
}

// openMPI opens the backend and connects all ranks. The library's calls cannot be
// cancelled, so on a timeout they are left behind in their goroutine.
func openMPI(ctx context.Context, s settings) (backend.Backend, backend.Comm, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, s.initTimeout,
		fmt.Errorf("%w after %v; if ranks are slow to start, raise WithInitTimeout or LOCKSTEP_INIT_TIMEOUT", context.DeadlineExceeded, s.initTimeout))
	defer cancel()
	type opened struct {
		backend backend.Backend
		comm    backend.Comm
		err     error
	}
	result := make(chan opened, 1)
	go func() {
		b, err := mpi.Open()
		if err != nil {
			result <- opened{err: err}
			return
		}
		comm, err := b.Connect(sequence(b.Place().Size), 0)
		result <- opened{b, comm, err}
	}()
	select {
	case o := <-result:
		return o.backend, o.comm, o.err
	case <-ctx.Done():
		stranded = true
		return nil, nil, fmt.Errorf("MPI is still waiting for ranks that have not called Init: %w", control.ContextError(ctx))
	}
}

// stranded says that Init or Finalize gave up on MPI, which then can be neither
// used nor ended. lifecycle guards it.
var stranded bool

var errStranded = errors.New("dist: an earlier failure left MPI waiting for other ranks; exit with a non-zero code, so that the launcher ends the job")

// sequence returns 0 to n-1.
func sequence(n int) []int {
	s := make([]int, n)
	for i := range s {
		s[i] = i
	}
	return s
}
