package main

import (
	"context"
	"time"

	"github.com/lockstep/lockstep/dist"
)

// scripts/peers/allreduce.c times the C library by the same method and figures.
const (
	trialSeconds = 0.02 // a trial batch is long enough to go by at this length
	timedSeconds = 0.2
)

// timeCall returns the seconds that one call takes on the slowest rank, as the
// mean over a batch.
func timeCall(ctx context.Context, world *dist.Group, cfg config, run func(calls int) error) (float64, error) {
	batch := func(calls int) (float64, error) {
		if err := world.Barrier(ctx); err != nil {
			return 0, err
		}
		start := time.Now()
		if err := run(calls); err != nil {
			return 0, err
		}
		return dist.AllReduceScalar(ctx, world, time.Since(start).Seconds(), dist.Max)
	}

	if err := run(cfg.warmup); err != nil {
		return 0, err
	}
	calls := cfg.calls
	for trial := 1; calls == 0; trial *= 2 {
		seconds, err := batch(trial)
		if err != nil {
			return 0, err
		}
		if seconds >= trialSeconds {
			calls = max(5, int(float64(trial)*timedSeconds/seconds))
		}
	}
	seconds, err := batch(calls)
	return seconds / float64(calls), err
}
