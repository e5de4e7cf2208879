package job

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/engine/shm"
	"github.com/lockstep/lockstep/internal/mem/record"
	"github.com/lockstep/lockstep/internal/proc"
	"github.com/lockstep/lockstep/internal/settings"
)

// A topology says where the ranks of a job are. Machines, nodes and memory domains, which
// are sets of ranks that can share memory, are each numbered in the order of their lowest ranks.
type topology struct {
	hosts             []string // by world rank
	machines          []int    // by world rank
	domains           []int    // by world rank: a container is a domain of its own
	domainSize        int      // the ranks in ours
	oneNetwork        bool     // all ranks have the same loopback interface
	oversubscribed    bool     // this machine has more ranks than CPUs for them
	anyOversubscribed bool
	hardware          shm.Machine // as the first rank that shares our memory sees it

	nodes []int // by world rank, as they are reported; options and the launcher may make them differ from machines
}

// A Place is where a rank is among the nodes that are reported.
type Place struct{ LocalRank, LocalSize, NodeRank, NumNodes int }

// A rankInfo is what each rank tells the others in Init.
type rankInfo struct {
	proc.Identity
	libraryNode  int // as in backend.Place
	launcherNode int // -1 if the launcher does not say
	host         [64]byte
	cpus         unix.CPUSet
	hardware     shm.Machine
}

// findTopology is a step of Init.
func (j *Job) findTopology() error {
	mine := rankInfo{Identity: proc.Identify(), launcherNode: j.placement.NodeRank, hardware: shm.ThisMachine()}
	s := j.settings.Job
	if j.bootstrap != nil && j.bootstrap.Place().Node >= 0 {
		// The library knows as much as its launcher, and the job may be only a part of the launch.
		mine.launcherNode = -1
		if j.placement.Launcher != cluster.Slurm { // under srun -m arbitrary, MPICH 4.0 sees a node for each rank
			mine.libraryNode = j.bootstrap.Place().Node
		}
	} else if s.LocalRank < 0 && s.RanksPerNode == 0 {
		s.LocalRank = j.placement.LocalRank
	}
	copy(mine.host[:], proc.Hostname())
	if unix.SchedGetaffinity(0, &mine.cpus) != nil {
		mine.cpus.Fill() // it fails only on machines with more CPUs than the set holds
	}
	all, err := control.AllGatherValues(j.service.Engine, mine)
	if err != nil {
		return err
	}
	j.topology = newTopology(all, j.service.Rank, s)
	j.Place = j.topology.place(j.service.Rank)
	if s.LocalRank >= 0 {
		j.LocalRank = s.LocalRank
	}
	return nil
}

func newTopology(all []rankInfo, rank int, s settings.Job) topology {
	type key struct {
		id   proc.ID
		node int
	}
	t := topology{
		hosts:      make([]string, len(all)),
		machines:   number(len(all), func(r int) key { return key{all[r].Machine, all[r].libraryNode} }),
		domains:    number(len(all), func(r int) key { return key{all[r].Memory, all[r].libraryNode} }),
		oneNetwork: true,
	}
	launcherSays := true
	for r := len(all) - 1; r >= 0; r-- {
		t.hosts[r] = record.Text(all[r].host[:])
		t.oneNetwork = t.oneNetwork && all[r].Network == all[rank].Network
		launcherSays = launcherSays && all[r].launcherNode >= 0
		if t.domains[r] == t.domains[rank] {
			t.hardware = all[r].hardware
			t.domainSize++
		}
	}
	t.oversubscribed, t.anyOversubscribed = oversubscription(all, rank)

	t.nodes = t.machines
	switch {
	case s.RanksPerNode > 0:
		t.nodes = number(len(all), func(r int) int { return r / s.RanksPerNode })
	case launcherSays:
		t.nodes = number(len(all), func(r int) int { return all[r].launcherNode })
	}
	return t
}

func (t *topology) place(rank int) Place {
	p := Place{NodeRank: t.nodes[rank], NumNodes: slices.Max(t.nodes) + 1}
	for r, node := range t.nodes {
		if r == rank {
			p.LocalRank = p.LocalSize
		}
		if node == p.NodeRank {
			p.LocalSize++
		}
	}
	return p
}

// number gives each of n things the number of its key, in the order of first appearance.
func number[K comparable](n int, key func(int) K) []int {
	numbers, seen := make([]int, n), map[K]int{}
	for i := range numbers {
		k := key(i)
		if _, ok := seen[k]; !ok {
			seen[k] = len(seen)
		}
		numbers[i] = seen[k]
	}
	return numbers
}

// oversubscription reports whether rank's kernel, and any kernel, has more ranks than CPUs for
// them. A launcher may pin each rank to one CPU, so those of all ranks count together.
func oversubscription(all []rankInfo, rank int) (here, anywhere bool) {
	type load struct {
		ranks int
		cpus  unix.CPUSet
	}
	loads := map[proc.ID]*load{}
	for r := range all {
		w := &all[r]
		if loads[w.Kernel] == nil {
			loads[w.Kernel] = new(load)
		}
		l := loads[w.Kernel]
		l.ranks++
		for i := range l.cpus {
			l.cpus[i] |= w.cpus[i]
		}
	}
	for kernel, l := range loads {
		if l.ranks > l.cpus.Count() {
			here, anywhere = here || kernel == all[rank].Kernel, true
		}
	}
	return here, anywhere
}
