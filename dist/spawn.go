package dist

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/collective"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/segment"
	"github.com/lockstep/lockstep/internal/shm"
	"github.com/lockstep/lockstep/internal/staging"
)

// A new group gets a segment on each node that has several of its members. The
// segment holds their board and, if they are the whole group, the data as well.
// It takes two exchanges in the parent group: the first member on each node offers
// a segment, and then each member reports whether it could attach. All members
// see the same reports, and so choose the same medium.

type offer struct {
	ticket segment.Ticket
	id     uint32 // for the backend; the first member's counts
}

type report struct {
	wants   [8]byte // the backend's name
	shmOff  bool
	trouble [200]byte // why it has no segment; empty if it has one or needs none
}

// A plan is one member's view of a group that is being made.
type plan struct {
	group     *Group
	local     []int // the members on this node
	boardSize int
	size      int // of the segment
	tuning    shm.Tuning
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
		if child.segment != nil {
			err = errors.Join(err, child.segment.Close())
		}
		return nil, err
	}
	if child.rank >= 0 && !g.job.adopt(child) {
		child.stop()
		return nil, errors.Join(g.unavailable(g.monitor.Header.Call), child.release())
	}
	return child, nil
}

func newPlan(child *Group) *plan {
	p := &plan{group: child}
	if child.rank < 0 {
		return p
	}
	t := &child.job.topology
	for member, rank := range child.ranks {
		if t.shares[rank] == t.shares[child.ranks[child.rank]] {
			p.local = append(p.local, member)
		}
	}
	p.boardSize = segment.PageAlign(control.NodeBoardSize(len(p.local)))
	p.size = p.boardSize
	if p.oneNode() {
		p.tuning = shm.Tune(child.Size(), t.crowded)
		p.size += shm.Size(child.Size(), p.tuning)
	}
	return p
}

func (p *plan) oneNode() bool { return len(p.local) == p.group.Size() }

// share sets up the segment, and returns the members' reports and the group's id.
func (p *plan) share(parent *Group, members []int) ([]report, uint32, error) {
	child, shared := p.group, len(p.local) > 1
	mine, trouble := offer{id: rand.Uint32()}, error(nil)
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
		trouble = child.segment.TakeSeat(slices.Index(p.local, child.rank))
	}

	r := report{shmOff: !child.settings.shm}
	copy(r.wants[:], child.settings.backend)
	if trouble != nil {
		copy(r.trouble[:], trouble.Error())
	}
	all, err := allGatherRecords(parent, r)
	if err != nil || child.rank < 0 {
		return nil, 0, err
	}
	reports := make([]report, len(members))
	for i, member := range members {
		reports[i] = all[member]
	}
	return reports, offers[members[0]].id, nil
}

// equip gives a member its board, monitor and engine.
func (p *plan) equip(parent *Group, reports []report, id uint32) error {
	child, t := p.group, &p.group.job.topology
	child.board = control.NewPrivateBoard(child.rank, child.Size())
	if child.segment != nil && !slices.ContainsFunc(p.local, func(m int) bool { return reports[m].trouble[0] != 0 }) {
		child.board = control.NewNodeBoard(child.segment.Bytes(), child.rank, child.Size(), p.local, child.segment.Seated)
	}
	child.monitor = control.NewMonitor(control.Config{
		Label: child.label, Member: child.rank, Ranks: child.ranks, Hosts: t.hosts, Timeout: child.settings.timeout,
	}, child.board)

	useShm, err := p.choose(reports)
	if err != nil {
		return fmt.Errorf("dist: %v: %w", parent.monitor.Header.Call, err)
	}
	var medium collective.Medium
	switch {
	case child.Size() == 1:
	case useShm:
		medium = shm.New(child.segment.Bytes()[p.boardSize:], p.tuning, child.monitor)
	default:
		comm, err := parent.connect(child.ranks, id)
		if err != nil {
			return err
		}
		medium = staging.New(comm, child.monitor)
	}
	child.engine = collective.New(child.rank, child.Size(), medium)
	return nil
}

// choose names the group's backend, and reports whether its data goes through
// shared memory.
func (p *plan) choose(reports []report) (useShm bool, err error) {
	child := p.group
	var obstacle string
	for i, r := range reports {
		switch rank := child.ranks[i]; {
		case r.wants != reports[0].wants:
			return false, fmt.Errorf("rank %d asks for backend %s and rank %d for %s; give all ranks the same",
				child.ranks[0], text(reports[0].wants[:]), rank, text(r.wants[:]))
		case obstacle != "" || child.Size() == 1:
		case r.shmOff:
			obstacle = fmt.Sprintf("rank %d has LOCKSTEP_SHM=0", rank)
		case r.trouble[0] != 0:
			obstacle = fmt.Sprintf("rank %d cannot share memory: %s", rank, text(r.trouble[:]))
			if child.rank == 0 && child.settings.backend != shmBackend {
				warnNoShm.Do(func() { slog.Warn("dist: using the backend, which is slower, because " + obstacle) })
			}
		}
	}
	if !p.oneNode() {
		obstacle = "its ranks are on several nodes"
	}

	child.backend = child.settings.backend
	switch {
	case child.backend == shmBackend && obstacle != "":
		return false, fmt.Errorf("group %s cannot use backend shm, because %s; use auto or mpi", child.label, obstacle)
	case child.backend == mpiBackend && child.job.backend == nil:
		return false, errors.New("backend mpi is not loaded in a job of one process; give WithBackend to Init")
	case child.backend == autoBackend && obstacle == "":
		child.backend = shmBackend
	case child.backend == autoBackend:
		child.backend = child.job.backend.Name()
	}
	return obstacle == "", nil
}

var warnNoShm sync.Once

// connect joins ranks on the backend, as part of a call on g. The library blocks,
// so a goroutine makes the call and this one keeps watch.
func (g *Group) connect(ranks []int, id uint32) (backend.Comm, error) {
	var comm backend.Comm
	result := make(chan error, 1)
	go func() {
		var err error
		comm, err = g.job.backend.Connect(ranks, id)
		result <- err
	}()
	if err := g.monitor.Await(func() bool { return len(result) > 0 }, control.Poll(0), nil); err != nil {
		return nil, err
	}
	if err := <-result; err != nil {
		return nil, g.monitor.Fail(err)
	}
	return comm, nil
}

// text returns the string in a field that is padded with zeros.
func text(field []byte) string { return string(bytes.TrimRight(field, "\x00")) }
