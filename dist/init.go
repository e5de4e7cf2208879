package dist

import (
	"context"
	"errors"
	"fmt"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/engine/network"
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
	j.export()
	latest.Store(j)
	return j.world, nil
}

func (j *job) join(ctx context.Context, opts []Option) (err error) {
	if j.settings, err = initSettings(opts); err == nil {
		err = control.ContextError(ctx)
	}
	if err == nil {
		j.settings.preloadDevice()
		err = j.connect(ctx)
	}
	if err != nil {
		return fmt.Errorf("dist: Init: %w", err)
	}

	g := j.service
	return g.call(ctx, &control.Header{Call: control.Init}, nil, func() (err error) {
		for _, step := range []func() error{j.survey, j.openControl, j.openDevice} {
			if err := step(); err != nil {
				return err
			}
		}
		if j.world, err = g.spawn(g.Ranks(), j.settings, `"world"`); err != nil {
			return err
		}
		if j.node, err = g.spawn(j.topology.neighbours(), j.settings, `"node"`); err != nil {
			return err
		}
		return g.engine.Barrier()
	})
}

// connect meets the other ranks, if there are any, and makes the service group.
func (j *job) connect(ctx context.Context) error {
	comm, err := j.meet(ctx)
	if err != nil {
		return err
	}
	place := backend.Place{Size: 1}
	if j.backend != nil {
		place = j.backend.Place()
	}

	j.service = &Group{job: j, rank: place.Rank, ranks: sequence(place.Size), label: `"world"`}
	g := j.service
	g.monitor = control.NewMonitor(
		control.Config{Label: g.label, Member: g.rank, Ranks: g.ranks, Timeout: j.settings.initTimeout},
		control.NewPrivateTable(g.rank, place.Size))
	var transport engine.Transport
	if comm != nil {
		transport = network.New(comm, g.monitor.AllMembers())
	}
	g.engine = engine.New(g.rank, place.Size, transport)
	return nil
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
