package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/control/remote"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/engine/hierarchy"
	"github.com/lockstep/lockstep/internal/engine/network"
	"github.com/lockstep/lockstep/internal/engine/shm"
	"github.com/lockstep/lockstep/internal/engine/tagged"
	"github.com/lockstep/lockstep/internal/mem/segment"
	"github.com/lockstep/lockstep/internal/settings"
)

// A new group gets a segment on each node that has several of its members. The segment
// holds their status table and their data. It takes two all-gathers in the parent group:
// the first member on each node offers a segment, and then each member reports whether it
// could attach, and which backends it has.

type offer struct {
	ticket segment.Ticket
	id     uint32 // for the backend; the first member's counts
}

// commIDs numbers this process's offers. The random start keeps them apart from other
// ranks'. Each stands for a run of ids: the group's own, and one for each rail.
var commIDs = func() *atomic.Uint32 {
	next := new(atomic.Uint32)
	next.Store(rand.Uint32())
	return next
}()

// A plan is one rank's view of a group that is being made.
type plan struct {
	parent, group *Group
	members       []int // in the parent
	nodes         []int // by member: which members share memory, numbered from 0
	local         []int // the members on this node
	tableSize     int
	taggedAt      int // where the rings of tagged messages begin
	size          int // of the segment
	tuning        shm.Tuning
	noOwnSegment  error
	early         *remote.Table // stands in for the group's status table; may be nil
	taggedComm    backend.Comm

	// What the members have told each other. A fault's Member is a world rank.
	id                   uint32
	reports              []report
	noSegment, noBackend *control.Fault
}

// NewGroup makes the group of the given members of g. It is part of a call on g, in which
// each rank gives the members of its own new group. Without a label, its ranks name it.
func (g *Group) NewGroup(members []int, s settings.Settings, label string) (*Group, error) {
	p := g.plan(members, s, label)
	return p.run(p.steps())
}

func (g *Group) plan(members []int, s settings.Settings, label string) *plan {
	child := &Group{job: g.job, Rank: slices.Index(members, g.Rank), Ranks: g.worldRanks(members), Settings: s}
	child.label = cmp.Or(label, "["+control.ListRanks(child.Ranks)+"]")
	p := newPlan(g, child)
	p.members = members
	return p
}

func (p *plan) steps() []func() error {
	return []func() error{p.shareSegment, p.shareReports, p.connect}
}

func (p *plan) run(steps []func() error) (*Group, error) {
	for _, step := range append(steps, p.register) {
		if err := step(); err != nil {
			return nil, p.giveUp(err)
		}
	}
	return p.group, nil
}

func (g *Group) worldRanks(members []int) []int {
	ranks := make([]int, len(members))
	for i, member := range members {
		ranks[i] = g.Ranks[member]
	}
	return ranks
}

func newPlan(parent, g *Group) *plan {
	p := &plan{parent: parent, group: g}
	if g.Rank < 0 {
		return p
	}
	t := &g.job.topology
	p.nodes = number(len(g.Ranks), func(member int) int { return t.domains[g.Ranks[member]] })
	for member, node := range p.nodes {
		if node == p.nodes[g.Rank] {
			p.local = append(p.local, member)
		}
	}
	p.tuning = shm.Tune(len(p.local), t.oversubscribed, t.hardware)
	if !p.oneNode() {
		p.tuning = p.tuning.BelowNetwork(hierarchy.Bulk)
	}
	if len(p.local) < t.domainSize { // a rank outside the group may need the CPU
		p.tuning.SharedCPUSpins = 0
	}
	p.tableSize = segment.PageAlign(control.NodeTableSize(len(p.local)))
	p.taggedAt = p.tableSize + shm.Size(len(p.local), p.tuning)
	p.size = p.taggedAt + tagged.Size(len(p.local))
	return p
}

func (p *plan) oneNode() bool { return len(p.local) == len(p.group.Ranks) }

// shareSegment sets up the segment, and the group's id.
func (p *plan) shareSegment() error {
	g, shared := p.group, len(p.local) > 1
	mine := offer{id: commIDs.Add(1 + hierarchy.MaxRails)}
	creates := shared && p.local[0] == g.Rank
	if creates {
		g.segment, mine.ticket, p.noOwnSegment = segment.Create(p.size)
	}
	offers, err := control.AllGatherValues(p.parent.Engine, mine)
	if err != nil || g.Rank < 0 {
		return err
	}
	p.id = offers[p.members[0]].id
	g.ID = uint64(g.Ranks[0])<<32 | uint64(p.id)
	p.openEarly()
	if shared && !creates {
		g.segment, p.noOwnSegment = segment.Attach(offers[p.members[p.local[0]]].ticket, p.size)
	}
	if g.segment != nil {
		p.noOwnSegment = g.segment.Lock(slices.Index(p.local, g.Rank))
	}
	return nil
}

