package dist

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/mem/record"
)

// A report is what a member of a new group tells the others.
type report struct {
	wants     [8]byte // the backend's name
	shmOff    bool
	has       [len(carriers)]bool // filled in only if auto may have to pick one
	noMemory  [160]byte           // why it has no segment; empty if it has one or needs none
	noBackend [320]byte           // why it lacks the backend that it names
}

// A choice is how a group's host data travels.
type choice struct {
	name    string          // what Group.Backend returns
	shm     bool            // the members on each node use their segment
	carrier backend.Backend // nil if that is all
}

func (p *plan) report(noMemory error) (r report) {
	child, j := p.group, p.group.job
	if child.rank < 0 {
		return r
	}
	r.shmOff = !child.settings.shm
	copy(r.wants[:], child.settings.backend)
	if noMemory != nil {
		copy(r.noMemory[:], noMemory.Error())
	}
	switch name := child.settings.backend; name {
	case shmBackend:
	case autoBackend, ncclBackend:
		// A library is slow to load, so none is tried unless it is sure to be of use.
		// It is started too: one that failed after the choice would leave the others waiting.
		if child.Size() > 1 && (r.shmOff || !p.oneNode()) && j.backend.Name() != mpiBackend {
			for i, c := range carriers {
				_, err := j.library(c.name)
				r.has[i] = err == nil
			}
		}
	default:
		if _, err := j.library(name); err != nil {
			p.noBackend = err
			copy(r.noBackend[:], err.Error())
		}
	}
	return r
}

// choose returns what follows from the members' reports.
func (p *plan) choose(reports []report) (c choice, err error) {
	child, j := p.group, p.group.job
	c.name = child.settings.backend
	for i, r := range reports {
		if r.wants != reports[0].wants {
			return c, fmt.Errorf("rank %d asks for backend %s and rank %d for %s; give all ranks the same",
				child.ranks[0], record.Text(reports[0].wants[:]), child.ranks[i], record.Text(r.wants[:]))
		}
	}
	if p.noBackend != nil {
		return c, &unavailableError{c.name, child.ranks[child.rank], p.noBackend}
	}
	if i := slices.IndexFunc(reports, func(r report) bool { return r.noBackend[0] != 0 }); i >= 0 {
		return c, &unavailableError{c.name, child.ranks[i], fmt.Errorf("%s", record.Text(reports[i].noBackend[:]))}
	}

	obstacle := p.obstacle(reports)
	c.shm = obstacle == ""
	if c.shm && p.oneNode() {
		if c.name == autoBackend {
			c.name = shmBackend
		}
		return c, nil
	}
	name := c.name
	switch name {
	case shmBackend:
		return c, fmt.Errorf("group %s cannot use backend shm, because %s; use auto", child.label, cmp.Or(obstacle, "its ranks are on several nodes"))
	case autoBackend, ncclBackend:
		if name, err = p.bestCarrier(reports); err != nil {
			return c, fmt.Errorf("group %s: %w", child.label, err)
		}
		if c.name == autoBackend {
			c.name = name
		}
	}
	c.carrier, err = j.library(name)
	return c, err
}

// An unavailableError says that a rank lacks the backend that was asked for.
type unavailableError struct {
	name  string
	rank  int
	cause error
}

func (e *unavailableError) Error() string {
	return fmt.Sprintf("backend %s is not available on rank %d: %v", e.name, e.rank, e.cause)
}

func (e *unavailableError) Unwrap() error { return e.cause }

// obstacle says why the members on a node cannot use shared memory, or is empty. It
// warns of what the user did not ask for.
func (p *plan) obstacle(reports []report) string {
	child, t := p.group, &p.group.job.topology
	if child.Size() == 1 {
		return ""
	}
	warn := func(reason string) {
		if child.settings.backend == shmBackend {
			return
		}
		warnNoShm.Do(func() { // on every member, so that none repeats it for a later group
			if child.rank == 0 {
				slog.Warn("dist: using the backend, which is slower, because " + reason)
			}
		})
	}
	if i := slices.IndexFunc(reports, func(r report) bool { return r.shmOff }); i >= 0 {
		return fmt.Sprintf("rank %d has LOCKSTEP_SHM=0", child.ranks[i])
	}
	first := map[int]int{} // by machine: a world rank on it
	for i, rank := range child.ranks {
		if text := record.Text(reports[i].noMemory[:]); text != "" {
			reason := fmt.Sprintf("rank %d cannot share memory: %s", rank, text)
			warn(reason)
			return reason
		}
		if other, seen := first[t.machines[rank]]; !seen {
			first[t.machines[rank]] = rank
		} else if t.shares[other] != t.shares[rank] {
			warn(fmt.Sprintf("ranks %d and %d on %s cannot share memory; run them in one container, or with the same user and process namespace",
				other, rank, t.hosts[rank]))
		}
	}
	return ""
}

var warnNoShm sync.Once

// bestCarrier returns the name of the best host backend that all members have.
func (p *plan) bestCarrier(reports []report) (string, error) {
	child, j := p.group, p.group.job
	var lacking [len(carriers)]int
	for i, c := range carriers {
		member := slices.IndexFunc(reports, func(r report) bool { return !r.has[i] })
		if member < 0 {
			return c.name, nil
		}
		lacking[i] = child.ranks[member]
	}
	machines := j.topology.machines
	oneMachine := !slices.ContainsFunc(child.ranks, func(rank int) bool { return machines[rank] != machines[child.ranks[0]] })
	if j.backend.Name() == mpiBackend || oneMachine || child.settings.backend == ncclBackend || child.takesNCCL() {
		return j.backend.Name(), nil
	}
	return "", j.errNoCarrier(lacking)
}
