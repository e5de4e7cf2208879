package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/lockstep/lockstep/dist"
)

// Faults among ordinary calls.

// amongCalls is how long the all-reduces may go on before a fault.
const amongCalls = 50 * time.Millisecond

// differs is the function of that name, except that when two ranks disagree, either may be called the odd one.
func (s *scene) differs(err error, culprit int) bool {
	return differs(err, culprit) || len(s.ranks) == 2 && (differs(err, s.ranks[0]) || differs(err, s.ranks[1]))
}

// instead has the culprit make another call than the others. All must get the expected error.
func (s *scene) instead(call func() error, expected expectation) error {
	if err := s.open(patient); err != nil {
		return err
	}
	if s.guilty() {
		return s.check(call(), expected)
	}
	return s.check(s.untilFailure(s.ctx), expected)
}

// besides has the culprit do something of its own. The others must get the expected error.
func (s *scene) besides(timeout time.Duration, do func() error, expected expectation) error {
	if err := s.open(timeout); err != nil {
		return err
	}
	if s.guilty() {
		return do()
	}
	return s.check(s.untilFailure(s.ctx), expected)
}

func anotherCount(s *scene) error {
	return s.instead(func() error {
		s.data = append(s.data, 0)
		return s.allReduce(s.ctx)
	}, s.differs)
}

func anotherCall(s *scene) error {
	return s.instead(func() error { return s.group.Broadcast(s.ctx, dist.Slice(s.data), 0) }, s.differs)
}

func badArgument(s *scene) error {
	return s.besides(patient, func() error {
		if s.group.AllReduce(s.ctx, dist.Slice(s.data), dist.Avg) == nil {
			return unexpected(nil)
		}
		return nil
	}, differs)
}

func cycle(s *scene) error {
	source := (slices.Index(s.ranks, s.culprit) + 1) % len(s.ranks)
	return s.instead(func() error { return s.group.Recv(s.ctx, dist.Slice(s.data), source) }, func(err error, culprit int) bool {
		e, ok := errors.AsType[*dist.MismatchError](err)
		return ok && slices.Equal(e.Ranks, slices.Sorted(slices.Values([]int{culprit, s.ranks[source]})))
	})
}

// canceled also takes a cancellation between two calls, which is a refusal.
func canceled(err error, culprit int) bool {
	return errors.Is(err, context.Canceled) || differs(err, culprit)
}

// cancelAfter returns a context that ends on the culprit alone.
func (s *scene) cancelAfter(delay time.Duration) context.Context {
	if !s.guilty() {
		return s.ctx
	}
	ctx, cancel := context.WithCancel(s.ctx)
	after(delay, cancel)
	return ctx
}

func cancellation(s *scene) error {
	return s.instead(func() error { return s.untilFailure(s.cancelAfter(s.delay(amongCalls))) }, canceled)
}

func closedGroup(s *scene) error {
	return s.besides(patient, func() error { return s.group.Close() }, lost)
}

func lateRank(s *scene) error { return s.besides(impatient, func() error { return nil }, missing) }

func frozenRank(s *scene) error {
	if err := s.open(impatient); err != nil {
		return err
	}
	s.freezeAfter(s.delay(amongCalls))
	defer s.thaw()
	return s.check(s.untilFailure(s.ctx), missing)
}

func killedRank(s *scene) error {
	if err := s.open(patient); err != nil {
		return err
	}

	s.killAfter(s.delay(amongCalls))
	return s.survive(s.check(s.untilFailure(s.ctx), lost))
}

func earlyExit(s *scene) error {
	if err := s.open(patient); err != nil {
		return err
	}
	s.foreseeDeath()
	if s.guilty() {
		os.Exit(0)
	}
	wrong := s.check(s.untilFailure(s.ctx), lost)
	if s.Setting.Mpirun != "" { // Hydra may not end a job for a rank that exits with 0
		os.Exit(1)
	}
	return s.survive(wrong)
}

func earlyFinalize(s *scene) error {
	if err := s.besides(patient, func() error { return nil }, lost); err != nil {
		return err
	}
	return dist.Finalize()
}
