package dist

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
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/engine/hierarchy"
	"github.com/lockstep/lockstep/internal/engine/network"
	"github.com/lockstep/lockstep/internal/engine/shm"
	"github.com/lockstep/lockstep/internal/mem/segment"
)

// A new group gets a segment on each node that has several of its members. The
// segment holds their table and their data. It takes two exchanges in the parent
// group: the first member on each node offers a segment, and then each member reports
// whether it could attach, and which backends it has. All members see the same
// reports, and so choose the same transport.

type offer struct {
	ticket segment.Ticket
	id     uint32 // for the backend; the first member's counts
}

// commIDs numbers this process's offers. The random start keeps them apart from other
// ranks'. Each stands for a run of ids: the group's own, and one for each lane.
var commIDs = func() *atomic.Uint32 {
	next := new(atomic.Uint32)
	next.Store(rand.Uint32())
	return next
}()

// A plan is one member's view of a group that is being made.
type plan struct {
	group     *Group
	nodes     []int // by member: which members share memory, numbered from 0
	local     []int // the members on this node
	tableSize int
	size      int // of the segment
	tuning    shm.Tuning
	noBackend error // why this rank lacks the backend that it names
}

// spawn makes the group of the given members of g. It is part of a call on g, in
// which each rank gives the members of its own new group.
func (g *Group) spawn(members []int, s settings, label string) (*Group, error) {
	child := &Group{job: g.job, rank: slices.Index(members, g.rank), ranks: make([]int, len(members)), settings: s}
	for i, member := range members {
		child.ranks[i] = g.ranks[member]
	}
	child.label = cmp.Or(label, "["+control.ListRanks(child.ranks)+"]")

	p := newPlan(child)
	reports, id, err := p.share(g, members)
	if err == nil && child.rank >= 0 {
		err = p.equip(g, reports, id)
	}
	if err != nil {
		if child.monitor != nil {
			child.leave()
			child.releaseControl()
		}
		if child.segment != nil {
			err = errors.Join(err, child.segment.Close())
		}
		return nil, err
	}
	if child.rank < 0 {
		return child, nil
	}
	if err = child.equipDevice(g); err == nil && !g.job.adopt(child) {
		err = g.unavailable(g.monitor.Header.Call)
	}
	if err != nil {
		child.stop()
		return nil, errors.Join(err, child.release())
	}
	return child, nil
}

func newPlan(child *Group) *plan {
	p := &plan{group: child}
	if child.rank < 0 {
		return p
	}
	t := &child.job.topology
	p.nodes = number(child.Size(), func(member int) int { return t.shares[child.ranks[member]] })
	for member, node := range p.nodes {
		if node == p.nodes[child.rank] {
			p.local = append(p.local, member)
		}
	}
	p.tuning = shm.Tune(len(p.local), t.crowded, t.hardware)
	if !p.oneNode() {
		p.tuning = p.tuning.ForRounds(hierarchy.Slot(child.Size()))
	}
	if len(p.local) < t.sharers { // a rank outside the group may need the CPU
		p.tuning.Linger = 0
	}
	p.tableSize = segment.PageAlign(control.NodeTableSize(len(p.local)))
	p.size = p.tableSize + shm.Size(len(p.local), p.tuning)
	return p
}

func (p *plan) oneNode() bool { return len(p.local) == p.group.Size() }

// share sets up the segment, and returns the members' reports and the group's id.
func (p *plan) share(parent *Group, members []int) ([]report, uint32, error) {
	child, shared := p.group, len(p.local) > 1
	mine, trouble := offer{id: commIDs.Add(1 + hierarchy.MaxLanes)}, error(nil)
	creates := shared && p.local[0] == child.rank
	if creates {
		child.segment, mine.ticket, trouble = segment.Create(p.size)
	}
	offers, err := allGatherRecords(parent, mine)
	if err != nil {
		return nil, 0, err
	}
	if shared && !creates {
		child.segment, trouble = segment.Attach(offers[members[p.local[0]]].ticket, p.size)
	}
	if child.segment != nil {
		trouble = child.segment.Lock(slices.Index(p.local, child.rank))
	}

	all, err := allGatherRecords(parent, p.report(trouble))
	if err != nil || child.rank < 0 {
		return nil, 0, err
	}
	reports := make([]report, len(members))
	for i, member := range members {
		reports[i] = all[member]
	}
	return reports, offers[members[0]].id, nil
}

