package dist

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/backend/gloo"
	"github.com/lockstep/lockstep/internal/backend/mpi"
	"github.com/lockstep/lockstep/internal/backend/ucc"
	"github.com/lockstep/lockstep/internal/mem/segment"
)

// A BackendStatus says whether a backend can run in this process.
type BackendStatus struct {
	Name   string
	Detail string // which library it would use
	Err    error  // why it cannot run, and what to do about that; nil if it can
}

// AvailableBackends lists all backends. It loads their libraries but starts none, and
// needs neither Init nor other ranks.
func AvailableBackends() []BackendStatus {
	status := func(name string, probe func() (string, error)) BackendStatus {
		detail, err := probe()
		return BackendStatus{name, detail, err}
	}
	all := []BackendStatus{status(shmBackend, probeShm), status(mpiBackend, mpi.Probe), status(ncclBackend, probeNCCL)}
	for _, c := range carriers {
		all = append(all, status(c.name, c.probe))
	}
	return all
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

// A carrier is a library for host memory that meets over the bootstrap backend.
type carrier struct {
	name  string
	probe func() (detail string, err error)
	open  func(backend.Bootstrap) (backend.Backend, error)
}

// carriers are in the order of preference.
var carriers = [...]carrier{
	{uccBackend, ucc.Probe, ucc.Open},
	{glooBackend, gloo.Probe, gloo.Open},
}

// libraries are the carriers that a job has opened.
type libraries struct {
	sync.Mutex
	open   map[string]backend.Backend
	broken map[string]error // why one did not start; each attempt would leak and log
}

// library returns the named host backend, and opens it if this is its first use. In a
// process that is alone it only checks that there is one.
func (j *job) library(name string) (backend.Backend, error) {
	switch {
	case j.backend != nil && name == j.backend.Name():
		return j.backend, nil
	case name == mpiBackend && (j.placement.PMI || j.placement.Size == 1):
		return nil, errors.New(`this job has not started MPI; give WithBackend("mpi") to Init`)
	case name == mpiBackend:
		return nil, errNoMPILauncher(j.placement)
	}
	l := &j.libraries
	l.Lock()
	defer l.Unlock()
	for _, c := range carriers {
		if c.name != name || l.open[name] != nil || l.broken[name] != nil {
			continue
		}
		if _, err := c.probe(); err != nil || j.backend == nil {
			return nil, err
		}
		if l.open == nil {
			l.open, l.broken = map[string]backend.Backend{}, map[string]error{}
		}
		if b, err := c.open(j.backend); err != nil {
			l.broken[name] = err
		} else {
			l.open[name] = b
		}
	}
	return l.open[name], l.broken[name]
}

// errNoCarrier says what to install, given for each carrier a rank that lacks it.
func (j *job) errNoCarrier(lacking [len(carriers)]int) error {
	var text strings.Builder
	text.WriteString("its ranks are on several hosts, and have no backend in common. Do one of these on all hosts:" +
		"\n\tmpi: install Open MPI or MPICH, and start the ranks with mpirun, or with srun --mpi=pmix or --mpi=pmi2")
	for i, c := range carriers {
		if _, err := j.library(c.name); err != nil {
			fmt.Fprintf(&text, "\n\t%s: %v", c.name, err)
		} else {
			fmt.Fprintf(&text, "\n\t%s: this rank has it, but rank %d does not", c.name, lacking[i])
		}
	}
	return errors.New(text.String())
}

// closeLibraries closes the service group and all backends.
func (j *job) closeLibraries() error {
	var errs []error
	if j.service != nil {
		errs = append(errs, j.service.engine.Close())
	}
	for _, b := range j.libraries.open {
		errs = append(errs, b.Close())
	}
	return errors.Join(append(errs, j.backend.Close())...)
}
