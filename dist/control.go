package dist

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/control/remote"
	"github.com/lockstep/lockstep/internal/mem/record"
	"github.com/lockstep/lockstep/internal/net/mesh"
)

const (
	// probeLimit is how long Init tries to reach another rank's agent.
	probeLimit = 5 * time.Second
	// serviceID is the service group's. No other group's first rank is that high.
	serviceID = math.MaxUint64
)

// jobControl carries control to the ranks that share no memory with this one.
type jobControl struct {
	agent    *remote.Agent // nil if this rank is alone, or some rank cannot be reached
	needed   atomic.Bool   // a group has had members that only the agent reaches
	sentinel *sentinel
}

// groupControl is a group's part of that.
type groupControl struct {
	remote *remote.Table // nil if the node table reaches all members
}

// openControl is part of the service group's call in Init, after the survey. Even ranks
// that share memory get an agent, since a later group may fail to get its segment.
func (j *job) openControl() error {
	g, c := j.service, &j.control
	var err error
	if c.sentinel, err = j.openSentinel(); err != nil || g.Size() == 1 {
		return err
	}
	trouble, err := j.openMesh()
	if err != nil {
		return err
	}
	if trouble == nil {
		trouble = j.probe()
	}
	switch rank, trouble, err := firstTrouble(g, trouble); {
	case err != nil:
		return err
	case trouble != "":
		if g.rank == 0 && slices.Max(j.topology.shares) > 0 {
			slog.Warn(fmt.Sprintf("dist: a late or lost rank on another node will show only as a timeout, without its name, because of rank %d (%s): %s; "+
				"allow TCP between the hosts, or name an interface in LOCKSTEP_SOCKET_IFNAME", rank, j.topology.hosts[rank], trouble))
		}
		return nil
	}

	m := j.mesh
	c.agent = remote.New(g.rank, j.topology.hosts, func(ctx context.Context, rank int) (net.Conn, error) {
		return m.Dial(ctx, rank, mesh.Control)
	})
	g.control.remote = c.agent.Open(serviceID, g.ranks, g.rank, g.monitor.Table().(*control.NodeTable))
	g.monitor.Extend(g.control.remote, j.topology.hosts)
	m.Handle(mesh.Control, c.agent.Serve)
	c.sentinel.listen(c.agent)
	return nil
}

// probe connects to the next rank that shares no memory with this one, or else to the
// next. After that, a refused connection can be taken for a rank that has gone.
func (j *job) probe() error {
	rank, shares := j.service.rank, j.topology.shares
	peer := (rank + 1) % len(shares)
	for i := 1; i < len(shares) && shares[peer] == shares[rank]; i++ {
		if next := (rank + i) % len(shares); shares[next] != shares[rank] {
			peer = next
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), probeLimit)
	defer cancel()
	conn, err := j.mesh.Dial(ctx, peer, mesh.Control)
	if err != nil {
		return err
	}
	return conn.Close()
}

// firstTrouble returns the lowest member that gives an error, and its text, which is
// empty if none does. It is part of a call on g.
func firstTrouble(g *Group, mine error) (member int, text string, err error) {
	troubled, err := allGatherRecords(g, mine != nil)
	member = slices.Index(troubled, true)
	if err != nil || member < 0 {
		return 0, "", err
	}
	var field [512]byte
	if mine != nil {
		copy(field[:], mine.Error())
	}
	err = g.engine.Broadcast(field[:], member)
	return member, record.Text(field[:]), err
}

// watch returns the table of a member's new group, whose node table is set. No other
// group of the job has the same id.
func (g *Group) watch(id uint64) control.StatusTable {
	c, table := &g.job.control, control.StatusTable(g.table)
	if c.agent != nil && g.table.Seats() < g.Size() {
		c.needed.Store(true)
		g.control.remote = c.agent.Open(id, g.ranks, g.rank, g.table)
		table = g.control.remote
	}
	return &observed{StatusTable: table, sentinel: c.sentinel, group: g, id: id}
}

// leave says that this member will make no more calls.
func (g *Group) leave() { g.monitor.Table().Leave() }

// releaseControl undoes watch, before the group's segment is unmapped.
func (g *Group) releaseControl() {
	g.job.control.sentinel.forget(g)
	if g.control.remote != nil {
		g.control.remote.Release()
	}
}

// closeControl undoes openControl, which may have failed or never run. own is the mesh,
// unless that is the backend's.
func (j *job) closeControl(own *mesh.Mesh) error {
	c := &j.control
	if c.agent != nil {
		j.service.control.remote.Release()
	}
	hangUp := func() {
		if c.agent != nil {
			c.agent.Close()
		}
		if own != nil {
			_ = own.Close() // it only listens
		}
	}
	if own != nil && c.needed.Load() && !j.backend.Collective() {
		time.AfterFunc(lingerFor, hangUp) // the program's own MPI will keep the process here
	} else {
		hangUp()
	}
	return c.sentinel.close()
}
