package dist

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/launcher"
)

// A topology says where the ranks of a job are. Nodes are numbered in the order of
// their lowest ranks.
type topology struct {
	hosts   []string // by world rank
	shares  []int    // by world rank: the node whose memory it shares
	crowded bool     // this node has more ranks than CPUs for them

	// What is reported, which options may make differ from the truth.
	nodes                                    []int // by world rank
	localRank, localSize, nodeRank, numNodes int
}

// A whereabouts is what each rank tells the others in Init.
type whereabouts struct {
	nodeLeader int
	host       [64]byte
	cpus       unix.CPUSet
}

// survey finds the topology. It is part of the service group's call.
func (j *job) survey() error {
	var mine whereabouts
	if j.backend != nil {
		mine.nodeLeader = j.backend.Place().NodeLeader
	}
	copy(mine.host[:], hostname())
	if unix.SchedGetaffinity(0, &mine.cpus) != nil {
		mine.cpus.Fill() // it fails only on machines with more CPUs than the set holds
	}
	all, err := allGatherRecords(j.service, mine)
	if err != nil {
		return err
	}
	j.topology = newTopology(all, j.service.rank, j.settings.jobSettings)
	return nil
}

func newTopology(all []whereabouts, rank int, s jobSettings) topology {
	t := topology{hosts: make([]string, len(all)), shares: make([]int, len(all))}
	// A launcher may pin each rank to one CPU, so count those of all ranks together.
	var cpus unix.CPUSet
	var neighbours, nodes int
	for r := range all {
		w := &all[r]
		if w.nodeLeader == r {
			t.shares[r] = nodes
			nodes++
		} else {
			t.shares[r] = t.shares[w.nodeLeader]
		}
		t.hosts[r] = text(w.host[:])
		if w.nodeLeader == all[rank].nodeLeader {
			neighbours++
			for i := range cpus {
				cpus[i] |= w.cpus[i]
			}
		}
	}
	t.crowded = neighbours > cpus.Count()

	t.nodes = t.shares
	if s.ranksPerNode > 0 {
		t.nodes = make([]int, len(all))
		for r := range t.nodes {
			t.nodes[r] = r / s.ranksPerNode
		}
	}
	t.nodeRank = t.nodes[rank]
	for r, node := range t.nodes {
		t.numNodes = max(t.numNodes, node+1)
		if r == rank {
			t.localRank = t.localSize
		}
		if node == t.nodeRank {
			t.localSize++
		}
	}
	if s.localRank >= 0 {
		t.localRank = s.localRank
	}
	return t
}

func hostname() string {
	name, err := os.Hostname()
	if err != nil {
		return "unknown host"
	}
	return name
}

// launchedRank returns the rank that the launcher gave this process, or 0.
func launchedRank() int {
	launch, _ := launcher.Detect(os.Environ()) // Init reports the error
	return launch.Rank
}
