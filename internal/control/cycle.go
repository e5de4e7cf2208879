package control

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A member runs one call of a group at a time, so a cycle of waits within a group can never end.
//
// A collective waits only for members that are behind it, so every cycle has a message in it,
// and only the waiters of messages search. If one finds its peer in a collective that it has
// not entered itself, those two are a cycle. In any other collective all members have arrived.
// So a longer cycle has only messages. A searcher follows them until it meets a member of higher
// priority, and the cycle is found by its highest. Priorities are pseudo-random, so n waiters
// in a chain ask about n log n questions.

const (
	// searchEvery is how often a message that makes no progress looks for a cycle.
	searchEvery = time.Second
	// A cycle must be unchanged in so many further looks, each confirmAfter after the last.
	confirmations = 2
	confirmAfter  = 400 * time.Millisecond
	// answerWithin is how long a searcher waits for a member. One that is frozen is in no cycle.
	answerWithin = time.Second
	// describedSteps bounds the text of a cycle.
	describedSteps = 8
)

// A cycle is a list of waiters, each of which waits for the rank of the next.
type cycle []waiter

// A search is a Monitor's look for a cycle through its current Await.
type search struct {
	task   *Task // nil between searches
	cancel context.CancelFunc
	await  uint64
	next   time.Time
	found  *cycle // for the task to fill in
}

// deadlock returns the failure of a call that is in a cycle, once that is confirmed.
func (m *Monitor) deadlock(now time.Time) *Failure {
	s, shown := &m.search, &m.shown
	if m.detector == nil || len(shown.needs) == 0 || shown.deadline {
		return nil
	}
	if s.await != shown.await {
		*s = search{await: shown.await, next: now.Add(searchEvery)}
	}
	switch {
	case s.task == nil && now.After(s.next):
		ctx, cancel := context.WithCancel(context.Background())
		self, _, _ := m.waiter()
		entered, found := m.seq, new(cycle)
		s.cancel, s.found = cancel, found
		s.task = Go(func() error {
			*found = m.detector.findCycle(ctx, self, entered)
			return nil
		})
	case s.task == nil || !s.task.Done():
	case *s.found == nil:
		s.stop()
		s.next = now.Add(searchEvery)
	default:
		return &Failure{
			Kind: Mismatched, Ranks: s.found.ranks(),
			Text: fmt.Sprintf("dist: deadlock: %s; reorder these calls, or put the messages in one Exchange", s.found.describe(m.cfg.Hosts)),
		}
	}
	return nil
}

func (s *search) stop() {
	if s.task != nil {
		s.cancel()
		s.task = nil
	}
}

// findCycle returns a confirmed cycle through self, whose latest collective is entered, or nil.
func (d *Detector) findCycle(ctx context.Context, self waiter, entered uint64) cycle {
	c := d.follow(ctx, self, entered)
	for i := 0; i < confirmations && c != nil; i++ {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(confirmAfter):
		}
		c = d.confirm(ctx, c)
	}
	return c
}

func (w *waiter) priority() uint64 { return Mix(w.Group + uint64(w.Rank)) }

// follow searches breadth first from self, through members whose contexts have no deadline.
func (d *Detector) follow(ctx context.Context, self waiter, entered uint64) cycle {
	reachedFrom := map[int]*waiter{}
	pathTo := func(last *waiter) (c cycle) {
		for ; last != nil; last = reachedFrom[last.Rank] {
			c = append(c, *last)
		}
		slices.Reverse(c)
		return c
	}
	for level := []*waiter{&self}; level != nil; {
		questions, needers := map[int]*Question{}, map[int][]*waiter{}
		for _, w := range level {
			for _, n := range w.Needs {
				if reachedFrom[n.Rank] != nil {
					continue
				}
				if questions[n.Rank] == nil {
					questions[n.Rank] = &Question{Group: &self.Group}
				}
				questions[n.Rank].Needs = append(questions[n.Rank].Needs, n)
				needers[n.Rank] = append(needers[n.Rank], w)
			}
		}
		level = nil
		for rank, a := range d.askAll(ctx, answerWithin, questions) {
			unmet := slices.Index(a.Unmet, true)
			if unmet < 0 || len(a.Waiters) == 0 || a.Waiters[0].Deadline {
				continue
			}
			switch from, w := needers[rank][unmet], &a.Waiters[0]; {
			case rank == self.Rank:
				return pathTo(from)
			case from == &self && w.Collective > entered:
				return cycle{self, *w}
			case w.priority() < self.priority():
				reachedFrom[rank], level = from, append(level, w)
			}
		}
	}
	return nil
}

// confirm returns c as it is now, if each of its waiters has looked at its condition in vain
// since. A member begins no message while it waits, so their needs are then still unmet.
func (d *Detector) confirm(ctx context.Context, c cycle) cycle {
	questions := map[int]*Question{}
	for _, w := range c {
		questions[w.Rank] = &Question{Group: &w.Group}
	}
	answers := d.askAll(ctx, answerWithin, questions)
	var again cycle
	for _, w := range c {
		a := answers[w.Rank]
		if a == nil || len(a.Waiters) == 0 || a.Waiters[0].waiterID != w.waiterID || a.Waiters[0].Checks == w.Checks {
			return nil
		}
		again = append(again, a.Waiters[0])
	}
	return again
}

// ranks returns the world ranks in c, in rising order.
func (c cycle) ranks() (ranks []int) {
	for _, w := range c {
		ranks = append(ranks, w.Rank)
	}
	slices.Sort(ranks)
	return ranks
}

// describe says who waits for whom, in which call, from the lowest rank on.
func (c cycle) describe(hosts []string) string {
	ranks := c.ranks()
	first := slices.IndexFunc(c, func(w waiter) bool { return w.Rank == ranks[0] })
	oneGroup := !slices.ContainsFunc(c, func(w waiter) bool { return w.Group != c[0].Group })
	var steps []string
	for i := range min(len(c), describedSteps) {
		w, next := &c[(first+i)%len(c)], &c[(first+i+1)%len(c)]
		step := fmt.Sprintf("rank %d waits for rank %d in %s", w.Rank, next.Rank, w.Call)
		if !oneGroup {
			step += " on group " + w.Label
		}
		if w.Site != "" {
			step += " at " + w.Site
		}
		steps = append(steps, step)
	}
	if len(c) > describedSteps {
		steps = append(steps, fmt.Sprintf("and %d more", len(c)-describedSteps))
	}
	who := (&Config{Hosts: hosts}).locate(ranks) + " wait in a cycle"
	if oneGroup {
		who += " on group " + c[0].Label
	}
	return who + ": " + strings.Join(steps, ", ")
}
