package job

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/control/remote"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/engine/shm"
	"github.com/lockstep/lockstep/internal/engine/tagged"
	"github.com/lockstep/lockstep/internal/gpu"
	"github.com/lockstep/lockstep/internal/mem/segment"
	"github.com/lockstep/lockstep/internal/proc/poll"
	"github.com/lockstep/lockstep/internal/settings"
)

// A Group is what a dist.Group runs on. Its exported fields do not change once it is made.
type Group struct {
	Rank     int   // -1 for a non-member
	Ranks    []int // world ranks
	Backend  string
	Settings settings.Settings
	ID       uint64 // the same on all members, and unique in the job

	// Only a member has these. They are for the body of a call.
	Monitor *control.Monitor
	Engine  *engine.Engine
	Device  *gpu.Queue

	// Tagged is for any goroutine, at any time. Only a member has it.
	Tagged *tagged.Endpoint

	// Nested counts the nested calls of PriorityExecution that span more than an outer one.
	Nested atomic.Uint64

	job     *Job // nil in a group that dist did not make
	label   string
	state   atomic.Uint32
	started startedCalls
	segment *segment.Segment // nil if no other member shares it
	shm     *shm.Transport   // the engine's transport, if that is shared memory alone
	table   *control.NodeTable
	remote  *remote.Table // nil if table reaches all members

	taggedLeftovers tagged.Leftovers // once it has stopped
}

// NoGroup returns a group with no members, in a job that may be nil.
func (j *Job) NoGroup() *Group { return &Group{job: j, Rank: -1, label: "[]"} }

// LocalRank returns a member's rank among the members on its node.
func (g *Group) LocalRank() (local int) {
	if g == g.job.World {
		return g.job.LocalRank
	}
	for _, rank := range g.Ranks[:g.Rank] {
		if g.job.topology.nodes[rank] == g.job.NodeRank {
			local++
		}
	}
	return local
}

// Detector returns this rank's part of the wait-for graph, or nil if the job has no control connections.
func (g *Group) Detector() *control.Detector {
	if g.job == nil || g.job.agent == nil {
		return nil
	}
	return g.job.agent.Detector()
}

// CheckRoom is part of the argument check of a call that makes a group.
func (g *Group) CheckRoom() error {
	if g.job == nil {
		return nil
	}
	g.job.mu.Lock()
	defer g.job.mu.Unlock()
	if len(g.job.groups) >= MaxGroups {
		return fmt.Errorf("this rank has %d open groups, which is the limit; Close those that it no longer uses", MaxGroups)
	}
	return nil
}

// NoGroup returns what a non-member gets for a group that is made from g.
func (g *Group) NoGroup() *Group { return g.job.NoGroup() }

// Close is dist.Group.Close.
func (g *Group) Close() error {
	switch {
	case g.job == nil:
		return errors.New("dist: Close was called before Init, or on a group that did not come from NewGroup or Split")
	case g.state.Load() == closed:
		return nil
	case g == g.job.World, g == g.job.Node:
		return errors.New("dist: the world and the node group cannot be closed; call Finalize")
	case g.Monitor == nil:
		g.state.Store(closed)
	}
	if !g.job.unregister(g) {
		return nil
	}
	g.stop()
	g.warnOfLeftovers()
	return g.release()
}

// stop ends the call in progress and those that were started, and bars further ones.
func (g *Group) stop() {
	_ = poll.Until(context.Background(), func() bool { // which never ends
		stopped := g.state.CompareAndSwap(idle, closed) || g.state.Load() == closed
		if !stopped {
			g.Monitor.Interrupt()
		}
		return stopped
	})
	g.closeTagged()
	g.Monitor.Table().Leave()
}

// release frees what a stopped group holds, even one that is half made.
func (g *Group) release() (err error) {
	if g.Engine != nil {
		g.Device.Close()
		err = g.Engine.Close()
	}
	g.job.watchdog.forget(g) // before the segment is unmapped
	if d := g.Detector(); d != nil {
		d.Remove(g.ID)
	}
	if g.remote != nil {
		g.remote.Release()
	}
	if g.segment != nil {
		err = errors.Join(err, g.segment.Close())
	}
	return err
}
