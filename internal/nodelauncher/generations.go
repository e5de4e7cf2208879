package nodelauncher

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/launcher"
	"github.com/lockstep/lockstep/internal/launcher/membership"
)

// A generation is one world of processes that are in elastic.Run. It is broken when a member is
// lost, and regroups when one comes or leaves. The next begins once all that are left are idle.
type generation struct {
	Number  int
	Members []string // in the order of their ranks
	Slots   []int    // how many of them each node has
	Master  string
	Change  string
	Step    int64 // the highest that a member had at its start
	Stalls  int   // how many before it had the same members, and failed without a step

	Broken, Regroup bool
}

// maxStalls ends a job whose ranks cannot form a world.
const maxStalls = 3

func (g *generation) has(id string) bool { return slices.Contains(g.Members, id) }

// settleGeneration notes what the ranks say, and starts the next generation if it is time. Without
// mayGrow no node can come. It returns what the job waits for, if that may never come.
func (r *roster) settleGeneration(mayGrow bool, master masterFunc) (lack string) {
	busy := r.review()
	if busy || r.Outcome != "" {
		return ""
	}
	if r.Generation.Number == 0 && !r.allHaveCome(mayGrow) {
		if len(r.candidates(true).ranks) > 0 {
			return "ranks: some have not called elastic.Run"
		}
		return ""
	}
	chosen := r.candidates(false)
	lack = r.lackOf(chosen)
	leaving := len(r.candidates(true).ranks) > len(chosen.ranks)
	if leaving && (lack != "" || !slices.ContainsFunc(chosen.ranks, func(k rank) bool { return k.Holds })) {
		r.Stop = true // too few would remain
	}
	if r.Stop {
		chosen, lack = r.candidates(true), ""
	}
	slots := 0
	for _, n := range r.Nodes {
		slots += n.Slots
	}
	switch {
	case slots == 0:
		r.fail("no rank is left: %s", strings.Join(r.Changes, "; "))
	case lack != "" && !mayGrow && slots < chosen.minRanks():
		r.fail("too few %s, and none can be replaced: %s", lack, cmp.Or(strings.Join(r.Changes, "; "), "start more"))
	case lack == "" && len(chosen.ranks) > 0:
		r.begin(chosen, master)
	}
	return lack
}

// review notes what the ranks say. It reports whether a member is still in the generation.
func (r *roster) review() (busy bool) {
	g, present := &r.Generation, 0
	g.Regroup = false
	for _, n := range r.Nodes {
		for _, k := range n.Ranks {
			r.Trained, r.Stop = r.Trained || k.Trained, r.Stop || k.Stop && g.Number > 0
			if !g.has(k.ID) {
				g.Regroup = g.Regroup || k.Idle && !n.Leaving
				continue
			}
			present++
			left := k.Idle && k.Generation == g.Number
			busy = busy || !left
			g.Broken = g.Broken || left && k.Loss != ""
			g.Regroup = g.Regroup || n.Leaving
		}
	}
	g.Broken = g.Broken || present < len(g.Members)
	for _, n := range r.Nodes {
		for _, k := range n.Ranks {
			switch {
			case k.Outcome == "" || k.Generation != g.Number || r.Outcome != "":
			case k.Outcome != membership.Failed:
				r.Outcome = k.Outcome
			case k.Fatal || !g.Broken:
				r.blame(k.ID, &launcher.RankError{Rank: slices.Index(g.Members, k.ID), Host: n.Host, ExitCode: 1, Message: k.Error, Lost: -1})
			}
		}
	}
	return busy
}

// allHaveCome reports whether every process of the job's start is in elastic.Run.
func (r *roster) allHaveCome(hasRounds bool) bool {
	if hasRounds && (r.Round.Number == 0 || r.Round.Over) || !hasRounds && len(r.Nodes) < r.Max {
		return false
	}
	return !slices.ContainsFunc(r.Nodes, func(n *node) bool { return len(n.Ranks) < n.Slots || n.Slots == 0 || n.Round != r.Round.Number })
}

// candidates are the idle ranks, and their nodes.
type candidates struct {
	ranks []rank
	nodes []*node
	slots []int
}

func (r *roster) candidates(withLeaving bool) (c candidates) {
	for _, n := range r.Nodes {
		idle := slices.DeleteFunc(slices.Clone(n.Ranks), func(k rank) bool { return !k.Idle })
		if len(idle) > 0 && (withLeaving || !n.Leaving) {
			c.ranks, c.nodes, c.slots = append(c.ranks, idle...), append(c.nodes, n), append(c.slots, len(idle))
		}
	}
	return c
}

func (c candidates) minRanks() int {
	least := 1
	for _, k := range c.ranks {
		least = max(least, k.MinRanks)
	}
	return least
}

// lackOf says why the candidates are too few, or is empty. Finish needs no minimum.
func (r *roster) lackOf(c candidates) string {
	switch {
	case slices.ContainsFunc(c.ranks, func(k rank) bool { return k.Ending }):
		return ""
	case len(c.ranks) < c.minRanks():
		return fmt.Sprintf("ranks: the job has %d, and MinRanks is %d", len(c.ranks), c.minRanks())
	case len(c.nodes) < r.Min:
		return fmt.Sprintf("nodes: the job has %d, and needs %d", len(c.nodes), r.Min)
	}
	return ""
}

func (r *roster) begin(c candidates, master masterFunc) {
	address, ok := master(c.nodes)
	if !ok {
		return
	}
	last := r.Generation
	next := generation{Number: last.Number + 1, Slots: c.slots, Master: address}
	var losses []string
	for _, k := range c.ranks {
		next.Members, next.Step = append(next.Members, k.ID), max(next.Step, k.Step)
		if k.Loss != "" && last.has(k.ID) && len(losses) < 4 {
			losses = append(losses, fmt.Sprintf("rank %d: %s", slices.Index(last.Members, k.ID), k.Loss))
		}
	}
	if last.Broken && r.Changes == nil && next.Step == last.Step && slices.Equal(next.Members, last.Members) {
		next.Stalls = last.Stalls + 1
	}
	if next.Stalls == maxStalls {
		r.fail("the same ranks have failed %d times without a step; can they reach each other? %s", maxStalls, strings.Join(losses, "; "))
		return
	}
	for _, n := range r.Nodes {
		isMember := func(k rank) bool { return last.has(k.ID) }
		joins := slices.ContainsFunc(n.Ranks, func(k rank) bool { return next.has(k.ID) && !isMember(k) })
		if joins {
			r.note("ranks have joined on %s", n.Host)
		} else if !slices.Contains(c.nodes, n) && slices.ContainsFunc(n.Ranks, isMember) {
			r.note("%s has left", n.Host)
		}
	}
	next.Change = cmp.Or(strings.Join(r.Changes, "; "), cmp.Or(losses...), "the ranks have met again")
	r.Generation, r.Changes = next, nil
}
