package shm

import (
	"math/bits"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/engine"
)

// Staging wins between cores that share a cache, and single-copy transfer may win between
// those that do not. Which they are can change while a job runs, as a hypervisor moves them.
// So for each collective and size the two methods are timed now and then. A few of the
// program's own calls serve as trials of each, and in one more round all ranks add up their
// times. Both methods give the same bits.

// A collective is one that has a zero-copy algorithm.
type collective uint8

const (
	opBroadcast collective = iota
	opAllGather
	opGather
	opScatter
	opAllToAll
	opReduceScatter
	opReduce // never by single copy, so never tuned
)

func collectiveOf(r *engine.Route) collective {
	switch {
	case r.To != engine.Everyone:
		return opGather
	case r.From == engine.Everyone && r.PerReceiver:
		return opAllToAll
	case r.From == engine.Everyone:
		return opAllGather
	case r.PerReceiver:
		return opScatter
	}
	return opBroadcast
}

const (
	byStaging = iota
	bySingleCopy
	methods
)

const (
	trials      = 3  // calls for each method; the fastest counts
	sizeClasses = 12 // each twice the one before
)

// A choice is the state of one collective and size class.
type choice struct {
	times     [methods][trials]time.Duration
	tried     int // trials so far
	callsLeft int // until the next trials
	best      int // a method
}

type autotuner struct {
	choices [opReduce][sizeClasses]choice
	timing  *time.Duration // where the current call's time goes, if it is a trial
	started time.Time
}

// preferSingleCopy reports whether this call is to use it. It may take a round.
func (m *Transport) preferSingleCopy(op collective, block int) (bool, error) {
	if m.tuning.AlwaysSingleCopy {
		return true, nil
	}
	a := &m.autotuner
	a.stopClock()
	class := min(bits.Len(uint(block/m.tuning.SingleCopyFrom)), sizeClasses) - 1
	c := &a.choices[op][class]
	if c.tried == methods*trials {
		if err := m.compareTrials(c); err != nil {
			return false, err
		}
	}
	method := c.best
	if c.callsLeft > 0 {
		c.callsLeft--
		return method == bySingleCopy, nil
	}
	if c.tried >= trials { // the best so far has had its trials
		method = 1 - c.best
	}
	a.timing, a.started = &c.times[method][c.tried%trials], time.Now()
	c.tried++
	return method == bySingleCopy, nil
}

func (a *autotuner) stopClock() {
	if a.timing != nil {
		*a.timing, a.timing = time.Since(a.started), nil
	}
}

// compareTrials has all ranks agree on the faster method.
func (m *Transport) compareTrials(c *choice) error {
	var own descriptor
	for method := range methods {
		own.times[method] = slices.Min(c.times[method][:])
	}
	inline, err := m.allGatherDescriptors(&own)
	if err != nil {
		return err
	}
	var staged, single time.Duration
	for i := range inline {
		times := inline[i].descriptor().times
		staged, single = staged+times[byStaging], single+times[bySingleCopy]
	}
	c.tried, c.best = 0, byStaging
	if single < staged {
		c.best = bySingleCopy
	}
	// After this many calls, the slower method's trials have cost 1% of the time.
	fast, slow := max(min(staged, single), 1), max(staged, single)
	interval := int(100 * trials * (slow - fast) / fast)
	c.callsLeft = min(max(interval, m.tuning.MinInterval), m.tuning.MaxInterval)
	return nil
}
