package job

import (
	"slices"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/engine/shm"
	"github.com/lockstep/lockstep/internal/mem/record"
	"github.com/lockstep/lockstep/internal/proc"
	"github.com/lockstep/lockstep/internal/proc/cgroup"
	"github.com/lockstep/lockstep/internal/proc/linux"
	"github.com/lockstep/lockstep/internal/settings"
)

// A topology says where the ranks of a job are. Machines, nodes and memory domains, which
// are sets of ranks that can share memory, are each numbered in the order of their lowest ranks.
type topology struct {
	hosts             []string // by world rank; the ranks of a host share the text
	machines          []int    // by world rank
	domains           []int    // by world rank: a container is a domain of its own
	domainSize        int      // the ranks in ours
	oneNetwork        bool     // all ranks have the same loopback interface
	oversubscribed    bool     // this machine has more ranks than CPUs, or CPU quota, for them
	anyOversubscribed bool
	hardware          shm.Machine // as the first rank that shares our memory sees it

	nodes []int // by world rank, as they are reported; options and the launcher may make them differ from machines
}

// A Place is where a rank is among the nodes that are reported.
type Place struct{ LocalRank, LocalSize, NodeRank, NumNodes int }

// A nodeInfo is what a rank tells the others in Init about its surroundings. As a rule the
// ranks of a node have the same one, and so it travels once.
type nodeInfo struct {
	proc.Identity
	libraryNode  int // as in backend.Place
	launcherNode int // -1 if the launcher does not say
	host         [64]byte
	quotas       cgroup.Quotas
	hardware     shm.Machine
}

// rankInfos is what all ranks have told. The CPUs travel apart from the rest: the ranks of
// a node may be pinned to different ones, but other nodes then repeat those sets.
type rankInfos struct {
	nodes control.Distinct[nodeInfo]
	cpus  control.Distinct[linux.CPUSet]
}

func gatherRankInfos(c control.AllGatherer, node nodeInfo, cpus linux.CPUSet) (all rankInfos, err error) {
	if all.nodes, err = control.AllGatherDistinct(c, node); err == nil {
		all.cpus, err = control.AllGatherDistinct(c, cpus)
	}
	return all, err
}

// findTopology is a step of Init.
func (j *Job) findTopology() error {
	mine := nodeInfo{Identity: proc.Identify(), launcherNode: j.placement.NodeRank, quotas: cgroup.Own(), hardware: shm.ThisMachine()}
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
	var cpus linux.CPUSet
	if linux.Affinity(0, &cpus) != nil {
		cpus.Fill() // it fails only on machines with more CPUs than the set holds
	}
	all, err := gatherRankInfos(allGatherer{j.service.Engine}, mine, cpus)
	if err != nil {
		return err
	}
	j.topology = newTopology(&all, j.service.Rank, s)
	j.Place = j.topology.place(j.service.Rank)
	if s.LocalRank >= 0 {
		j.LocalRank = s.LocalRank
	}
	return nil
}

func newTopology(all *rankInfos, rank int, s settings.Job) topology {
	type key struct {
		id   proc.ID
		node int
	}
	size, info := len(all.nodes.Index), all.nodes.Of
	t := topology{
		hosts:      make([]string, size),
		machines:   number(size, func(r int) key { return key{info(r).Machine, info(r).libraryNode} }),
		domains:    number(size, func(r int) key { return key{info(r).Memory, info(r).libraryNode} }),
		oneNetwork: true,
	}
	names, launcherSays := make([]string, len(all.nodes.Values)), true
	for i, node := range all.nodes.Values {
		names[i] = record.Text(node.host[:])
		t.oneNetwork = t.oneNetwork && node.Network == info(rank).Network
		launcherSays = launcherSays && node.launcherNode >= 0
	}
	for r, i := range all.nodes.Index {
		t.hosts[r] = names[i]
		if t.domains[r] == t.domains[rank] {
			t.domainSize++
		}
	}
	t.hardware = info(slices.Index(t.domains, t.domains[rank])).hardware
	over := oversubscribedKernels(all)
	t.oversubscribed, t.anyOversubscribed = over[info(rank).Kernel], len(over) > 0

	t.nodes = t.machines
	switch {
	case s.RanksPerNode > 0:
		t.nodes = number(size, func(r int) int { return r / s.RanksPerNode })
	case launcherSays:
		t.nodes = number(size, func(r int) int { return info(r).launcherNode })
	}
	t.domains, t.nodes = sharedIfEqual(t.domains, t.machines), sharedIfEqual(t.nodes, t.machines)
	return t
}

// sharedIfEqual returns kept in place of a list that equals it, so that only one stays in memory.
func sharedIfEqual(list, kept []int) []int {
	if slices.Equal(list, kept) {
		return kept
	}
	return list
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
