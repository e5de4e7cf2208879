package control

import (
	"maps"
	"slices"
)

// A graph is the wait-for graph of one survey. A rank points to its waiters. The waiter of a
// message points to ranks, and that of a collective to one vertex for the call, which points to
// the absent ranks. So a collective costs one edge for each member.
type graph []*vertex

type vertex struct {
	waiter   *waiter // nil for a rank or a collective
	rank     int
	executor bool
	out, in  []*vertex

	open  int     // how many of out lead to a cycle
	cycle *string // one that it leads to, described
}

func newGraph(answers map[int]*Answer) (g graph) {
	add := func(v vertex) *vertex {
		g = append(g, &v)
		return &v
	}
	link := func(from, to *vertex) {
		if to != nil {
			from.out, to.in = append(from.out, to), append(to.in, from)
		}
	}
	order, ranks := slices.Sorted(maps.Keys(answers)), map[int]*vertex{}
	for _, rank := range order {
		ranks[rank] = add(vertex{rank: rank, executor: answers[rank].Executor})
	}
	waiters := map[int]map[uint64]*vertex{} // by rank and group
	for _, rank := range order {
		waiters[rank] = map[uint64]*vertex{}
		for _, w := range answers[rank].Waiters {
			waiters[rank][w.Group] = add(vertex{waiter: &w})
			link(ranks[rank], waiters[rank][w.Group])
		}
	}
	// A group's calls are ordered, so a member that waits in the group is held up by that call alone.
	member := func(rank int, group uint64) *vertex {
		if v := waiters[rank][group]; v != nil && !ranks[rank].executor {
			return v
		}
		return ranks[rank]
	}
	calls := map[uint64]map[uint64]*vertex{} // by group and number
	for _, rank := range order {
		for _, w := range answers[rank].Waiters {
			v := waiters[rank][w.Group]
			for _, n := range w.Needs {
				link(v, member(n.Rank, w.Group))
			}
			if w.Collective == 0 {
				continue
			}
			if calls[w.Group] == nil {
				calls[w.Group] = map[uint64]*vertex{}
			}
			if calls[w.Group][w.Collective] == nil {
				calls[w.Group][w.Collective] = add(vertex{})
			}
			link(v, calls[w.Group][w.Collective])
		}
	}
	for _, rank := range order {
		for group, entered := range answers[rank].Entered {
			for number, call := range calls[group] {
				if entered < number {
					link(call, member(rank, group))
				}
			}
		}
	}
	return g
}

// diagnoses returns that of each waiter.
func (g graph) diagnoses(hosts []string) map[waiterID]diagnosis {
	g.findOpen()
	executors := map[*vertex]string{}
	for _, v := range g {
		if v.executor && !v.deadlocked() {
			name := (&Config{Hosts: hosts}).locate([]int{v.rank})
			spread(v, executors, name, func(v *vertex) []*vertex { return v.in })
		}
	}
	all := map[waiterID]diagnosis{}
	for _, v := range g {
		if v.waiter != nil {
			all[v.waiter.waiterID] = diagnosis{Executor: executors[v], Cycle: v.describeCycle(hosts)}
		}
	}
	return all
}

// findOpen sets open, by removing the vertices that lead nowhere until none is left.
func (g graph) findOpen() {
	var ends []*vertex
	for _, v := range g {
		v.open = len(v.out)
		if v.open == 0 {
			ends = append(ends, v)
		}
	}
	for ; len(ends) > 0; ends = ends[1:] {
		for _, v := range ends[0].in {
			v.open--
			if v.open == 0 {
				ends = append(ends, v)
			}
		}
	}
}

// spread gives a mark to start, and to all that it reaches through vertices that have none yet.
func spread[T any](start *vertex, marks map[*vertex]T, mark T, next func(*vertex) []*vertex) {
	for queue := []*vertex{start}; len(queue) > 0; queue = queue[1:] {
		if _, marked := marks[queue[0]]; !marked {
			marks[queue[0]] = mark
			queue = append(queue, next(queue[0])...)
		}
	}
}

// deadlocked reports whether an executor's function waits for ranks that wait for it. If that
// paused their timeouts, nothing would end the wait.
func (v *vertex) deadlocked() bool {
	reached := map[*vertex]bool{}
	for _, w := range v.out {
		if w.waiter.Executor && w.open > 0 {
			spread(w, reached, true, func(v *vertex) []*vertex { return v.out })
		}
	}
	return reached[v]
}

// describeCycle describes a cycle that v leads to, or returns "". It walks each vertex once
// for the whole graph.
func (v *vertex) describeCycle(hosts []string) string {
	if v.open == 0 {
		return ""
	}
	var path []*vertex
	text := new(string)
	for v.cycle == nil {
		v.cycle, path = text, append(path, v)
		v = v.out[slices.IndexFunc(v.out, func(next *vertex) bool { return next.open > 0 })]
	}
	if v.cycle != text { // the path has joined an earlier one
		*text = *v.cycle
		return *text
	}
	var c cycle
	for _, step := range path[slices.Index(path, v):] {
		if step.waiter != nil {
			c = append(c, *step.waiter)
		}
	}
	*text = c.describe(hosts)
	return *text
}
