package nodelauncher

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/launcher"
	"github.com/lockstep/lockstep/internal/launcher/membership"
)

// A round is one start of all ranks, in a job with a range of nodes.
type round struct {
	Number   int
	Nodes    []string
	Slots    []int
	Master   string
	Reason   string // why it follows the last
	Restarts int    // after failures; a change of nodes does not count

	Over    bool
	Changed string // the nodes have, which excuses failures
}

// settleRound ends the round or starts the next. With mayBegin, fewer than all nodes may start the
// first. It returns what the job waits for, if that may never come.
func (r *roster) settleRound(maxRestarts int, mayBegin bool, master masterFunc) (lack string) {
	current, nodes := &r.Round, r.active()
	var failures []*launcher.RankError
	var present, succeeded int
	var running, newcomer bool
	for _, n := range nodes {
		running = running || n.Running
		if !slices.Contains(current.Nodes, n.ID) {
			newcomer = true
			continue
		}
		present++
		if n.Round == current.Number && n.Failure != nil {
			failures = append(failures, n.Failure)
		} else if n.Round == current.Number && n.Succeeded {
			succeeded++
		}
	}
	switch {
	case current.Number == 0:
	case succeeded == len(current.Nodes):
		r.Outcome = membership.Finished
		return ""
	case present < len(current.Nodes):
		current.Over, current.Changed = true, "a node has gone"
	case failures != nil:
		current.Over = true
	case newcomer && succeeded == 0 && !current.Over:
		current.Over, current.Changed = true, "a node has come"
	}
	if running || current.Number > 0 && !current.Over {
		return ""
	}

	next := round{Number: current.Number + 1, Reason: current.Changed, Restarts: current.Restarts}
	if cause := launcher.Cause(failures); cause != nil && current.Changed == "" {
		next.Restarts++
		if next.Restarts > maxRestarts {
			r.blame("", cause)
			return ""
		}
		next.Reason = fmt.Sprintf("%v; restart %d of %d", cause, next.Restarts, maxRestarts)
	}
	if len(nodes) < r.Min {
		return fmt.Sprintf("nodes: the job has %d, and needs %d", len(nodes), r.Min)
	}
	if current.Number == 0 && len(nodes) < r.Max && !mayBegin {
		return ""
	}
	size := 0
	for _, n := range nodes {
		next.Nodes, next.Slots, size = append(next.Nodes, n.ID), append(next.Slots, n.Slots), size+n.Slots
	}
	if size > maxRanks {
		r.fail("the nodes have %d ranks together, and the most that a job can have is %d", size, maxRanks)
	} else if address, ok := master(nodes); ok {
		next.Master = address
		r.Round = next
	}
	return ""
}
