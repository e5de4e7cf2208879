package hierarchy

import (
	"cmp"
	"errors"
	"slices"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/engine/network"
	"github.com/lockstep/lockstep/internal/mem/scratch"
)

// MaxRails is the most rails that a group has.
const MaxRails = 8

// Bulk is the largest outbox that a node needs.
const Bulk = 512 << 10

// leader is the leader's rank within its node.
const leader = 0

// A Config describes a member's place, and makes the transports of its levels.
type Config struct {
	Monitor *control.Monitor
	Nodes   []int // by member, numbered in the order of their first members
	Rails   int   // the most to use; the same on all members
	Chunk   int   // what crosses between nodes at a time; zero for engine.NetworkChunk
	// Flat connects all members. The Transport owns it, even if New fails.
	Flat *network.Transport
	// Node is called if the member's node has others.
	Node func(control.Subgroup) engine.Rounds
	// Rail is called if the member is in a rail.
	Rail func(s control.Subgroup, rail int) (*network.Transport, error)
}

// A Transport is one member's end of a group on two levels.
type Transport struct {
	monitor    *control.Monitor
	rank, size int
	nodeOf     []int // by member
	order      []int // the members, node by node
	firsts     []int // where each node begins in order, and then its length
	inOrder    bool  // order is that of the ranks
	home       int   // this member's node
	local      int   // its rank there
	widest     int   // the most members on a node
	rails      int
	chunk      int

	// Each level has an engine, and a transport under it.
	node, rail, flat *engine.Engine // rail is nil if this member is in none
	shared           engine.Rounds  // nil if the node has one member
	railNet, flatNet *network.Transport

	agreed bool // all members are known to be in the same call

	// Working memory.
	route                    engine.Route
	rows                     elem.Rows
	pieces                   engine.Pieces
	list                     [][]byte
	bounds, nodeBounds       []int
	dstExtents, srcExtents   []int
	localPeers               []int
	packed, matrix, arrivals scratch.Buffer
}

var _ engine.Hierarchy = (*Transport)(nil)

// New returns a member's transport.
func New(c Config) (*Transport, error) {
	rank, size, nodes := c.Monitor.Config().Member, len(c.Nodes), slices.Max(c.Nodes)+1
	t := &Transport{
		monitor: c.Monitor, rank: rank, size: size, nodeOf: c.Nodes, home: c.Nodes[rank], inOrder: slices.IsSorted(c.Nodes),
		order: make([]int, size), firsts: make([]int, nodes+1), rails: c.Rails, chunk: cmp.Or(c.Chunk, engine.NetworkChunk(nodes)),
		flatNet: c.Flat, flat: engine.New(rank, size, c.Flat),
	}
	for member, node := range c.Nodes {
		t.order[member] = member
		t.firsts[node+1]++
	}
	slices.SortStableFunc(t.order, func(a, b int) int { return c.Nodes[a] - c.Nodes[b] })
	for node := range nodes {
		count := t.firsts[node+1]
		t.rails, t.widest = min(t.rails, count), max(t.widest, count)
		t.firsts[node+1] += t.firsts[node]
	}
	t.local = t.localRank(rank)

	subgroup := func(own int, members []int) control.Subgroup {
		return c.Monitor.Subgroup(own, members, func([]control.Header) error { return errDiffer })
	}
	if t.local < t.rails {
		inRail := make([]int, nodes)
		for node := range inRail {
			inRail[node] = t.membersOf(node)[t.local]
		}
		var err error
		if t.railNet, err = c.Rail(subgroup(t.home, inRail), t.local); err != nil {
			return nil, errors.Join(err, c.Flat.Close())
		}
		t.rail = engine.New(t.home, nodes, t.railNet)
	}
	t.node = engine.New(0, 1, nil)
	if members := t.membersOf(t.home); len(members) > 1 {
		t.shared = c.Node(subgroup(t.local, members))
		t.node = engine.New(t.local, len(members), t.shared)
	}
	return t, nil
}

func (t *Transport) membersOf(node int) []int { return t.order[t.firsts[node]:t.firsts[node+1]] }

func (t *Transport) localRank(member int) int {
	local, _ := slices.BinarySearch(t.membersOf(t.nodeOf[member]), member)
	return local
}

// nodeOfRoot returns the node of a root, which may be engine.Everyone.
func (t *Transport) nodeOfRoot(root int) int {
	if root == engine.Everyone {
		return root
	}
	return t.nodeOf[root]
}

// Shape implements engine.Hierarchy.
func (t *Transport) Shape() (nodes, widest int) { return len(t.firsts) - 1, t.widest }

// Flat implements engine.Hierarchy.
func (t *Transport) Flat() (*engine.Engine, error) {
	err := t.agree()
	t.flatNet.SetAgreed()
	return t.flat, err
}

// EndCall implements engine.Transport.
func (t *Transport) EndCall() {
	t.flat.EndCall()
	t.node.EndCall()
	if t.rail != nil {
		t.rail.EndCall()
	}
	t.agreed, t.rows = false, elem.Rows{}
	clear(t.list) // do not keep buffers alive
	t.list = t.list[:0]
	t.arrivals.Release()
	t.matrix.Release()
	t.packed.Release()
}

// Close implements engine.Transport.
func (t *Transport) Close() error {
	err := errors.Join(t.flat.Close(), t.node.Close())
	if t.rail != nil {
		err = errors.Join(err, t.rail.Close())
	}
	return err
}
