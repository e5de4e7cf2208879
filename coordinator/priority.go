package coordinator

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/job"
)

// An outcome is what the executor tells the other ranks.
type outcome struct {
	Failure string // empty for success
}

// PriorityExecution runs fn on the rank executor while the others wait, and then on
// all the others at once: one rank downloads a file, and the rest find it there.
// All ranks call it. Each returns the error of its own fn.
//
// If the executor's fn fails or panics, the others do not run fn, and return an
// error that carries its message. The panic goes on in the executor.
//
// The wait ends with ctx, or if the executor dies, but the group's timeout does not
// apply to it: a download may take hours. The timeout of any other call is paused
// while it waits for an executor that is in fn, directly or through other ranks. On a
// non-member it returns nil at once.
//
// fn may call PriorityExecution in turn, on the same goroutine and on any group, whose
// members must all do so. There the outer executor runs its function at once, since
// the others are still waiting for it. They go on without it when their turn comes.
func (c *Coordinator) PriorityExecution(ctx context.Context, executor int, fn func() error) error {
	if fn == nil {
		fn = func() error { return errors.New("coordinator: PriorityExecution: fn is nil") }
	}
	if outer := enclosing(c.group); outer.splits(c.group) {
		return c.nested(ctx, outer, executor, fn)
	}
	// Before fn runs, make sure that the group works and that all ranks name the same
	// executor. Only the executor times this, which is enough to report a third rank.
	untimed, meeting := control.WithoutTimeout(ctx), ctx
	if c.Rank() != executor {
		meeting = untimed
	}
	switch err := c.group.Broadcast(meeting, dist.Buffer{}, executor); {
	case err != nil:
		return fmt.Errorf("coordinator: PriorityExecution with executor %d: %w", executor, err)
	case c.Rank() < 0:
		return nil
	}
	core := job.Of(c.group)
	fn = c.inSection(executor, control.Mix(core.ID)+core.Monitor.Entered(), fn)
	if c.Rank() == executor {
		return c.execute(fn, func(o outcome) error {
			// fn may have failed because ctx ended, and the others still have to hear of it.
			_, err := dist.BroadcastObject(context.WithoutCancel(ctx), c.group, o, executor)
			return err
		})
	}
	o, err := dist.BroadcastObject(untimed, c.group, outcome{}, executor)
	return c.follow(executor, o, err, fn)
}

// follow runs fn if the wait for the executor has ended well.
func (c *Coordinator) follow(executor int, o outcome, err error, fn func() error) error {
	switch {
	case err != nil:
		return fmt.Errorf("coordinator: PriorityExecution, waiting for executor %d: %w", executor, err)
	case o.Failure != "":
		return fmt.Errorf("coordinator: PriorityExecution: the executor, rank %d, %s", c.group.Ranks()[executor], o.Failure)
	}
	return fn()
}

// execute runs fn and tells the others how it ended, in whatever way it does.
func (c *Coordinator) execute(fn func() error, tell func(outcome) error) (err error) {
	done := job.Of(c.group).Detector().Execute()
	o := outcome{"ended its goroutine without returning"}
	defer func() {
		p := recover()
		done()
		if p != nil {
			o.Failure = fmt.Sprintf("panicked: %v\n\n%s", p, debug.Stack()) // another rank may be the one to report it
		}
		if lost := tell(o); lost != nil {
			err = errors.Join(err, fmt.Errorf("coordinator: PriorityExecution, releasing the other ranks: %w", lost))
		}
		if p != nil {
			panic(p) // from here its trace still shows where it began
		}
	}()
	err = fn()
	o = (outcome{})
	if err != nil {
		o.Failure = "failed: " + err.Error()
	}
	return err
}
