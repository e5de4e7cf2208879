package dist

import (
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/engine/shm"
	"github.com/lockstep/lockstep/internal/mem/record"
	"github.com/lockstep/lockstep/internal/net/mesh"
	"github.com/lockstep/lockstep/internal/proc"
)

// A topology says where the ranks of a job are. Machines, nodes and sets of ranks that
// share memory are each numbered in the order of their lowest ranks.
type topology struct {
	hosts      []string // by world rank
	machines   []int    // by world rank
	shares     []int    // by world rank: whose memory it shares; a container has its own
	sharers    int      // the ranks that share our memory, this one too
	oneNetwork bool     // all ranks have the same loopback interface
	crowded    bool     // this machine has more ranks than CPUs for them
	anyCrowded bool
	hardware   shm.Machine // as the first rank that shares our memory sees it

	// What is reported, which options and the launcher may make differ from the above.
	nodes                                    []int // by world rank
	localRank, localSize, nodeRank, numNodes int
}

// A whereabouts is what each rank tells the others in Init.
type whereabouts struct {
	proc.Identity
	libraryNode  int // as in backend.Place
	launcherNode int // -1 if the launcher does not say
	host         [64]byte
	cpus         unix.CPUSet
	hardware     shm.Machine
}

// survey finds the topology. It is part of the service group's call.
func (j *job) survey() error {
	mine := whereabouts{Identity: proc.Identify(), launcherNode: j.placement.NodeRank, hardware: shm.ThisMachine()}
	s := j.settings.jobSettings
	if j.backend != nil && j.backend.Name() == mpiBackend {
		// MPI knows as much as its launcher, and the job may be only a part of the launch.
		mine.launcherNode = -1
		if j.placement.Launcher != cluster.Slurm { // under srun -m arbitrary, MPICH 4.0 sees a node for each rank
			mine.libraryNode = j.backend.Place().Node
		}
	} else if s.localRank < 0 && s.ranksPerNode == 0 {
		s.localRank = j.placement.LocalRank
	}
	copy(mine.host[:], proc.Hostname())
	if unix.SchedGetaffinity(0, &mine.cpus) != nil {
		mine.cpus.Fill() // it fails only on machines with more CPUs than the set holds
	}
	all, err := allGatherRecords(j.service, mine)
	if err != nil {
		return err
	}
	j.topology = newTopology(all, j.service.rank, s)
	return nil
}

func newTopology(all []whereabouts, rank int, s jobSettings) topology {
	type place struct {
		id   proc.ID
		node int
	}
	t := topology{
		hosts:      make([]string, len(all)),
		machines:   number(len(all), func(r int) place { return place{all[r].Machine, all[r].libraryNode} }),
		shares:     number(len(all), func(r int) place { return place{all[r].Memory, all[r].libraryNode} }),
		oneNetwork: true,
	}
	launcherSays := true
	for r := len(all) - 1; r >= 0; r-- {
		t.hosts[r] = record.Text(all[r].host[:])
		t.oneNetwork = t.oneNetwork && all[r].Network == all[rank].Network
		launcherSays = launcherSays && all[r].launcherNode >= 0
		if t.shares[r] == t.shares[rank] {
			t.hardware = all[r].hardware
			t.sharers++
		}
	}
	t.crowded, t.anyCrowded = crowding(all, rank)

	t.nodes = t.machines
	switch {
	case s.ranksPerNode > 0:
		t.nodes = number(len(all), func(r int) int { return r / s.ranksPerNode })
	case launcherSays:
		t.nodes = number(len(all), func(r int) int { return all[r].launcherNode })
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

// crowding reports whether rank's kernel, and any kernel, has more ranks than CPUs for
// them. A launcher may pin each rank to one CPU, so those of all ranks count together.
func crowding(all []whereabouts, rank int) (here, anywhere bool) {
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

// neighbours returns the world ranks of this node, as it is reported.
func (t *topology) neighbours() (ranks []int) {
	for rank, node := range t.nodes {
		if node == t.nodeRank {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// openMesh makes j.mesh, unless the job has one or is one process. It is part of the
// service group's call, after the survey. A rank that cannot listen gets no mesh but
// the reason, and its peers cannot dial it.
func (j *job) openMesh() (trouble, err error) {
	if j.mesh != nil || j.backend == nil {
		return nil, nil
	}
	token := mesh.NewToken()
	if err := j.service.engine.Broadcast(token[:], 0); err != nil {
		return nil, err
	}
	var at netip.Addr
	if j.topology.oneNetwork {
		at = mesh.Loopback
	}
	var mine mesh.Address
	j.mesh, trouble = mesh.Listen(j.service.rank, token, at)
	if trouble == nil {
		mine = j.mesh.Address()
	}
	cards, err := allGatherRecords(j.service, mine)
	for rank := 0; err == nil && trouble == nil && rank < len(cards); rank++ {
		j.mesh.Learn(rank, cards[rank])
	}
	return trouble, err
}

// launchedRank returns the rank that the launcher gave this process, or 0.
func launchedRank() int {
	p, _ := cluster.Detect(os.Environ()) // Init reports the error
	return p.Rank
}
