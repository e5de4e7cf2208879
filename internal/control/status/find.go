package status

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/proc"
)

// A job is found by reading /proc alone, so no rank of any other is disturbed.

// A host is the processes of this one, and the jobs of this user among them.
type host struct {
	processes map[int]proc.Process
	jobs      [][]Local // each by rank
	// unreadable has the ranks that speak another protocol.
	unreadable []Local
}

// Find returns this host's ranks of the job that has the given process as a rank or as a
// launcher. With pid 0 it takes the user's only job.
func Find(pid int) ([]Local, error) {
	h, err := readHost()
	if err != nil {
		return nil, fmt.Errorf("finding a job needs Linux's /proc: %w", err)
	}
	if _, exists := h.processes[pid]; pid != 0 && !exists {
		return nil, fmt.Errorf("%s has no process %d; give the id of a rank or of its launcher, or none", proc.Hostname(), pid)
	}
	belongs := h.selector(pid)
	jobs := slices.DeleteFunc(h.jobs, func(job []Local) bool { return !slices.ContainsFunc(job, belongs) })
	switch {
	case len(jobs) == 1:
		return jobs[0], nil
	case len(jobs) > 1:
		return nil, h.errSeveral(jobs)
	case slices.ContainsFunc(h.unreadable, belongs):
		return nil, errors.New("the job was built with a release of Lockstep that this distrun cannot ask; use the distrun of that release")
	}
	return nil, h.errNone(pid)
}

func readHost() (*host, error) {
	names, err := proc.UnixListeners()
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(names, func(_, name string) bool { return !strings.HasPrefix(name, addressPrefix) })
	h := new(host)
	if h.processes, err = proc.Processes(); err != nil {
		return nil, err
	}
	var locals []Local
	for _, pid := range slices.Sorted(maps.Keys(h.processes)) {
		if len(names) == 0 || h.processes[pid].User != os.Geteuid() {
			continue
		}
		for _, inode := range h.processes[pid].Sockets() {
			name, listens := names[inode]
			if !listens {
				continue
			}
			delete(names, inode) // a child that has been forked has it too
			if address, ok := parseAddress(name); ok {
				locals = append(locals, Local{address, name, pid})
			} else {
				h.unreadable = append(h.unreadable, Local{PID: pid})
			}
		}
	}
	h.jobs = groupByJob(locals)
	return h, nil
}

// groupByJob counts a rank that has not met the others yet towards the job of its launch.
func groupByJob(locals []Local) (jobs [][]Local) {
	slices.SortStableFunc(locals, func(a, b Local) int { return trueFirst(a.Job != 0, b.Job != 0) })
	for _, l := range locals {
		i := slices.IndexFunc(jobs, func(job []Local) bool {
			if l.Job != 0 {
				return job[0].Job == l.Job
			}
			taken := slices.ContainsFunc(job, func(other Local) bool { return other.Rank == l.Rank })
			return job[0].Launch == l.Launch && job[0].Size == l.Size && !taken
		})
		if i < 0 {
			i, jobs = len(jobs), append(jobs, nil)
		}
		jobs[i] = append(jobs[i], l)
	}
	for _, job := range jobs {
		slices.SortFunc(job, func(a, b Local) int { return cmp.Compare(a.Rank, b.Rank) })
	}
	return jobs
}

// selector returns a function that tells the ranks which pid stands for.
func (h *host) selector(pid int) func(Local) bool {
	is := func(l Local) bool { return l.PID == pid }
	below := func(l Local) bool { return h.descends(l.PID, pid) }
	all := slices.Concat(slices.Concat(h.jobs...), h.unreadable)
	switch {
	case pid == 0:
		return func(Local) bool { return true }
	case slices.ContainsFunc(all, is): // even if it has started a job of its own
		return is
	case slices.ContainsFunc(all, below):
		return below
	}
	// Slurm's daemon starts the ranks of srun, and tells them srun's port.
	ports := h.portsBelow(pid)
	return func(l Local) bool { return ports[h.processes[l.PID].Getenv("SLURM_SRUN_COMM_PORT")] }
}

// descends reports whether pid is ancestor, or was started by it at any remove.
func (h *host) descends(pid, ancestor int) bool {
	for range len(h.processes) { // ids that were reused while they were read could make a loop
		if pid == ancestor || pid == 0 {
			break
		}
		pid = h.processes[pid].Parent
	}
	return pid == ancestor
}

// portsBelow returns the TCP ports on which a process and its descendants listen.
func (h *host) portsBelow(ancestor int) map[string]bool {
	listeners, ports := proc.TCPListeners(), map[string]bool{}
	for pid, p := range h.processes {
		if !h.descends(pid, ancestor) {
			continue
		}
		for _, inode := range p.Sockets() {
			if port, listens := listeners[inode]; listens {
				ports[strconv.Itoa(port)] = true
			}
		}
	}
	return ports
}

func (h *host) errSeveral(jobs [][]Local) error {
	text := fmt.Sprintf("you have %d jobs on %s; choose one:", len(jobs), proc.Hostname())
	for _, job := range jobs {
		first := job[0]
		text += fmt.Sprintf("\n  distrun status %d    # %s, with %s here", first.PID, h.processes[first.PID].Name, nameRanks(job))
	}
	return errors.New(text)
}

func (h *host) errNone(pid int) error {
	const remedy = "ask on a host that has one of the job's ranks, between its dist.Init and Finalize"
	switch p := h.processes[pid]; {
	case pid == 0:
		return fmt.Errorf("you have no job on %s; %s, as the job's user", proc.Hostname(), remedy)
	case p.User != os.Geteuid():
		return fmt.Errorf("process %d belongs to user %d, and only a job's user may ask; run this as that user", pid, p.User)
	case p.InOtherNetwork():
		return fmt.Errorf("process %d is in another network namespace; run this in its container, or under nsenter -n -t %d", pid, pid)
	default:
		return fmt.Errorf("process %d (%s) is no rank, and has started none on %s; %s", pid, p.Name, proc.Hostname(), remedy)
	}
}

func nameRanks(locals []Local) string {
	var ranks []int
	for _, l := range locals {
		ranks = append(ranks, l.Rank)
	}
	return control.NameRanks(ranks)
}
