package job

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/mem/record"
	"github.com/lockstep/lockstep/internal/settings"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// A report is what a member of a new group tells the others. All members see the same
// reports, and so choose the same backend.
type report struct {
	wants     [8]byte // the backend's name
	shmOff    bool
	noSegment bool                    // it needs one, and could not map it
	noBackend bool                    // it lacks the one that it names
	has       [len(hostBackends)]bool // filled in only if auto may have to pick one
}

// A choice is how a group's host data travels.
type choice struct {
	name    string          // what Group.Backend returns
	shm     bool            // the members on each node use their segment
	library backend.Backend // nil if that is all
}

// report returns this rank's report, and why it lacks the backend that it names.
func (p *plan) report() (r report, noBackend error) {
	g, j := p.group, p.group.job
	if g.Rank < 0 {
		return r, nil
	}
	r.shmOff = !g.Settings.Shm
	copy(r.wants[:], g.Settings.Backend)
	switch {
	case findHostBackend(g.Settings.Backend).probe != nil:
		_, noBackend = j.library(g.Settings.Backend)
	case g.Settings.MayUseNCCL() && len(g.Ranks) > 1 && (r.shmOff || !p.oneNode()):
		// A library is slow to load, so none is tried unless it is sure to be of use.
		// It is started too: one that failed after the choice would leave the others waiting.
		for i, b := range hostBackends {
			_, err := j.library(b.name)
			r.has[i] = err == nil
			if b.name == j.bootstrap.Name() { // which all ranks have
				break
			}
		}
	}
	r.noBackend = noBackend != nil
	return r, noBackend
}

// choose returns what follows from the members' reports.
func (p *plan) choose() (c choice, err error) {
	g := p.group
	c.name = g.Settings.Backend
	for i, r := range p.reports {
		if r.wants != p.reports[0].wants {
			return c, fmt.Errorf("rank %d asks for backend %s and rank %d for %s; give all ranks the same",
				g.Ranks[0], record.Text(p.reports[0].wants[:]), g.Ranks[i], record.Text(r.wants[:]))
		}
	}
	if p.noBackend != nil {
		return c, errUnavailable(c.name, p.noBackend.Member, p.noBackend.Err)
	}
	noShm := p.whyNoShm()
	c.shm = noShm == ""
	name := c.name
	switch {
	case c.shm && p.oneNode():
		name = settings.Shm
	case name == settings.Shm:
		return c, fmt.Errorf("group %s cannot use backend shm, because %s; use auto", g.label, cmp.Or(noShm, "its ranks are on several nodes"))
	case g.Settings.MayUseNCCL():
		name = p.bestHostBackend()
		fallthrough
	default:
		c.library, err = g.job.library(name)
	}
	if c.name == settings.Auto {
		c.name = name
	}
	return c, err
}

func errUnavailable(name string, rank int, cause error) error {
	return fmt.Errorf("backend %s is not available on rank %d: %w", name, rank, cause)
}

// whyNoShm says why the members on a node cannot use shared memory, or is empty. It
// warns of what the user did not ask for.
func (p *plan) whyNoShm() string {
	g, t := p.group, &p.group.job.topology
	if len(g.Ranks) == 1 {
		return ""
	}
	warn := func(reason string) {
		if g.Settings.Backend == settings.Shm {
			return
		}
		warnNoShm.Do(func() { // on every member, so that none repeats it for a later group
			if g.Rank == 0 {
				slog.Warn("dist: using the backend, which is slower, because " + reason)
			}
		})
	}
	if i := slices.IndexFunc(p.reports, func(r report) bool { return r.shmOff }); i >= 0 {
		return fmt.Sprintf("rank %d has %s", g.Ranks[i], env.Shm.Entry("0"))
	}
	if p.noSegment != nil {
		reason := fmt.Sprintf("rank %d cannot share memory: %v", p.noSegment.Member, p.noSegment.Err)
		warn(reason)
		return reason
	}
	first := map[int]int{} // by machine: a world rank on it
	for _, rank := range g.Ranks {
		if other, seen := first[t.machines[rank]]; !seen {
			first[t.machines[rank]] = rank
		} else if t.domains[other] != t.domains[rank] {
			warn(fmt.Sprintf("ranks %d and %d on %s cannot share memory; run them in one container, or with the same user and process namespace",
				other, rank, t.hosts[rank]))
		}
	}
	return ""
}

var warnNoShm sync.Once

// bestHostBackend returns the name of the first that all members have. If they have not all
// looked, as when shared memory fails on one node, it is the bootstrap backend.
func (p *plan) bestHostBackend() string {
	g, j := p.group, p.group.job
	name := j.bootstrap.Name()
	for i, b := range hostBackends {
		if !slices.ContainsFunc(p.reports, func(r report) bool { return !r.has[i] }) {
			name = b.name
			break
		}
	}
	machines := j.topology.machines
	oneMachine := !slices.ContainsFunc(g.Ranks, func(rank int) bool { return machines[rank] != machines[g.Ranks[0]] })
	if name == settings.TCP && !oneMachine && !g.takesNCCL() {
		noteLastResort.Do(func() { // on every member, so that none repeats it for a later group
			if g.Rank == 0 {
				slog.Info("dist: using plain TCP between hosts, because the ranks have no MPI, UCC or Gloo in common; " +
					"to use InfiniBand see distrun doctor, and to silence this set " + env.Backend.Entry(settings.TCP))
			}
		})
	}
	return name
}

var noteLastResort sync.Once
