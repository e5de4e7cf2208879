package shm

import (
	"math/bits"
	"slices"
	"time"
)

// Staging wins between cores that share a cache, and pulling may win between those that
// do not. Which they are can change while a job runs, as a hypervisor moves them. So for
// each kind and size of call the two ways now and then compete: each gets a few of the
// program's own calls, every rank times them, and in one more round all add up the times.
// Both ways give the same bits.

// A kind is a collective that can borrow its peers' buffers.
type kind uint8

const (
	broadcasting kind = iota
	allGathering
	gathering
	scattering
	transposing // all-to-all
	reduceScattering
	reducing // never pulls
)

func (k kind) personal() bool { return k == scattering || k == transposing || k == reduceScattering }
func (k kind) folds() bool    { return k >= reduceScattering }

const (
	heats       = 3  // calls for each way in a contest; the fastest counts
	sizeClasses = 12 // each twice the one before
)

type contest struct {
	times [2][heats]time.Duration // staged, and pulled
	run   int                     // heats so far
	pause int                     // calls until the next contest
	best  int                     // an index in times
}

type contests struct {
	all     [reducing][sizeClasses]contest
	timing  *time.Duration // where the current call's time goes, if it is a heat
	started time.Time
}

// choosePull reports whether this call is to pull. It may take a round.
func (m *Transport) choosePull(k kind, block int) (bool, error) {
	switch t := &m.tuning; {
	case t.PullFrom == 0, block < t.PullFrom, m.puller.refused, k == reducing:
		return false, nil
	case k == reduceScattering && m.size > 2, k <= allGathering && m.size > t.PullCommonUpTo:
		return false, nil
	case t.AlwaysPull:
		return true, nil
	}
	s := &m.contests
	s.stopClock()
	c := &s.all[k][min(bits.Len(uint(block/m.tuning.PullFrom)), sizeClasses)-1]
	if c.run == 2*heats {
		if err := m.judge(c); err != nil {
			return false, err
		}
	}
	if c.pause > 0 {
		c.pause--
		return c.best == 1, nil
	}
	way := c.best ^ c.run/heats // the holder goes first
	s.timing, s.started = &c.times[way][c.run%heats], time.Now()
	c.run++
	return way == 1, nil
}

func (s *contests) stopClock() {
	if s.timing != nil {
		*s.timing, s.timing = time.Since(s.started), nil
	}
}

// judge ends a contest.
func (m *Transport) judge(c *contest) error {
	cells, err := m.post(&note{times: [2]time.Duration{slices.Min(c.times[0][:]), slices.Min(c.times[1][:])}})
	if err != nil {
		return err
	}
	var staged, pulled time.Duration
	for i := range cells {
		times := cells[i].note().times
		staged, pulled = staged+times[0], pulled+times[1]
	}
	c.run, c.best = 0, 0
	if pulled < staged {
		c.best = 1
	}
	// The pause is as long as it takes for the loser's heats to cost 1% of the time.
	won, lost := max(min(staged, pulled), 1), max(staged, pulled)
	c.pause = min(max(int(100*heats*(lost-won)/won), m.tuning.LeastPause), m.tuning.MostPause)
	return nil
}
