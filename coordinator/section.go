package coordinator

import (
	"slices"
	"sync"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/job"
	"github.com/lockstep/lockstep/internal/proc"
)

// A section is this rank's run of the function of one PriorityExecution.
type section struct {
	group     *dist.Group
	executor  int    // a world rank
	key       uint64 // the same on all members, and unique in the job
	goroutine string
	nested    map[*dist.Group]uint64 // calls so far
}

// sections are listed from the outermost.
type sections []*section

var running struct {
	sync.Mutex // also guards the counts of nested calls
	sections
}

// inSection returns fn as the function of a section.
func (c *Coordinator) inSection(executor int, key uint64, fn func() error) func() error {
	return func() error {
		s := &section{c.group, c.group.Ranks()[executor], key, proc.GoroutineID(), map[*dist.Group]uint64{}}
		running.Lock()
		running.sections = append(running.sections, s)
		running.Unlock()
		defer func() {
			running.Lock()
			defer running.Unlock()
			running.sections = slices.DeleteFunc(running.sections, func(other *section) bool { return other == s })
		}()
		return fn()
	}
}

// enclosing returns the sections around a call on g. Another goroutine's section on another
// group is none of them, since goroutines may use different groups side by side.
func enclosing(g *dist.Group) (outer sections) {
	goroutine := proc.GoroutineID()
	running.Lock()
	defer running.Unlock()
	for _, s := range running.sections {
		if s.goroutine == goroutine || s.group == g {
			outer = append(outer, s)
		}
	}
	return outer
}

// common returns the world ranks that are members of both the section's group and g.
func (s *section) common(g *dist.Group) []int {
	members := map[int]bool{}
	for _, rank := range s.group.Ranks() {
		members[rank] = true
	}
	return slices.DeleteFunc(g.Ranks(), func(rank int) bool { return !members[rank] })
}

// splits reports whether the section's executor keeps other members of g waiting.
func (s *section) splits(g *dist.Group) bool {
	common := s.common(g)
	return len(common) > 1 && slices.Contains(common, s.executor)
}

// splits reports whether a member of g comes to a call on it while it keeps others waiting.
func (outer sections) splits(g *dist.Group) bool {
	// A rank that is alone on its node must agree with those that are not.
	spansSplitNode := g.Size() == dist.WorldSize() && dist.NumNodes() < dist.WorldSize()
	return g.Rank() >= 0 && slices.ContainsFunc(outer, func(s *section) bool {
		return s.splits(g) || spansSplitNode && s.group == dist.NodeGroup()
	})
}

// holdsUp reports whether this rank is such a member.
func (outer sections) holdsUp(g *dist.Group) bool {
	self := g.Ranks()[g.Rank()]
	return slices.ContainsFunc(outer, func(s *section) bool { return s.executor == self && s.splits(g) })
}

func (outer sections) executedBy(rank int) bool {
	return slices.ContainsFunc(outer, func(s *section) bool { return s.executor == rank })
}

// nextKey returns the key of a nested call on g. Where it can, it counts within a section that
// all members run. So a call that only an executor made, as on a cold cache, confuses no later section.
func (outer sections) nextKey(g *dist.Group) uint64 {
	core := job.Of(g)
	running.Lock()
	defer running.Unlock()
	for _, s := range slices.Backward(outer) {
		if len(s.common(g)) == g.Size() {
			s.nested[g]++
			return control.Mix(control.Mix(s.key)+core.ID) + s.nested[g]
		}
	}
	return control.Mix(^core.ID) + core.Nested.Add(1)
}
