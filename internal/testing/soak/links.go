package main

import (
	"errors"
	"slices"
	"time"

	"github.com/lockstep/lockstep/dist"
)

// In these faults the culprit's host is cut off while all ranks make all-reduces. No rank can
// know which side is healthy, so each must name only ranks on the other.

// cutOff opens the scene for all ranks, and has the link go down soon. The channel has the result of that.
func (s *scene) cutOff(timeout time.Duration) (cut chan error, err error) {
	s.ranks, cut = s.Perm(s.Ranks), make(chan error, 1)
	if err := s.open(timeout); err != nil {
		return nil, err
	}
	s.meet("open")
	if !s.guilty() {
		close(cut)
		return cut, nil
	}
	s.mark(linkDown, s.Hosts[s.culprit])
	after(s.delay(amongCalls), func() { cut <- s.Testbed.link(s.Hosts[s.culprit], "down") })
	return cut, nil
}

func (s *scene) reconnect(cut chan error) error {
	if !s.guilty() {
		return nil
	}
	return errors.Join(<-cut, s.Testbed.link(s.Hosts[s.culprit], "up"))
}

// across reports whether there are ranks, and the cut lies between this one and each of them.
func (s *scene) across(ranks ...int) bool {
	cutOff := func(rank int) bool { return s.Hosts[rank] == s.Hosts[s.culprit] }
	return len(ranks) > 0 && !slices.ContainsFunc(ranks, func(rank int) bool { return cutOff(rank) == cutOff(s.rank) })
}

// briefOutage must fail no call.
func briefOutage(s *scene) error {
	cut, err := s.cutOff(patient)
	if err != nil {
		return err
	}
	restored := make(chan error, 1)
	if s.guilty() {
		go func() {
			err := <-cut
			time.Sleep(s.delay(time.Second))
			cut <- err
			restored <- s.reconnect(cut)
		}()
	}
	for over := false; !over && err == nil; {
		if err = s.allReduce(s.ctx); err == nil {
			over, err = dist.AllReduceScalar(s.ctx, s.group, len(restored) > 0, dist.Or)
		}
	}
	if err == nil && s.guilty() {
		return <-restored
	}
	return err
}

func longOutage(s *scene) error {
	cut, err := s.cutOff(impatient)
	if err != nil {
		return err
	}
	start := time.Now()
	wrong := s.check(s.untilFailure(s.ctx), func(err error, _ int) bool {
		e, ok := errors.AsType[*dist.TimeoutError](err)
		return ok && s.across(e.Missing...)
	})
	s.meet("timed out")
	// TCP doubles its pause after each loss, so a connection can stall for as long again.
	s.recoveredAt = time.Now().Add(time.Since(start) + time.Second)
	return errors.Join(wrong, s.reconnect(cut))
}

func lostLink(s *scene) error {
	cut, err := s.cutOff(patient)
	if err != nil {
		return err
	}
	wrong := s.check(s.untilFailure(s.ctx), func(err error, _ int) bool {
		e, ok := errors.AsType[*dist.PeerLostError](err)
		return ok && s.across(e.Rank)
	})
	if err := dist.Finalize(); s.Setting.Mpirun == "" {
		return errors.Join(wrong, err, <-cut)
	}
	s.meet("finalized")
	if wrong = errors.Join(wrong, s.reconnect(cut)); wrong == nil { // mpirun needs the link to end its ranks
		s.abandon()
	}
	return wrong
}
