package job

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/backend/gloo"
	"github.com/lockstep/lockstep/internal/backend/mpi"
	"github.com/lockstep/lockstep/internal/backend/tcp"
	"github.com/lockstep/lockstep/internal/backend/ucc"
	"github.com/lockstep/lockstep/internal/gpu"
	"github.com/lockstep/lockstep/internal/mem/segment"
	"github.com/lockstep/lockstep/internal/settings"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// A hostBackend carries host memory where shared memory does not.
type hostBackend struct {
	name string
	// probe loads the library, without starting it, and describes it.
	probe func() (detail string, err error)
	// open starts it. It is nil for one that exists only as the job's bootstrap backend.
	open func(j *Job) (backend.Backend, error)
	// checkDriver, unless nil, returns why the library cannot run beside this machine's GPUs.
	checkDriver func() error
}

// hostBackends are in the order in which auto prefers them. CONTRIBUTING.md says how to add one.
var hostBackends = [...]hostBackend{
	{name: settings.MPI, probe: mpi.Probe},
	{name: settings.UCC, probe: ucc.Probe, open: overBootstrap(ucc.Open), checkDriver: sync.OnceValue(ucc.CheckInstalledDriver)},
	{name: settings.Gloo, probe: gloo.Probe, open: overBootstrap(gloo.Open)},
	{name: settings.TCP, probe: func() (string, error) { return "built in", nil }, open: (*Job).openTCP},
}

// overBootstrap opens a library whose ranks exchange addresses over the bootstrap backend.
func overBootstrap(open func(backend.Bootstrap, netip.Addr) (backend.Backend, error)) func(*Job) (backend.Backend, error) {
	return func(j *Job) (backend.Backend, error) { return open(j.bootstrap, j.outward()) }
}

// outward returns this host's address that has reached the others, or zero.
func (j *Job) outward() netip.Addr {
	if j.mesh == nil || j.topology.oneNetwork {
		return netip.Addr{}
	}
	return j.mesh.Outward()
}

// openTCP is for a job that has met through MPI. It shares the mesh with the control agent.
func (j *Job) openTCP() (backend.Backend, error) {
	if j.agent == nil {
		return nil, fmt.Errorf("its ranks cannot all reach each other over TCP; allow that, or name an interface in %s", env.SocketIfname)
	}
	return tcp.Over(j.mesh, j.bootstrap.Place()), nil
}

func findHostBackend(name string) (b hostBackend) {
	if i := slices.IndexFunc(hostBackends[:], func(b hostBackend) bool { return b.name == name }); i >= 0 {
		b = hostBackends[i]
	}
	return b
}

// ProbeBackends calls report for each backend, with which library it would use or why it
// cannot run. It starts none.
func ProbeBackends(report func(name, detail string, err error)) {
	shared, nccl := hostBackend{name: settings.Shm, probe: probeShm}, hostBackend{name: settings.NCCL, probe: gpu.Probe}
	for _, b := range append([]hostBackend{shared, hostBackends[0], nccl}, hostBackends[1:]...) {
		detail, err := b.probe()
		report(b.name, detail, err)
	}
}

// probeShm shares memory with this process itself, as a peer would.
func probeShm() (string, error) {
	own, ticket, err := segment.Create(os.Getpagesize())
	if err == nil {
		var peer *segment.Segment
		if peer, err = segment.Attach(ticket, os.Getpagesize()); err == nil {
			err = peer.Close()
		}
		err = errors.Join(err, own.Close())
	}
	if err != nil {
		return "", fmt.Errorf("%w; shared memory needs memfd_create, and /proc mounted", err)
	}
	return "memfd, opened through /proc", nil
}

// libraries are the host backends that a job has tried to open, beside its bootstrap.
type libraries struct {
	sync.Mutex
	tried map[string]library
}

type library struct {
	backend.Backend
	err error // each further attempt would leak and log
}

// library returns the named host backend, and opens it if this is its first use. In a
// process that is alone it only checks that there is one.
func (j *Job) library(name string) (backend.Backend, error) {
	b := findHostBackend(name)
	switch {
	case j.bootstrap != nil && name == j.bootstrap.Name():
		return j.bootstrap, nil
	case name == settings.UCC && j.settings.Regroups:
		return nil, errors.New("UCC cannot close without a rank that is lost; under distrun's --max-restarts or a range of nodes, use gloo, tcp or auto")
	case b.open == nil && (j.placement.PMI || j.placement.Size == 1):
		return nil, errors.New(`this job has not started MPI; give WithBackend("mpi") to Init`)
	case b.open == nil:
		return nil, errNoMPILauncher(j.placement)
	}
	j.libraries.Lock()
	defer j.libraries.Unlock()
	l, tried := j.libraries.tried[name]
	if !tried {
		if _, err := b.probe(); err != nil || j.bootstrap == nil {
			return nil, err
		}
		l.Backend, l.err = b.open(j)
		j.libraries.tried[name] = l
	}
	return l.Backend, l.err
}

// closeLibraries closes the service group and all backends.
func (j *Job) closeLibraries() error {
	var errs []error
	if j.service != nil {
		errs = append(errs, j.service.Engine.Close())
	}
	for _, l := range j.libraries.tried {
		if l.err == nil {
			errs = append(errs, l.Close())
		}
	}
	return errors.Join(append(errs, j.bootstrap.Close())...)
}
