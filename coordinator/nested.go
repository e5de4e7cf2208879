package coordinator

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/job"
)

// An outer executor makes a nested call before the other members can, so the call cannot be
// a collective. Its executor announces the outcome over the control connections instead.

var errNoControl = errors.New("a nested call needs connections between the ranks, which Init could not make; give it the outer call's executor")

// nested is PriorityExecution on a group that an outer call has split.
func (c *Coordinator) nested(ctx context.Context, outer sections, executor int, fn func() error) error {
	core, ranks := job.Of(c.group), c.group.Ranks()
	detector, key := core.Detector(), outer.nextKey(c.group)
	var invalid error
	if executor < 0 || executor >= len(ranks) {
		invalid = fmt.Errorf("executor %d is out of range for a group of %d", executor, len(ranks))
	}
	var o outcome
	header := control.Header{Call: control.PriorityExecution, Root: int32(executor)}
	err := core.Call(control.WithoutTimeout(ctx), &header, invalid, func() (err error) {
		var announced *control.Outcome
		switch {
		case c.Rank() == executor:
		case outer.holdsUp(c.group):
			detector.Discard(key)
		case outer.executedBy(ranks[executor]): // it has been here, unless its function left this call out
			announced = detector.Announced(key)
		case detector == nil:
			return errNoControl
		default:
			announced, err = core.Monitor.AwaitOutcome(key, executor)
		}
		if announced != nil {
			o.Failure = announced.Failure
		}
		return err
	})
	if err != nil || c.Rank() != executor {
		return c.follow(executor, o, err, c.inSection(executor, key, fn))
	}
	return c.execute(c.inSection(executor, key, fn), func(o outcome) error {
		if detector == nil {
			return nil
		}
		others := slices.Delete(ranks, executor, executor+1)
		return detector.Announce(control.Outcome{Key: key, Failure: o.Failure}, others, core.Settings.Timeout)
	})
}