// shareReports fills in what the members tell each other.
func (p *plan) shareReports() error {
	g := p.group
	own, noBackend := p.report()
	own.noSegment = p.noOwnSegment != nil
	all, err := control.AllGatherValues(p.parent.Engine, own)
	if err != nil {
		return err
	}
	color := 0 // a non-member has no fault, and ignores the answer
	if g.Rank >= 0 {
		color = p.members[0]
		for _, member := range p.members {
			p.reports = append(p.reports, all[member])
		}
	}
	if !slices.ContainsFunc(all, func(r report) bool { return r.noSegment || r.noBackend }) {
		return nil
	}
	if p.noSegment, err = p.firstFault(color, p.noOwnSegment); err == nil {
		p.noBackend, err = p.firstFault(color, noBackend)
	}
	if noBackend != nil { // a rank's own reason is the most use to it
		p.noBackend = &control.Fault{Member: g.Ranks[g.Rank], Err: noBackend}
	}
	return err
}

func (p *plan) firstFault(color int, mine error) (*control.Fault, error) {
	fault, err := control.FirstFaultIn(p.parent.Engine, color, mine)
	if fault != nil {
		fault.Member = p.parent.Ranks[fault.Member]
	}
	return fault, err
}

// connect gives a member its status table, monitor and engine.
func (p *plan) connect() error {
	g := p.group
	if g.Rank < 0 {
		return nil
	}
	c, err := p.choose()
	if err != nil {
		return fmt.Errorf("dist: %v: %w", p.parent.Monitor.Header.Call, err)
	}
	g.Backend = c.name
	g.table = control.NewPrivateTable(g.Rank, len(g.Ranks))
	if g.segment != nil && !slices.ContainsFunc(p.local, func(m int) bool { return p.reports[m].noSegment }) {
		g.table = p.nodeTable()
	}
	g.Monitor = control.NewMonitor(control.Config{
		Label: g.label, Member: g.Rank, Ranks: g.Ranks, Hosts: g.job.topology.hosts, Timeout: g.Settings.Timeout,
		HostTimeout: g.Settings.HostTimeout,
	}, g.statusTable(g.ID))
	p.closeEarly()
	transport, err := p.transport(c)
	if err != nil {
		return err
	}
	g.Engine = engine.New(g.Rank, len(g.Ranks), transport)
	g.Tagged = p.newEndpoint(c)
	if d := g.Detector(); d != nil {
		d.Add(g.ID, g.Monitor, g.Engine)
	}
	return g.attachGPU(p.parent)
}

func (p *plan) register() error {
	if g := p.group; g.Rank >= 0 && !g.job.register(g) {
		return p.parent.unavailable(p.parent.Monitor.Header.Call)
	}
	return nil
}

// transport makes what was chosen.
func (p *plan) transport(c choice) (engine.Transport, error) {
	g := p.group
	onNode := func(s control.Subgroup) *shm.Transport { return shm.New(g.segment.Bytes()[p.tableSize:], p.tuning, s) }
	switch {
	case len(g.Ranks) == 1:
		return nil, nil
	case c.library == nil:
		g.shm = onNode(g.Monitor.AllMembers())
		return g.shm, nil
	}
	onNetwork := func(s control.Subgroup, ranks []int, offset int) (*network.Transport, error) {
		comm, err := p.openComm(c.library, ranks, p.id+uint32(offset))
		if err != nil {
			return nil, err
		}
		return network.New(comm, s), nil
	}
	comm, err := p.openComm(c.library, g.Ranks, p.id)
	if err != nil {
		return nil, err
	}
	p.taggedComm = comm.Share()
	flat := network.New(comm, g.Monitor.AllMembers())
	onePerNode := slices.Max(p.nodes) == len(g.Ranks)-1
	if !c.shm || onePerNode {
		return flat, nil
	}
	rails := hierarchy.MaxRails
	if g.job.topology.anyOversubscribed { // there more rails add work and no CPUs
		rails = 1
	}
	return hierarchy.New(hierarchy.Config{
		Monitor: g.Monitor, Nodes: p.nodes, Rails: rails, Flat: flat,
		Node: func(s control.Subgroup) engine.Rounds { return onNode(s) },
		Rail: func(s control.Subgroup, rail int) (*network.Transport, error) {
			t, err := onNetwork(s, g.worldRanks(s.Members), 1+rail)
			if err != nil { // flat is about to be closed
				err = errors.Join(err, p.taggedComm.Close())
			}
			return t, err
		},
	})
}

// openComm joins world ranks on a backend.
func (p *plan) openComm(b backend.Backend, ranks []int, id uint32) (backend.Comm, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var comm backend.Comm
	task := control.Go(func() (err error) {
		comm, err = b.Connect(ctx, ranks, id)
		return err
	})
	if err := p.parent.Monitor.AwaitTask(task); err != nil {
		return nil, err
	}
	if err := task.Err(); err != nil {
		return nil, p.parent.Monitor.Fail(err)
	}
	return comm, nil
}
