package shm

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/engine"
)

// pin gives the ranks made-up domains. It must come before the first call.
func (g *group) pin(domainOf func(rank int) domain) {
	for rank, p := range g.members {
		p.transport.domains[rank].Store(uint32(domainOf(rank)))
	}
}

func drawDomains(t *rapid.T, ranks int) []domain {
	domains := rapid.SliceOfN(rapid.SampledFrom([]domain{1, 2, 3, 4, 5, 6}), ranks, ranks).Draw(t, "domains")
	if rapid.IntRange(0, 9).Draw(t, "unpinned") == 9 {
		domains[ranks/2] = unknownDomain
	}
	return domains
}

func (g *group) drawDomains(t *rapid.T) {
	if g.members[0].transport.tuning.Children > 0 {
		domains := drawDomains(t, len(g.members))
		g.pin(func(rank int) domain { return domains[rank] })
	}
}

func TestOneEdgeOfTheTreeLeavesEachDomain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		domains, fan := drawDomains(t, rapid.IntRange(2, 192).Draw(t, "ranks")), rapid.IntRange(2, 8).Draw(t, "fan")
		nodes := make([]treeNode, len(domains))
		for rank := range nodes {
			nodes[rank] = newTreeNode(rank, fan, domains)
		}
		if slices.Contains(domains, unknownDomain) {
			clear(domains)
		}
		require.Equal(t, noRank, nodes[0].parent)
		edges, leaving := len(nodes[0].children), map[domain]int{domains[0]: 1}
		for rank := 1; rank < len(nodes); rank++ {
			parent := nodes[rank].parent
			require.Less(t, parent, rank)
			require.Contains(t, nodes[parent].children, rank)
			require.LessOrEqual(t, len(nodes[rank].children), 2*fan)
			edges += len(nodes[rank].children)
			if domains[parent] != domains[rank] {
				leaving[domains[rank]]++
			}
		}
		require.Equal(t, len(nodes)-1, edges)
		for _, d := range domains {
			require.Equal(t, 1, leaving[d], "domain %d", d)
		}
	})
}

func TestTreeWithoutDomainsIsInRankOrder(t *testing.T) {
	for _, domains := range [][]domain{{7, 7, 7, 7, 7, 7}, {1, 2, 1, unknownDomain, 1, 2}} {
		for rank, parent := range []int{noRank, 0, 0, 1, 1, 2} {
			require.Equal(t, parent, newTreeNode(rank, 2, domains).parent)
		}
	}
}

// interleaved has uneven domains, one of them with a single rank.
var interleaved = []domain{1, 2, 3, 1, 2, 4, 2, 2, 3}

// newInterleavedGroup returns a group whose tree already follows the domains.
func newInterleavedGroup(t *testing.T) *group {
	tuning := tiny
	tuning.Children = 2
	g := newGroup(t, len(interleaved), tuning)
	g.pin(func(rank int) domain { return interleaved[rank] })
	require.NoError(t, g.perform(barrier(args{})))
	return g
}

func TestBroadcastEntersEachDomainOnce(t *testing.T) {
	const root = 4
	g := newInterleavedGroup(t)
	defer g.close(t)
	for _, size := range []int{tiny.Small, tiny.Bulk} {
		want := slices.Repeat([]byte{byte(size / 8)}, size)
		outboxes, blocks := make([][]byte, len(interleaved)), make([][]byte, len(interleaved))
		require.NoError(t, g.perform(operation{control.Broadcast, func(p *member) error {
			route := engine.Route{From: root, To: engine.Everyone, Block: size}
			outboxes[p.rank] = p.transport.Outbox(&route)
			if p.rank == root {
				copy(outboxes[root], want)
			}
			rows, err := p.transport.Deliver(&route)
			blocks[p.rank] = rows.Row(root, size)
			if err == nil && !slices.Equal(want, blocks[p.rank]) {
				return errWrong
			}
			return err
		}}))
		for rank, source := range []int{0, root, 2, 0, root, root, root, root, 2} {
			require.Same(t, &outboxes[source][0], &blocks[rank][0], "rank %d", rank)
		}
	}
}

func TestEveryDomainSeesAMismatch(t *testing.T) {
	for odd := range interleaved {
		g := newInterleavedGroup(t)
		for _, err := range g.each(func(p *member) error {
			n := 200
			if p.rank == odd {
				n = 50
			}
			return p.call(control.Header{Call: control.Broadcast, Count: int64(n)}, broadcast(args{ranks: len(interleaved), n: n}).run)
		}) {
			require.ErrorAs(t, err, new(*control.MismatchError), "rank %d differs", odd)
		}
		g.close(t)
	}
}
