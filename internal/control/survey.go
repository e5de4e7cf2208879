package control

import (
	"context"
	"slices"
	"time"
)

// Waits that cross groups show only in the graph of the whole job. One rank, the arbiter,
// surveys all ranks and gives each waiter that asks its diagnosis. Waiters that ask at about
// the same time share a survey, so the job's cost is linear in its ranks.

const (
	// A survey has two rounds. The first waits so long for a rank that is frozen, and the
	// second for one that has just answered.
	firstRoundFor, secondRoundFor = 700 * time.Millisecond, 500 * time.Millisecond
	// nextArbiterAfter is how long a waiter relies on one arbiter before it asks the next too.
	nextArbiterAfter = 250 * time.Millisecond
	// diagnoseWithin leaves time for the second arbiter's first round.
	diagnoseWithin = queryWindow
)

// Arbiters returns a few world ranks, spread over a job, that decide for the others.
func Arbiters(size int) []int {
	return slices.Compact([]int{0, size / 4, size / 2, 3 * size / 4, size - 1})
}

// A diagnosis says what a wait leads to, directly or through other ranks.
type diagnosis struct {
	Executor string // one that is in its function, or ""
	Cycle    string // or ""
}

// diagnose returns the first arbiter's answer, or an empty diagnosis if none comes in time.
func (d *Detector) diagnose(id waiterID, maxAge time.Duration) diagnosis {
	ctx, cancel := context.WithTimeout(context.Background(), diagnoseWithin)
	defer cancel()
	arbiters := Arbiters(len(d.hosts))
	answers := make(chan *Answer, len(arbiters))
	for open := 0; open > 0 || len(arbiters) > 0; {
		if len(arbiters) > 0 {
			go func(rank int) {
				a, _ := d.ask(ctx, rank, &Question{Diagnose: &id, MaxAge: maxAge}) // nil says enough
				answers <- a
			}(arbiters[0])
			arbiters, open = arbiters[1:], open+1
		}
		select {
		case a := <-answers:
			if a != nil {
				return a.Diagnosis
			}
			open--
		case <-time.After(nextArbiterAfter):
		case <-ctx.Done():
			return diagnosis{}
		}
	}
	return diagnosis{}
}

// A survey is one look at all ranks.
type survey struct {
	began     time.Time
	task      *Task
	diagnoses map[waiterID]diagnosis
}

// arbitrate diagnoses a waiter by a survey that has seen it and is at most maxAge old, or
// else by a new one. One survey runs at a time.
func (d *Detector) arbitrate(ctx context.Context, id waiterID, maxAge time.Duration) diagnosis {
	asked := time.Now()
	var unfit *survey
	for {
		d.mu.Lock()
		if d.survey == unfit {
			s := &survey{began: time.Now()}
			s.task = Go(func() error {
				s.diagnoses = newGraph(d.gather()).diagnoses(d.hosts)
				return nil
			})
			d.survey = s
		}
		s := d.survey
		d.mu.Unlock()
		if !s.task.Wait(ctx) {
			return diagnosis{}
		}
		found, seen := s.diagnoses[id]
		if age := asked.Sub(s.began); age <= 0 || seen && age <= maxAge {
			return found
		}
		unfit = s
	}
}

// gather returns the answers of the ranks that wait or are executors. It keeps only the waiters
// that are there in both rounds, since those all waited at one moment, and their unmet needs.
func (d *Detector) gather() map[int]*Answer {
	questions := map[int]*Question{}
	for rank := range d.hosts {
		questions[rank] = new(Question)
	}
	first, earlier := d.askAll(context.Background(), firstRoundFor, questions), map[waiterID]bool{}
	questions = map[int]*Question{}
	for rank, a := range first {
		if a.Executor || a.Waiters != nil {
			questions[rank] = new(Question)
		}
	}
	for _, a := range first {
		for _, w := range a.Waiters {
			earlier[w.waiterID] = true
			for _, n := range w.Needs {
				if q := questions[n.Rank]; q != nil {
					q.Needs = append(q.Needs, n)
				}
			}
		}
	}
	second, unmet := d.askAll(context.Background(), secondRoundFor, questions), map[need]bool{}
	for rank, a := range second {
		for i, n := range questions[rank].Needs {
			unmet[n] = a.Unmet[i]
		}
	}
	for _, a := range second {
		a.Waiters = slices.DeleteFunc(a.Waiters, func(w waiter) bool { return !earlier[w.waiterID] })
		for i := range a.Waiters {
			w := &a.Waiters[i]
			w.Needs = slices.DeleteFunc(w.Needs, func(n need) bool { return !unmet[n] })
		}
	}
	return second
}
