package dist

import (
	"slices"

	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/job"
)

// A Group is an ordered set of ranks that make collective calls together. Roots
// and peers are ranks within the group. One goroutine at a time may call it.
//
// A process that is left out of a new group still gets a Group. Its collectives
// return nil at once and leave the data alone.
type Group struct {
	core *job.Group // nil in the zero Group
	handle

	// Working memory, which spares calls from allocating.
	scalar               [elem.MaxSize / 8]uint64
	dstBounds, srcBounds []int
	summaries            []countSummary
	partSummaries        []partSummary
	pieces               [][]byte
	transfers            []engine.Transfer
}

type handle = job.Handle

func groupOn(core *job.Group) *Group { return &Group{core: core, handle: job.HandleOf(core)} }

// inner returns what g runs on. For a nil or zero g that is a group with no members, whose
// calls say what is wrong.
func (g *Group) inner() *job.Group {
	if g != nil && g.core != nil {
		return g.core
	}
	return g.missing()
}

func (g *Group) missing() *job.Group {
	var ended *job.Job
	if j := latest.Load(); g == nil && j != nil && j.Ended() {
		ended = j.Job
	}
	return ended.NoGroup()
}

// Rank returns this process's rank in the group, or -1 if it is not a member.
func (g *Group) Rank() int { return g.inner().Rank }

// Size returns the number of members.
func (g *Group) Size() int { return len(g.inner().Ranks) }

// Ranks returns the members' world ranks, in the group's order.
func (g *Group) Ranks() []int { return slices.Clone(g.inner().Ranks) }

// LocalRank returns this process's rank among the group's members on its node, or
// -1 if it is not a member. For the world it is the package's [LocalRank].
func (g *Group) LocalRank() int {
	if g.Rank() < 0 {
		return -1
	}
	return g.core.LocalRank()
}

// Backend returns "shm" for a group that needs nothing but shared memory, and
// otherwise the library that it uses or was asked to: "mpi", "nccl", "ucc", "gloo"
// or "tcp". It is "" on a non-member.
func (g *Group) Backend() string { return g.inner().Backend }

// Close releases a group that came from NewGroup or Split. It waits for no other
// rank; a member that still needs this one gets a [PeerLostError]. Closing twice
// is harmless, and Finalize closes what is left.
func (g *Group) Close() error {
	if g == nil {
		g = new(Group)
	}
	return g.inner().Close()
}
