package nodelauncher

import (
	"fmt"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/launcher"
	"github.com/lockstep/lockstep/internal/launcher/membership"
)

// The launchers of a job whose members may change keep one roster in a store. Each reads it,
// enters its own node, applies the rules of rounds.go and generations.go, and writes it back
// by compare-and-set. It acts only on a roster that the store has held. So launchers need no
// consensus of their own, and one that cannot reach the store starts nothing.
//
// A job goes through rounds, each of which starts all ranks anew. If they all call elastic.Run,
// the round is the last: from then on it goes through generations, and its processes live on.
type roster struct {
	ID       string // tells it from another that was made under the same key
	Min, Max int    // nodes
	Nodes    []*node
	Patience time.Duration

	Round      round
	Generation generation
	Changes    []string // since the generation began
	Trained    bool
	Stop       bool

	Outcome membership.Outcome
	Error   string
	Failure *launcher.RankError // if a rank is the cause
	Culprit string              // that rank's id
}

// rosterPrefix carries the version of the roster.
const rosterPrefix = "lockstep/roster/1/"

type node struct {
	ID, Host string
	Address  string // by which it reaches the store
	Order    int    // ranks go by this, and then by when their nodes came
	Slots    int    // how many processes it has, or will start
	Leaving  bool
	Ranks    []rank // those in elastic.Run that are not silent

	Round              int // the last that it has started
	Running, Succeeded bool
	Failure            *launcher.RankError
}

type rank struct {
	ID string
	membership.Status
}

func (r *roster) find(id string) int {
	return slices.IndexFunc(r.Nodes, func(n *node) bool { return n.ID == id })
}

// active returns the nodes that have ranks. Another may stay to serve the store.
func (r *roster) active() []*node {
	return slices.DeleteFunc(slices.Clone(r.Nodes), func(n *node) bool { return n.Slots == 0 })
}

// enter adds or replaces a node. It reports false if the job has no room for it.
func (r *roster) enter(n *node) bool {
	switch i := r.find(n.ID); {
	case i >= 0:
		r.Nodes[i] = n
	case n.Slots > 0 && len(r.active()) >= r.Max:
		return false
	default:
		r.Nodes = append(r.Nodes, n)
		slices.SortStableFunc(r.Nodes, func(a, b *node) int { return a.Order - b.Order })
	}
	return true
}

func (r *roster) remove(id string) {
	r.Nodes = slices.DeleteFunc(r.Nodes, func(n *node) bool { return n.ID == id })
}

// note adds to the account of the next generation.
func (r *roster) note(format string, args ...any) {
	const most = 8
	if text := fmt.Sprintf(format, args...); len(r.Changes) < most && !slices.Contains(r.Changes, text) {
		r.Changes = append(r.Changes, text)
	}
}

func (r *roster) fail(format string, args ...any) {
	if r.Outcome == "" {
		r.Outcome, r.Error = membership.Failed, fmt.Sprintf(format, args...)
	}
}

func (r *roster) blame(id string, f *launcher.RankError) {
	if r.Outcome == "" {
		r.Outcome, r.Error, r.Failure, r.Culprit = membership.Failed, f.Error(), f, id
	}
}

// A masterFunc returns the address of a new store, at which the ranks of the given nodes will
// meet. Only the first node's launcher gets one, and so only that starts a round or a generation.
type masterFunc func(nodes []*node) (address string, ok bool)
