package hierarchy

import (
	"errors"
	"slices"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/scratch"
)

// MaxRails is the most rails that a group has.
const MaxRails = 8

// leader is the leader's rank within its node.
const leader = 0

// Slot returns the largest outbox within a node, for a group of the given size.
func Slot(ranks int) int { return max(512<<10, ranks*engine.BlockAlign) }

// A Config describes a member's place, and makes the transports of its levels.
type Config struct {
	Monitor *control.Monitor
	Nodes   []int // by member, numbered in the order of their first members
	Rails   int   // the most to use; the same on all members
	Slot    int   // overrides the function Slot
	// Flat connects all members. The Transport owns it, even if New fails.
	Flat engine.Transport
	// Node is called if the member's node has others.
	Node func(control.Subgroup) engine.Transport
	// Rail is called if the member is in a rail.
	Rail func(p control.Subgroup, rail int, members []int) (engine.Transport, error)
}

// A level is the part of a engine.Transport that serves within a node.
type level interface {
	Outbox(r *engine.Route) []byte
	Deliver(r *engine.Route) (*elem.Rows, error)
	Rest()
	Close() error
}

// A Transport is one member's end of a group on two levels.
type Transport struct {
	engine.Transport // the flat one, which also carries messages

	monitor    *control.Monitor
	rank, size int
	nodeOf     []int   // by member
	members    [][]int // by node
	home       int     // this member's node
	local      int     // its rank there
	widest     int     // the most members on a node
	rails      int
	slot       int

	node   level
	within engine.Limits  // the node's; zero if it has one member
	rail   *engine.Engine // nil if this member is in none

	agreed bool         // all members are known to be in the same call
	route  engine.Route // of the round within the node
	staged []byte       // this member's outbox, from Stage to Deliver
	rows   elem.Rows
	bounds []int
	packed scratch.Buffer // a leader's blocks, node by node
	sorted scratch.Buffer // and in rank order
}

// New returns a member's transport.
func New(c Config) (*Transport, error) {
	m := &Transport{
		Transport: c.Flat, monitor: c.Monitor, rank: c.Monitor.Config().Member, size: len(c.Nodes),
		nodeOf: c.Nodes, members: make([][]int, slices.Max(c.Nodes)+1), rails: c.Rails, slot: c.Slot,
	}
	if m.slot == 0 {
		m.slot = Slot(m.size)
	}
	for member, node := range c.Nodes {
		m.members[node] = append(m.members[node], member)
	}
	for _, members := range m.members {
		m.rails, m.widest = min(m.rails, len(members)), max(m.widest, len(members))
	}
	m.home = c.Nodes[m.rank]
	m.local = slices.Index(m.members[m.home], m.rank)
	m.bounds = make([]int, len(m.members)+1)
	subgroup := func(rank, size int) control.Subgroup {
		return control.Subgroup{Monitor: c.Monitor, Rank: rank, Size: size, Mismatch: func([]control.Header) error { return errDiffer }}
	}

	if m.local < m.rails {
		inRail := make([]int, len(m.members))
		for node, members := range m.members {
			inRail[node] = members[m.local]
		}
		transport, err := c.Rail(subgroup(m.home, len(inRail)), m.local, inRail)
		if err != nil {
			return nil, errors.Join(err, c.Flat.Close())
		}
		m.rail = engine.New(m.home, len(inRail), transport)
	}
	m.node = new(solo)
	if len(m.members[m.home]) > 1 {
		node := c.Node(subgroup(m.local, len(m.members[m.home])))
		m.node, m.within = node, node.Limits()
	}
	return m, nil
}

// Limits implements engine.Transport.
func (m *Transport) Limits() engine.Limits {
	l, each := m.Transport.Limits(), m.slot/m.size&^(engine.BlockAlign-1)
	return engine.Limits{Broadcast: m.slot, Common: min(l.Common, each), Personal: min(l.Personal, each), Direct: min(l.Direct, each)}
}

// Rest implements engine.Transport.
func (m *Transport) Rest() {
	m.agreed, m.staged, m.rows = false, nil, elem.Rows{}
	m.Transport.Rest()
	m.node.Rest()
	if m.rail != nil {
		m.rail.Rest()
	}
	m.packed.Release()
	m.sorted.Release()
}

// Close implements engine.Transport.
func (m *Transport) Close() error {
	err := errors.Join(m.Transport.Close(), m.node.Close())
	if m.rail != nil {
		err = errors.Join(err, m.rail.Close())
	}
	return err
}

// stage starts a round within the node. from and to are ranks there.
func (m *Transport) stage(from, to, block int) []byte {
	m.route = engine.Route{From: from, To: to, Block: block}
	return m.node.Outbox(&m.route)
}

// solo stands in for the shared memory of a node that has one member.
type solo struct {
	outbox scratch.Buffer
	rows   elem.Rows
}

func (s *solo) Outbox(r *engine.Route) []byte             { return s.outbox.Reserve(r.Block) }
func (s *solo) Deliver(*engine.Route) (*elem.Rows, error) { return &s.rows, nil }
func (s *solo) Rest()                                     { s.outbox.Release() }
func (*solo) Close() error                                { return nil }
