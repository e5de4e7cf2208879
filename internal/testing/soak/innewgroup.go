package main

import (
	"context"
	"slices"
	"time"

	"github.com/lockstep/lockstep/dist"
)

// In these faults the members of the scene's group make a child, and then all-reduces in that.
// A fault late in NewGroup fails it on only some ranks. The others must get the same cause in the child.

// rehearse opens the scene, and returns the members of a child and how long it takes to make.
func (s *scene) rehearse(timeout time.Duration) (members []int, took time.Duration, err error) {
	members = s.Perm(len(s.ranks))
	if left := slices.IndexFunc(members, func(m int) bool { return s.ranks[m] != s.culprit }); s.IntN(3) == 0 && len(members) > 2 {
		members = slices.Delete(members, left, left+1)
	}
	if err := s.open(patient); err != nil {
		return nil, 0, err
	}
	start := time.Now()
	child, err := s.group.NewGroup(s.ctx, members)
	if err != nil {
		return nil, 0, err
	}
	took = time.Since(start)
	s.opened = append(s.opened, child)
	return members, took, s.open(timeout)
}

func (s *scene) inChild(ctx context.Context, members []int, timeout time.Duration) error {
	child, err := s.group.NewGroup(ctx, members, dist.WithTimeout(timeout))
	if err != nil {
		return err
	}
	s.group, s.opened = child, append(s.opened, child)
	return s.untilFailure(ctx)
}

func otherRanksInNewGroup(s *scene) error {
	if err := s.open(patient); err != nil {
		return err
	}
	members := []int{0, 1}
	if s.guilty() {
		members = []int{1, 0}
	}
	return s.check(s.inChild(s.ctx, members, patient), s.differs)
}

func cancellationInNewGroup(s *scene) error {
	members, took, err := s.rehearse(patient)
	if err != nil {
		return err
	}
	return s.check(s.inChild(s.cancelAfter(s.delay(took)), members, patient), canceled)
}

func frozenInNewGroup(s *scene) error {
	members, took, err := s.rehearse(impatient)
	if err != nil {
		return err
	}
	s.freezeAfter(s.delay(took))
	defer s.thaw()
	// A rank that is still in NewGroup is absent from the child, so its timeout comes first.
	return s.check(s.inChild(s.ctx, members, 2*impatient), missing)
}

func killedInNewGroup(s *scene) error {
	members, took, err := s.rehearse(patient)
	if err != nil {
		return err
	}
	s.killAfter(s.delay(took))
	return s.survive(s.check(s.inChild(s.ctx, members, patient), lost))
}
