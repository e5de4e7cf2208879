package main

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/lockstep/lockstep/dist"
)

// A batch is a barrier and then calls with nothing between them. The clock is read
// only after each lap, a run of calls that lasts long enough to hide the reading. After a
// batch of one call and the warm-up, batches grow until one lasts half the budget, and
// that one counts.
//
// scripts/peers/collectives.c and method.py time the peers by the same steps and figures.
const (
	lapSeconds = 10e-6
	minCalls   = 3
	maxGrowth  = 30
	slowCall   = 1.5 // budgets; unless calls are counted, so long a call gets no warm-up
)

// recoveryCalls are those that are not timed after a rank was late.
const recoveryCalls = 10

// A schedule says how long to time.
type schedule struct {
	warmup int
	calls  int // 0 to fill the budget
	budget time.Duration
	late   time.Duration // by how much the last rank delays the start of each batch
}

// A timing has the seconds of one call. Each is the largest over the ranks.
type timing struct {
	mean, median, p99 float64
	calls, lap        int
}

func timeCalls(ctx context.Context, world *dist.Group, s schedule, c clock, run func(calls int) error) (timing, error) {
	budget, calls := s.budget.Seconds(), 1
	mean, err := s.batch(ctx, world, c, 1, 1, []float64{0}, run)
	if err == nil && (s.calls > 0 || mean < slowCall*budget) {
		err = run(s.warmup)
	}
	for err == nil {
		switch {
		case s.calls == 0:
			calls = max(int(min(budget/mean, float64(maxGrowth*calls))), minCalls)
		case mean < lapSeconds: // until it has them all, a batch only finds the length of a lap
			calls = min(s.calls, maxGrowth*calls)
		default:
			calls = s.calls
		}
		lap := min(max(int(math.Ceil(lapSeconds/mean)), calls/c.maxLaps()+1), calls)
		laps := slices.Repeat([]float64{1}, (calls+lap-1)/lap) // written, so that no page faults later
		mean, err = s.batch(ctx, world, c, calls, lap, laps, run)
		if err == nil && (calls == s.calls || s.calls == 0 && mean*float64(calls) >= budget/2) {
			slices.Sort(laps)
			figures := []float64{percentile(laps, 50), percentile(laps, 99)}
			err := world.AllReduce(ctx, dist.Slice(figures), dist.Max)
			return timing{mean, figures[0], figures[1], calls, lap}, err
		}
	}
	return timing{}, err
}

// batch returns the slowest rank's seconds a call, and leaves this rank's for each lap in laps.
func (s schedule) batch(ctx context.Context, world *dist.Group, c clock, calls, lap int, laps []float64, run func(calls int) error) (float64, error) {
	begin := func() error {
		if err := world.Barrier(ctx); err != nil || s.late == 0 {
			return err
		}
		if world.Rank() == world.Size()-1 {
			time.Sleep(s.late)
		}
		return run(recoveryCalls)
	}
	callsIn := func(i int) int { return min(lap, calls-i*lap) }
	if err := c.measure(laps, begin, func(i int) error { return run(callsIn(i)) }); err != nil {
		return 0, err
	}
	previous := 0.0
	for i, end := range laps {
		laps[i], previous = (end-previous)/float64(callsIn(i)), end
	}
	return dist.AllReduceScalar(ctx, world, max(previous, 1e-9)/float64(calls), dist.Max)
}

// percentile returns the least value that p percent of the sorted values do not exceed.
func percentile(sorted []float64, p int) float64 { return sorted[(len(sorted)*p+99)/100-1] }
