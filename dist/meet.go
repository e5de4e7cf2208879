package dist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/backend/mpi"
	"github.com/lockstep/lockstep/internal/backend/tcp"
	"github.com/lockstep/lockstep/internal/backend/ucc"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/net/store"
)

// meet opens the bootstrap backend, and returns its Comm of all ranks. A process that
// is alone has neither.
func (j *job) meet(ctx context.Context) (backend.Comm, error) {
	p, err := place(&j.settings.meeting)
	if err == nil {
		err = checkJobSize(p.Size)
	}
	if err != nil {
		return nil, err
	}
	j.placement = p
	for i := 0; p.Rank == 0 && i < len(p.Warnings); i++ {
		slog.Warn("dist: " + p.Warnings[i])
	}
	limit := j.settings.initTimeout
	ctx, cancel := context.WithTimeoutCause(ctx, limit,
		fmt.Errorf("%w after %v; if ranks are slow to start, raise WithInitTimeout or LOCKSTEP_INIT_TIMEOUT", context.DeadlineExceeded, limit))
	defer cancel()
	switch {
	case j.meetsThroughMPI():
		if j.settings.backend == uccBackend {
			// Loaded first, UCC's UCX serves MPI too; two copies would clash. An error is reported later.
			_, _ = ucc.Probe()
		}
		return j.meetThroughMPI(ctx)
	case p.Size == 1:
		return nil, nil
	case j.settings.backend == mpiBackend:
		return nil, errNoMPILauncher(p)
	}
	return j.meetThroughStore(ctx)
}

// place returns what the launcher and the options say of this process's place.
func place(m *meetingSettings) (cluster.Placement, error) {
	p, err := cluster.Detect(os.Environ())
	switch {
	case m.comm != nil && (m.size > 0 || m.method != ""):
		return p, errors.New("WithComm says who the ranks are and how they meet; leave out WithRank and the init method")
	case m.explicit() && (m.masterAddr != "" || m.masterPort != 0):
		return p, fmt.Errorf("the init method %s says where to meet; leave out WithMasterAddr and WithMasterPort, or use env://", m.method)
	case err != nil:
		return p, err
	case m.size > 0 && m.method == "":
		return p, errors.New(`WithRank needs an init method; add WithInitMethod("tcp://host:port"), "file:///path" or "env://"`)
	case m.size > 0 && p.Launcher == cluster.Slurm:
		return p, fmt.Errorf("WithRank(%d, %d) was given inside a Slurm step, which says rank %d of %d; leave it out", m.rank, m.size, p.Rank, p.Size)
	case m.size > 0:
		p = cluster.Placement{
			Rank: m.rank, Size: m.size, LocalRank: -1, LocalSize: -1, NodeRank: -1, NumNodes: -1,
			MasterAddr: p.MasterAddr, MasterPort: p.MasterPort,
		}
	}
	p.MasterAddr, p.MasterPort = cmp.Or(m.masterAddr, p.MasterAddr), cmp.Or(m.masterPort, p.MasterPort)
	return p, nil
}

func (j *job) meetsThroughMPI() bool {
	s, p := &j.settings, &j.placement
	switch {
	case s.meeting.comm != nil:
		return true
	case !p.PMI && p.Size != 1:
		return false
	case s.backend == mpiBackend:
		return true
	case s.meeting.explicit() && p.Size > 0, s.meeting.size > 0:
		return false
	case p.Size == 1, mpi.Started():
		return mpi.Started()
	case p.Launcher != cluster.Slurm:
		return true
	}
	// A site may give every step a PMI, whether or not an MPI to match is installed.
	// So under srun, MPI is started only if it is going to carry data.
	if s.backend != autoBackend && s.backend != ncclBackend || p.NumNodes == 1 && s.shm {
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

// meetThroughMPI makes calls that cannot be cancelled, so on a timeout it leaves them
// behind in their goroutine.
func (j *job) meetThroughMPI(ctx context.Context) (backend.Comm, error) {
	type opened struct {
		backend backend.Bootstrap
		comm    backend.Comm
		err     error
	}
	result := make(chan opened, 1)
	go func() {
		b, err := mpi.Open(j.settings.meeting.comm)
		if err != nil {
			result <- opened{err: err}
			return
		}
		comm, err := b.Connect(ctx, sequence(b.Place().Size), 0)
		result <- opened{b, comm, err}
	}()
	select {
	case o := <-result:
		j.backend = o.backend
		return o.comm, o.err
	case <-ctx.Done():
		stranded = true
		return nil, fmt.Errorf("MPI is still waiting for ranks that have not called Init: %w", control.ContextError(ctx))
	}
}

func (j *job) meetThroughStore(ctx context.Context) (backend.Comm, error) {
	p, url := &j.placement, j.settings.meeting.method
	if !j.settings.meeting.explicit() {
		p.MasterAddr = cmp.Or(p.MasterAddr, "127.0.0.1")
		if p.MasterPort < 0 {
			p.MasterPort = handSetPort
		}
		url = "tcp://" + net.JoinHostPort(p.MasterAddr, strconv.Itoa(p.MasterPort))
	}
	b, err := tcp.Open(ctx, store.Config{URL: url, Rank: p.Rank, Size: p.Size, ManyHosts: p.NumNodes != 1, Environ: os.Environ()})
	if missing, ok := errors.AsType[*store.MissingError](err); ok && errors.Is(err, context.DeadlineExceeded) {
		return nil, &lateError{err, &TimeoutError{Missing: missing.Ranks}}
	} else if err != nil {
		return nil, err
	}
	j.backend, j.mesh = b, b.Mesh()
	return b.Connect(ctx, sequence(p.Size), 0)
}

// handSetPort is where ranks that are placed by hand meet, if they name no port.
const handSetPort = 15000

// A lateError is the store's account of ranks that never came, and also a TimeoutError.
type lateError struct {
	error
	timeout *TimeoutError
}

func (e *lateError) Unwrap() []error { return []error{e.error, e.timeout} }
