package main

import (
	"errors"
	"time"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/net/store"
)

func lateForInit(s *scene) (err error) {
	if s.guilty() {
		time.Sleep(s.delay(2 * time.Second))
	}
	if s.group, err = dist.Init(s.ctx); err != nil {
		return err
	}
	return errors.Join(s.allReduce(s.ctx), dist.Finalize())
}

// killedInInit has one rank come last, so that the culprit has usually reached the store. It dies
// as it waits for that rank, or in any later step.
func killedInInit(s *scene) (err error) {
	const headStart = 300 * time.Millisecond
	last := (s.culprit + 1 + s.IntN(s.Ranks-1)) % s.Ranks
	delay := headStart + s.anyDelay(time.Millisecond, 300*time.Millisecond) - 2*time.Millisecond
	s.mark(killed, s.culprit)
	s.meet("started")
	s.killAfter(delay)
	if s.rank == last {
		time.Sleep(headStart)
	}
	s.group, err = dist.Init(s.ctx, dist.WithInitTimeout(30*time.Second))
	if err == nil {
		err = s.untilFailure(s.ctx)
	} else {
		defer func() { _ = dist.Finalize() }() // it may repeat the failure
	}
	return s.survive(s.check(err, func(err error, culprit int) bool {
		_, neverCame := errors.AsType[*store.MissingError](err)
		return lost(err, culprit) || neverCame && missing(err, culprit)
	}))
}
