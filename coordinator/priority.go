package coordinator

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/control"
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
// apply to it: a download may take hours. On a non-member it returns nil at once.
func (c *Coordinator) PriorityExecution(ctx context.Context, executor int, fn func() error) error {
	if fn == nil {
		fn = func() error { return errors.New("coordinator: PriorityExecution: fn is nil") }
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
	case c.Rank() == executor:
		return c.execute(ctx, fn)
	}

	o, err := dist.BroadcastObject(untimed, c.group, outcome{}, executor)
	switch {
	case err != nil:
		return fmt.Errorf("coordinator: PriorityExecution, waiting for executor %d: %w", executor, err)
	case o.Failure != "":
		return fmt.Errorf("coordinator: PriorityExecution: the executor, rank %d, %s", c.group.Ranks()[executor], o.Failure)
	}
	return fn()
}

// execute runs fn and tells the others how it ended, in whatever way it does.
func (c *Coordinator) execute(ctx context.Context, fn func() error) (err error) {
	o := outcome{"ended its goroutine without returning"}
	defer func() {
		p := recover()
		if p != nil {
			o.Failure = fmt.Sprintf("panicked: %v\n\n%s", p, debug.Stack()) // another rank may be the one to report it
		}
		// fn may have failed because ctx ended, and the others still have to hear of it.
		if _, lost := dist.BroadcastObject(context.WithoutCancel(ctx), c.group, o, c.Rank()); lost != nil {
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
