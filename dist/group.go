package dist

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/internal/collective"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/segment"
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
	board   *control.NodeBoard
	monitor *control.Monitor
	engine  *collective.Engine

	// Working memory, which spares calls from allocating.
	scalar               [elem.MaxSize / 8]uint64
	dstBounds, srcBounds []int
	tallies              []tally
	transfers            []collective.Transfer
}

// The states of a group.
const (
	idle = iota
	busy
	closed
)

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
// "mpi" for one that uses MPI or was asked to. It is "" on a non-member.
func (g *Group) Backend() string {
	if g == nil {
		return ""
	}
	return g.backend
}

// call runs body as one call of the group. invalid is the result of checking its
// arguments. On a non-member it returns nil and does not run body.
func (g *Group) call(ctx context.Context, h *control.Header, invalid error, body func() error) error {
	if g == nil || g.monitor == nil || !g.state.CompareAndSwap(idle, busy) {
		return g.unavailable(h.Call)
	}
	err := errPanicked
	defer func() { g.finish(err) }()
	if refusal := g.monitor.Begin(ctx, h, invalid); refusal != nil {
		err = refusal
	} else {
		err = body()
	}
	return err
}

var errPanicked = errors.New("it panicked")

// finish ends a call, even one that panics, so that a deferred Close or Finalize
// does not wait for it.
func (g *Group) finish(err error) {
	if err != nil {
		if errors.Is(err, errPanicked) {
			_ = g.monitor.Fail(err) // for the other members and for later calls
		}
		if g.monitor.Failed() {
			g.job.failed.Store(true)
		}
	}
	g.engine.Rest()
	g.monitor.End()
	g.state.Store(idle)
}

// unavailable says why a call cannot run, or nil if this is merely a non-member.
func (g *Group) unavailable(c control.Call) error {
	switch {
	case g == nil && latest.Load() != nil && World() == nil, g != nil && g.job != nil && g.job.ended.Load():
		return fmt.Errorf("dist: %v was called after Finalize", c)
	case g == nil || g.job == nil:
		return fmt.Errorf("dist: %v was called before Init, or on a group that did not come from Init, NewGroup or Split", c)
	case g.state.Load() == closed:
		return fmt.Errorf("dist: %v was called on group %s after Close", c, g.label)
	case g.monitor != nil:
		return fmt.Errorf("dist: %v was called on group %s while another goroutine is in a call on it; give each goroutine a group of its own", c, g.label)
	case !c.Collective():
		return fmt.Errorf("dist: %v was called on group %s by rank %d, which is not a member", c, g.label, Rank())
	}
	return nil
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
	case g == g.job.world:
		return errors.New("dist: the world cannot be closed; call Finalize")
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

// stop ends the call in progress, if any, and bars further ones.
func (g *Group) stop() {
	for !g.state.CompareAndSwap(idle, closed) && g.state.Load() != closed {
		g.monitor.Interrupt()
		time.Sleep(time.Millisecond)
	}
	g.board.Leave()
}

// release frees what a stopped group holds.
func (g *Group) release() error {
	err := g.engine.Close()
	if g.segment != nil {
		err = errors.Join(err, g.segment.Close())
	}
	return err
}
