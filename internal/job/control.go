package job

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/control/remote"
	"github.com/lockstep/lockstep/internal/net/mesh"
	"github.com/lockstep/lockstep/internal/net/netif"
	"github.com/lockstep/lockstep/internal/net/ports"
	"github.com/lockstep/lockstep/internal/settings/env"
)

const (
	// probeLimit is how long Init tries to reach another rank's agent.
	probeLimit = 5 * time.Second
	// serviceID is the service group's. No other group's first rank is that high.
	serviceID = math.MaxUint64
)

// openControl starts the agent, which carries control to the ranks that share no memory
// with this one. It is a step of Init. Even ranks that share memory get an agent, since a
// later group may fail to get its segment.
func (j *Job) openControl() error {
	g := j.service
	if len(g.Ranks) == 1 {
		return nil
	}
	unreachable, err := j.openMesh()
	if err != nil {
		return err
	}
	if err := j.checkPorts(unreachable); err != nil {
		return err
	}
	if unreachable == nil {
		unreachable = j.probeMesh()
	}
	fault, err := control.FirstFault(g.Engine, unreachable)
	if err == nil && fault != nil && g.Rank == 0 && slices.Max(j.topology.domains) > 0 {
		j.warnOfNoControl(fault)
	}
	if err == nil && fault == nil {
		j.startAgent()
	}
	return err
}

func (j *Job) startAgent() {
	g := j.service
	j.agent = remote.New(g.Rank, j.topology.hosts, func(ctx context.Context, rank int) (net.Conn, error) {
		return j.mesh.Dial(ctx, rank, mesh.Control)
	})
	j.agent.ProbeWith(j.mesh.HostSilence)
	g.remote = j.agent.Open(serviceID, g.Ranks, g.Rank, g.table)
	g.Monitor.Extend(g.remote, j.topology.hosts)
	j.mesh.Handle(mesh.Control, j.agent.Serve)
	j.watchdog.listen(j.agent)
}

// checkPorts makes a range of ports that is too small on one rank an error on all. Unlike
// the other reasons to have no listener, it comes from what the user has asked for.
func (j *Job) checkPorts(noListener error) error {
	if !errors.Is(noListener, ports.ErrExhausted) {
		noListener = nil
	}
	fault, err := control.FirstFault(j.service.Engine, noListener)
	if err == nil && fault != nil {
		err = fmt.Errorf("dist: Init: rank %d (%s) cannot listen: %w", fault.Member, j.topology.hosts[fault.Member], fault.Err)
	}
	return err
}

func (j *Job) warnOfNoControl(fault *control.Fault) {
	reason := fault.Err.Error()
	if !strings.Contains(reason, string(env.Ports)) { // the error of a first connection has this remedy already
		reason += "; " + ports.Remedy()
	}
	slog.Warn(fmt.Sprintf("dist: a late or lost rank on another node will show only as a timeout, without its name, because of rank %d (%s): %s, "+
		"or name an interface in %s", fault.Member, j.topology.hosts[fault.Member], reason, env.SocketIfname))
}

// openMesh makes j.mesh, unless the bootstrap backend has brought one. A rank that cannot
// listen gets no mesh but the reason, and its peers cannot dial it.
func (j *Job) openMesh() (noListener, err error) {
	if j.mesh != nil {
		return nil, nil
	}
	token := mesh.NewToken()
	if err := j.service.Engine.Broadcast(token[:], 0); err != nil {
		return nil, err
	}
	var at netip.Addr
	if j.topology.oneNetwork {
		at = netif.Loopback
	}
	var mine mesh.Address
	j.mesh, noListener = mesh.Listen(j.service.Rank, token, at)
	if noListener == nil {
		mine, j.ownsMesh = j.mesh.Address(), true
	}
	all, err := mesh.GatherAddresses(allGatherer{j.service.Engine}, mine)
	if err == nil && noListener == nil {
		j.mesh.SetPeers(all)
	}
	return noListener, err
}

// probeMesh connects to the next rank that shares no memory with this one, or else to the
// next. After that, a refused connection can be taken for a rank that has gone.
func (j *Job) probeMesh() error {
	rank, domains := j.service.Rank, j.topology.domains
	peer := (rank + 1) % len(domains)
	for i := 1; i < len(domains) && domains[peer] == domains[rank]; i++ {
		if next := (rank + i) % len(domains); domains[next] != domains[rank] {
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

// statusTable returns the table that reaches all members of a new group, whose node table
// is set. No other group of the job has the same id.
func (g *Group) statusTable(id uint64) control.StatusTable {
	j, table := g.job, control.StatusTable(g.table)
	if j.agent != nil && g.table.Entries() < len(g.Ranks) {
		j.agentNeeded.Store(true)
		g.remote = j.agent.Open(id, g.Ranks, g.Rank, g.table)
		table = g.remote
	}
	return &watchedGroup{StatusTable: table, watchdog: j.watchdog, group: g, id: id}
}

// closeControl undoes openControl, which may have failed or never run.
func (j *Job) closeControl() {
	if j.agent != nil {
		j.service.remote.Release()
	}
	hangUp := func() {
		if j.agent != nil {
			j.agent.Close()
		}
		if j.ownsMesh {
			_ = j.mesh.Close() // it only listens
		}
	}
	if j.ownsMesh && j.agentNeeded.Load() && !j.bootstrap.CloseWaitsForAll() {
		time.AfterFunc(lingerFor, hangUp) // the program's own MPI will keep the process here
	} else {
		hangUp()
	}
}
