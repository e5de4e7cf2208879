package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/backend/mpi"
	"github.com/lockstep/lockstep/internal/backend/ucc"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/proc/launched"
	"github.com/lockstep/lockstep/internal/settings"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// openBootstrap opens the backend through which the ranks meet, and returns its Comm of
// all ranks. A process that is alone has neither.
func (m *meeting) openBootstrap(ctx context.Context) (backend.Comm, error) {
	p, err := place(&m.settings.Job)
	if err != nil {
		return nil, err
	}
	if p.Size > control.MaxRanks { // before anything is allocated for each rank
		return nil, fmt.Errorf("the job has %d ranks, and the limit is %d; check WORLD_SIZE or the launcher's arguments", p.Size, control.MaxRanks)
	}
	m.placement = p
	if p.Rank == 0 {
		env.Warn()
		for _, warning := range p.Warnings {
			slog.Warn("dist: " + warning)
		}
	}
	limit := m.settings.InitTimeout
	ctx, cancel := context.WithTimeoutCause(ctx, limit,
		fmt.Errorf("%w after %v; if ranks are slow to start, raise WithInitTimeout or LOCKSTEP_INIT_TIMEOUT", context.DeadlineExceeded, limit))
	defer cancel()
	switch {
	case m.meetsThroughMPI():
		if m.settings.Backend == settings.UCC {
			// Loaded first, UCC's UCX serves MPI too; two copies would clash. An error is reported later.
			_, _ = ucc.Probe()
		}
		return m.meetThroughMPI(ctx)
	case p.Size == 1:
		return nil, nil
	case m.settings.Backend == settings.MPI:
		return nil, errNoMPILauncher(p)
	}
	return m.meetThroughStore(ctx)
}

// place returns what the launcher and the options say of this process's place.
func place(m *settings.Job) (cluster.Placement, error) {
	find := launched.Find
	if m.Size > 0 { // WithRank wins, and may need the master and the store of a parent's launcher
		find = launched.Peek
	}
	p, err := find()
	switch {
	case m.Comm != nil && (m.Size > 0 || m.InitMethod != ""):
		return p, errors.New("WithComm says who the ranks are and how they meet; leave out WithRank and the init method")
	case m.NamesStore() && (m.MasterAddr != "" || m.MasterPort != 0):
		return p, fmt.Errorf("the init method %s says where to meet; leave out WithMasterAddr and WithMasterPort, or use env://", m.InitMethod)
	case err != nil:
		return p, err
	case m.Size > 0 && m.InitMethod == "":
		return p, errors.New(`WithRank needs an init method; add WithInitMethod("tcp://host:port"), "file:///path" or "env://"`)
	case m.Size > 0 && p.Launcher == cluster.Slurm:
		return p, fmt.Errorf("WithRank(%d, %d) was given inside a Slurm step, which says rank %d of %d; leave it out", m.Rank, m.Size, p.Rank, p.Size)
	case m.Size > 0:
		inherited, _ := cluster.Detect(os.Environ()) // an error is about variables that do not count
		p = cluster.Placement{
			Rank: m.Rank, Size: m.Size, LocalRank: -1, LocalSize: -1, NodeRank: -1, NumNodes: -1,
			MasterAddr: inherited.MasterAddr, MasterPort: cmp.Or(inherited.MasterPort, -1),
		}
	case m.Comm == nil && !mpi.IsRunning():
		err = launched.CheckAlone(p)
	}
	p.MasterAddr, p.MasterPort = cmp.Or(m.MasterAddr, p.MasterAddr), cmp.Or(m.MasterPort, p.MasterPort)
	return p, err
}

func (j *Job) meetsThroughMPI() bool {
	s, p := &j.settings, &j.placement
	switch {
	case s.Comm != nil:
		return true
	case !p.PMI && p.Size != 1:
		return false
	case s.Backend == settings.MPI:
		return true
	case s.NamesStore() && p.Size > 0, s.Size > 0:
		return false
	case p.Size == 1, mpi.IsRunning():
		return mpi.IsRunning()
	case p.Launcher != cluster.Slurm:
		return true
	}
	// A site may give every step a PMI, whether or not an MPI to match is installed.
	// So under srun, MPI is started only if it is going to carry data.
	if !s.MayUseNCCL() || p.NumNodes == 1 && s.Shm {
		return false
	}
	_, err := mpi.Probe()
	return err == nil
}

func errNoMPILauncher(p cluster.Placement) error {
	if p.Launcher == cluster.Torchrun {
		p.Launcher = "distrun or torchrun"
	}
	return fmt.Errorf("backend mpi needs ranks that MPI can start, but these come from %s; use mpirun, or srun with --mpi=pmix "+
		"for Open MPI or --mpi=pmi2 for MPICH, or another backend", cmp.Or(string(p.Launcher), "WithRank"))
}

func (j *Job) meetThroughMPI(ctx context.Context) (backend.Comm, error) {
	defer j.waitingFor("MPI to start, which needs every rank; one is slow to reach Init or has ended before it, " +
		"or the library does not suit the launcher")()
	var b *mpi.Backend
	var comm backend.Comm
	task := control.Go(func() (err error) {
		if b, err = mpi.Open(j.settings.Comm); err == nil {
			comm, err = b.Connect(ctx, sequence(b.Place().Size), 0)
		}
		return err
	})
	if !task.Wait(ctx) {
		mpiStuck.Store(true)
		return nil, fmt.Errorf("MPI is still waiting for ranks that have not called Init: %w", control.ContextError(ctx))
	}
	if b != nil {
		j.bootstrap = b
	}
	return comm, task.Err()
}
