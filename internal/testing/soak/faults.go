package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/dist"
)

// A fault is what one member of a new group does while the others make all-reduces.
type fault struct {
	name    string
	timeout time.Duration // of the group
	commit  func(s *scene) error
	expect  func(err error, culprit int) bool
}

// A scene is where a fault happens.
type scene struct {
	*program
	group *dist.Group
	data  []int32
	delay time.Duration
}

func (s *scene) allReduce(ctx context.Context) error {
	for i := range s.data {
		s.data[i] = 1
	}
	err := s.group.AllReduce(ctx, dist.Slice(s.data), dist.Sum)
	if err == nil && slices.ContainsFunc(s.data, func(x int32) bool { return int(x) != s.group.Size() }) {
		return errors.New("a wrong value")
	}
	return err
}

func (s *scene) untilFailure(ctx context.Context) (err error) {
	for err == nil {
		err = s.allReduce(ctx)
	}
	return err
}

const patient, impatient = time.Minute, time.Second

var survivable = []fault{
	{"another count", patient, func(s *scene) error {
		s.data = append(s.data, 0)
		return failsWith[*dist.MismatchError](s.allReduce(s.ctx))
	}, differs},
	{"another call", patient, func(s *scene) error {
		return failsWith[*dist.MismatchError](s.group.Broadcast(s.ctx, dist.Slice(s.data), 0))
	}, differs},
	{"a bad argument", patient, func(s *scene) error {
		return failsWith[error](s.group.AllReduce(s.ctx, dist.Slice(s.data), dist.Avg))
	}, differs},
	{"a cancellation", patient, func(s *scene) error {
		ctx, cancel := context.WithCancel(s.ctx)
		time.AfterFunc(s.delay, cancel)
		if err := s.untilFailure(ctx); !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	}, func(err error, culprit int) bool { // between two calls it is a refusal
		return errors.Is(err, context.Canceled) || differs(err, culprit)
	}},
	{"a closed group", patient, func(s *scene) error { return s.group.Close() }, lost},
	{"a late rank", impatient, func(*scene) error { return nil }, missing},
	{"a frozen rank", impatient, func(s *scene) error {
		time.AfterFunc(s.delay, func() { _ = syscall.Kill(os.Getpid(), syscall.SIGSTOP) })
		return failsWith[*dist.TimeoutError](s.untilFailure(s.ctx))
	}, missing},
}

var terminal = []fault{
	{"a killed rank", patient, func(s *scene) error {
		fmt.Print(passed)
		time.AfterFunc(s.delay, func() { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) })
		return s.untilFailure(s.ctx)
	}, lost},
	{"an early exit", patient, func(*scene) error {
		fmt.Print(passed)
		os.Exit(0)
		return nil
	}, lost},
	{"an early Finalize", patient, func(*scene) error { return dist.Finalize() }, lost},
}

func failsWith[E error](err error) error {
	if _, ok := errors.AsType[E](err); !ok {
		return fmt.Errorf("it got %w, and should get a %T", err, *new(E))
	}
	return nil
}

func differs(err error, culprit int) bool {
	e, ok := errors.AsType[*dist.MismatchError](err)
	return ok && slices.Equal(e.Ranks, []int{culprit})
}

func lost(err error, culprit int) bool {
	e, ok := errors.AsType[*dist.PeerLostError](err)
	return ok && e.Rank == culprit
}

func missing(err error, culprit int) bool {
	e, ok := errors.AsType[*dist.TimeoutError](err)
	return ok && slices.Equal(e.Missing, []int{culprit})
}

// inject commits a fault in a new group, and checks what each other member gets.
func (p *program) inject(f fault) error {
	ranks := p.Perm(p.Ranks)[:2+p.IntN(p.Ranks-1)]
	culprit := ranks[p.IntN(len(ranks))]
	s := scene{program: p, data: make([]int32, 1+p.IntN(1<<p.IntN(20))), delay: time.Duration(p.IntN(50)) * time.Millisecond}
	var err error
	if s.group, err = p.world.NewGroup(p.ctx, ranks, dist.WithTimeout(f.timeout)); err != nil {
		return err
	}
	if err := p.world.Barrier(p.ctx); err != nil { // so that only the culprit is late
		return err
	}
	switch {
	case dist.Rank() == culprit:
		err = f.commit(&s)
	case s.group.Rank() >= 0:
		// When two ranks disagree, either may be called the odd one.
		if err = s.untilFailure(p.ctx); f.expect(err, culprit) || len(ranks) == 2 && f.expect(err, dist.Rank()) && differs(err, dist.Rank()) {
			err = nil
		}
		if f.timeout == impatient {
			err = errors.Join(err, syscall.Kill(p.pids[culprit], syscall.SIGCONT))
		}
	}
	if err != nil {
		return fmt.Errorf("%s, which was rank %d of %v: %w", f.name, culprit, ranks, err)
	}
	if slices.ContainsFunc(terminal, func(t fault) bool { return t.name == f.name }) {
		return nil
	}
	return errors.Join(p.world.Barrier(p.ctx), s.group.Close())
}