// equip gives a member its table, monitor and engine.
func (p *plan) equip(parent *Group, reports []report, id uint32) error {
	child, t := p.group, &p.group.job.topology
	c, err := p.choose(reports)
	if err != nil {
		return fmt.Errorf("dist: %v: %w", parent.monitor.Header.Call, err)
	}
	child.backend = c.name

	child.table = control.NewPrivateTable(child.rank, child.Size())
	if child.segment != nil && !slices.ContainsFunc(p.local, func(m int) bool { return reports[m].noMemory[0] != 0 }) {
		child.table = control.NewNodeTable(child.segment.Bytes(), child.rank, child.Size(), p.local, child.segment.Locked)
	}
	child.monitor = control.NewMonitor(control.Config{
		Label: child.label, Member: child.rank, Ranks: child.ranks, Hosts: t.hosts, Timeout: child.settings.timeout,
	}, child.watch(uint64(child.ranks[0])<<32|uint64(id)))

	transport, err := p.transport(parent, c, id)
	if err == nil {
		child.engine = engine.New(child.rank, child.Size(), transport)
	}
	return err
}

// transport makes what was chosen, as part of a call on parent.
func (p *plan) transport(parent *Group, c choice, id uint32) (engine.Transport, error) {
	child := p.group
	onNode := func(subgroup control.Subgroup) *shm.Transport {
		return shm.New(child.segment.Bytes()[p.tableSize:], p.tuning, subgroup)
	}
	switch {
	case child.Size() == 1:
		return nil, nil
	case c.shm && p.oneNode():
		child.shm = onNode(child.monitor.AllMembers())
		return child.shm, nil
	}

	onBackend := func(subgroup control.Subgroup, members []int, offset int) (engine.Transport, error) {
		ranks := make([]int, len(members))
		for i, member := range members {
			ranks[i] = child.ranks[member]
		}
		comm, err := parent.connect(c.carrier, ranks, id+uint32(offset))
		if err != nil {
			return nil, err
		}
		return network.New(comm, subgroup), nil
	}
	flat, err := onBackend(child.monitor.AllMembers(), sequence(child.Size()), 0)
	if err != nil || !c.shm || slices.Max(p.nodes) == child.Size()-1 {
		return flat, err
	}
	lanes := hierarchy.MaxLanes
	if child.job.topology.anyCrowded { // there more lanes add work and no CPUs
		lanes = 1
	}
	return hierarchy.New(hierarchy.Config{
		Monitor: child.monitor, Nodes: p.nodes, Lanes: lanes, Flat: flat,
		Node: func(subgroup control.Subgroup) engine.Transport { return onNode(subgroup) },
		Lane: func(subgroup control.Subgroup, lane int, members []int) (engine.Transport, error) {
			return onBackend(subgroup, members, 1+lane)
		},
	})
}

// connect joins ranks on a backend, as part of a call on g. The library blocks,
// so a goroutine makes the call and this one keeps watch.
func (g *Group) connect(b backend.Backend, ranks []int, id uint32) (backend.Comm, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var comm backend.Comm
	var failure error
	done := make(chan struct{})
	go func() {
		defer close(done)
		comm, failure = b.Connect(ctx, ranks, id)
	}()
	finished := func() bool {
		select {
		case <-done:
			return true
		default:
			return false
		}
	}
	if err := g.monitor.Await(finished, network.NewChime(done), nil); err != nil {
		return nil, err
	}
	if failure != nil {
		return nil, g.monitor.Fail(failure)
	}
	return comm, nil
}
