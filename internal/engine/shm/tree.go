package shm

import (
	"slices"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/control"
)

// When each of n ranks polls every inline buffer, a round moves n² cache lines. In a tree it
// moves a few for each rank. A rank waits for its children, compares their headers with
// its own, and tells its parent. What the root learns comes down the same way, so all
// headers are compared.
//
// A flag is twice the round, plus one if some headers differ. It cannot move on to the
// next round before its reader has seen it, since that round needs the reader.
//
// The tree follows the domains, which are the sets of CPUs that share a cache or a NUMA node. The
// ranks of a domain form a subtree under the first of them, its leader, and the leaders
// form a tree of their own. So one line leaves a domain in a round, and one enters it.
// A leader also relays a broadcast: it copies the block to its own outbox, where the
// rest of its domain reads it. All other data is read where it lies, so no fold changes its order.
//
// Each rank stores its domain in the segment before its first round. That round goes
// through a tree without domains, and after it all ranks know them alike.

// An arrival is a rank's flag for its parent, with its header in the same cache line.
type arrival struct {
	flag   atomic.Uint64
	header control.Header
	_      [linePair - 8 - control.HeaderSize]byte
}

// noRank is the parent of the root.
const noRank = -1

// A treeNode is one rank's place in the tree.
type treeNode struct {
	parent   int
	children []int // those of its own domain, then the leaders of others
	inDomain int   // how many of the children are of its own domain
	leaders  []int // by rank, the leader of its domain
}

// newTreeNode places a rank, given each rank's domain. If one is unknown, all count as one domain.
func newTreeNode(rank, fan int, domains []domain) treeNode {
	if slices.Contains(domains, unknownDomain) {
		domains = make([]domain, len(domains))
	}
	n := treeNode{leaders: make([]int, len(domains))}
	var members, leaders []int
	for i, d := range domains {
		n.leaders[i] = slices.Index(domains, d)
		if n.leaders[i] == i {
			leaders = append(leaders, i)
		}
		if d == domains[rank] {
			members = append(members, i)
		}
	}
	n.parent, n.children = relatives(rank, fan, members)
	n.inDomain = len(n.children)
	if n.leaders[rank] == rank {
		parent, children := relatives(rank, fan, leaders)
		n.parent, n.children = parent, slices.Concat(n.children, children)
	}
	return n
}

// relatives returns a rank's parent and children in a tree that holds ranks level by level.
func relatives(rank, fan int, ranks []int) (parent int, children []int) {
	i := slices.Index(ranks, rank)
	firstChild := min(i*fan+1, len(ranks))
	children = ranks[firstChild:min(firstChild+fan, len(ranks))]
	if i == 0 {
		return noRank, children
	}
	return ranks[(i-1)/fan], children
}

// followDomains rebuilds the tree, once every rank has stored its domain.
func (m *Transport) followDomains() {
	domains := make([]domain, m.size)
	for rank := range domains {
		domains[rank] = domain(m.domains[rank].Load())
	}
	m.tree = newTreeNode(m.rank, m.tuning.Children, domains)
}

// relayBroadcast points this round's rows at the leader's copy of root's block, unless root is
// in this domain. On a leader that has to make that copy, it returns where from and where to.
func (m *Transport) relayBroadcast(root, size int) (dst, src []byte) {
	leader := m.tree.leaders[m.rank]
	alone := leader == m.rank && m.tree.inDomain == 0
	if alone || leader == m.tree.leaders[root] {
		return nil, nil
	}
	stride := m.rows.Stride
	original, relayed := m.rows.Data[root*stride:][:size], m.rows.Data[leader*stride:][:size]
	m.rows.Data, m.rows.Stride = relayed, 0
	if leader != m.rank {
		return nil, nil
	}
	return relayed, original
}

// awaitRoundInTree copies src to dst after all ranks have published, and before the rest of
// this rank's domain hears of that.
func (m *Transport) awaitRoundInTree(dst, src []byte) error {
	own, node := &m.flags[m.rank], &m.tree
	agreed := 2 * m.round
	flag := agreed
	for _, child := range node.children {
		up := &m.flags[child].treeUp
		if err := m.awaitCounter(child, &up.flag, agreed); err != nil {
			return err
		}
		if up.flag.Load() != agreed || up.header != m.monitor.Header {
			flag = agreed + 1
		}
	}
	if node.parent != noRank {
		own.treeUp.header = m.monitor.Header
		own.treeUp.flag.Store(flag)
		m.sleeper.wakePeers()
		down := &m.flags[node.parent].treeDown
		if node.leaders[m.rank] == m.rank {
			down = &m.leadersDown[node.parent]
		}
		if err := m.awaitCounter(node.parent, &down.Uint64, agreed); err != nil {
			return err
		}
		flag = down.Load()
	}
	if len(node.children) > node.inDomain {
		m.leadersDown[m.rank].Store(flag)
		m.sleeper.wakePeers()
	}
	if flag == agreed {
		copy(dst, src)
	}
	if node.inDomain > 0 {
		own.treeDown.Store(flag)
		m.sleeper.wakePeers()
	}
	if flag != agreed {
		return m.mismatch()
	}
	if m.round == 1 {
		m.followDomains()
	}
	return nil
}
