package dist

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/engine/shm"
	"github.com/lockstep/lockstep/internal/mem/segment"
)

// A Group is an ordered set of ranks that make collective calls together. Roots
// and peers are ranks within the group. One goroutine at a time may call it.
//
// A process that is left out of a new group still gets a Group. Its collectives
// return nil at once and leave the data alone.
type Group struct {
	job      *job
	rank     int   // -1 for a non-member
	ranks    []int // world ranks
	label    string
	backend  string
	settings settings
	state    atomic.Uint32

	// Only a member has these.
	segment *segment.Segment // nil if no other member shares it
	table   *control.NodeTable
	monitor *control.Monitor
	engine  *engine.Engine
	shm     *shm.Transport // the engine's transport, if that is shared memory alone

	control groupControl
	device  groupDevice
	started groupCalls

	// Working memory, which spares calls from allocating.
	scalar               [elem.MaxSize / 8]uint64
	dstBounds, srcBounds []int
	tallies              []tally
	transfers            []engine.Transfer
}

// Rank returns this process's rank in the group, or -1 if it is not a member.
func (g *Group) Rank() int {
	if g == nil || g.ranks == nil {
		return -1
	}
	return g.rank
}

// Size returns the number of members.
func (g *Group) Size() int {
	if g == nil {
		return 0
	}
	return len(g.ranks)
}

// Ranks returns the members' world ranks, in the group's order.
func (g *Group) Ranks() []int {
	if g == nil {
		return nil
	}
	return slices.Clone(g.ranks)
}

// LocalRank returns this process's rank among the group's members on its node, or
// -1 if it is not a member. For the world it is the package's [LocalRank].
func (g *Group) LocalRank() int {
	if g.Rank() < 0 {
		return -1
	}
	t := &g.job.topology
	if g == g.job.world {
		return t.localRank
	}
	local := 0
	for _, rank := range g.ranks[:g.rank] {
		if t.nodes[rank] == t.nodeRank {
			local++
		}
	}
	return local
}

// Backend returns "shm" for a group that needs nothing but shared memory, and
// otherwise the library that it uses or was asked to: "mpi", "nccl", "ucc" or "gloo".
// Ranks of one machine that have none of these and cannot share memory use "tcp". It
// is "" on a non-member.
func (g *Group) Backend() string {
	if g == nil {
		return ""
	}
	return g.backend
}

// Close releases a group that came from NewGroup or Split. It waits for no other
// rank; a member that still needs this one gets a [PeerLostError]. Closing twice
// is harmless, and Finalize closes what is left.
func (g *Group) Close() error {
	switch {
	case g == nil || g.job == nil:
		return errors.New("dist: Close was called before Init, or on a group that did not come from NewGroup or Split")
	case g.state.Load() == closed:
		return nil
	case g == g.job.world, g == g.job.node:
		return errors.New("dist: the world and the node group cannot be closed; call Finalize")
	}
	if g.monitor == nil {
		g.state.Store(closed)
	}
	if !g.job.forget(g) {
		return nil
	}
	g.stop()
	return g.release()
}

// release frees what a stopped group holds.
func (g *Group) release() error {
	err := errors.Join(g.releaseDevice(), g.engine.Close())
	g.releaseControl()
	if g.segment != nil {
		err = errors.Join(err, g.segment.Close())
	}
	return err
}
