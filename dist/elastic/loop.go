package elastic

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/job"
)

// errRegroup ends a generation in order, because members come or go.
var errRegroup = errors.New("elastic: the members change")

// train is one generation, from its world to its end. It returns nil if the job is complete.
func (m *member) train(ctx context.Context, world *dist.Group) error {
	if err := m.synchronize(ctx, world); err != nil {
		return err
	}
	if m.Setup != nil {
		if err := m.Setup(ctx, world); err != nil {
			return fmt.Errorf("elastic: Setup: %w", err)
		}
	}
	first := m.Step
	votes := votes{next: first}
	for {
		saveIsDue := m.Dir != "" && m.Every > 0 && m.Step > 0 && m.Step%m.Every == 0
		var stop, regroup bool
		var err error
		if m.Step == votes.next || saveIsDue || m.ended() {
			stop, regroup, err = votes.take(ctx, world, m)
		}
		if err == nil && (saveIsDue || stop || m.ended()) {
			err = m.save(ctx, world)
		}
		switch {
		case err != nil:
			return err
		case m.ended():
			return m.finish(ctx, world)
		case stop:
			return ErrStopped
		case regroup && m.Step > first: // so survivors do not wait for a replacement before they go on
			return errRegroup
		}
		if err := m.takeStep(ctx, world); err != nil {
			return err
		}
	}
}

func (m *member) ended() bool { return m.Done || m.Steps > 0 && m.Step >= m.Steps }

func (m *member) takeStep(ctx context.Context, world *dist.Group) error {
	err := m.Compute(ctx, world, m.Step)
	if err == nil && job.Of(world).Monitor.Failed() { // Compute has dropped an error, and its result may be wrong
		err = world.Barrier(ctx) // which returns that error
	}
	if err != nil {
		return fmt.Errorf("elastic: Compute of step %d: %w", m.Step, err)
	}
	err = m.Apply(m.Step)
	if err != nil && !errors.Is(err, Done) {
		return stateError{fmt.Errorf("elastic: Apply of step %d: %w", m.Step, err)}
	}
	m.setProgress(progress{m.Step + 1, err != nil})
	return nil
}

func (m *member) setProgress(p progress) {
	m.progress = p
	m.applied.Store(p.Step)
}

func (m *member) finish(ctx context.Context, world *dist.Group) error {
	if m.Finish != nil {
		if err := m.Finish(ctx, world); err != nil {
			return fmt.Errorf("elastic: Finish: %w", err)
		}
	}
	return world.Barrier(ctx) // no member reports success unless all have finished
}

// A stateError may have left State half changed, so it ends the job whatever else has happened.
type stateError struct{ error }

func (e stateError) Unwrap() error { return e.error }

// votes are the all-reduces by which members learn that one of them wants to stop or to regroup.
// Short steps share one. Each vote settles the step of the next, so all members know it.
type votes struct {
	next, lastStep int64
	lastTime       time.Time
}

const (
	votePeriod   = 50 * time.Millisecond
	maxVoteSteps = 8 // between two votes, since steps may become long
)

func (v *votes) take(ctx context.Context, world *dist.Group, m *member) (stop, regroup bool, err error) {
	now, interval := time.Now(), int64(1)
	if !v.lastTime.IsZero() {
		interval = int64(votePeriod) * (m.Step - v.lastStep) / int64(now.Sub(v.lastTime)+1)
		interval = min(max(interval, 1), maxVoteSteps)
	}
	const wantsStop, wantsRegroup, ended, goesOn, minusInterval = 0, 1, 2, 3, 4
	ballot := []int64{
		wantsStop: flag(m.stop.Load()), wantsRegroup: flag(m.regroup.Load()),
		ended: flag(m.ended()), goesOn: flag(!m.ended()), minusInterval: -interval,
	}
	if err := world.AllReduce(ctx, dist.Slice(ballot), dist.Max); err != nil {
		if m.Done {
			err = fmt.Errorf("did Apply return Done on all ranks? %w", err)
		}
		return false, false, fmt.Errorf("elastic: after %d steps: %w", m.Step, err)
	}
	if ballot[ended] == ballot[goesOn] {
		return false, false, fmt.Errorf("elastic: Apply of step %d returned Done on some ranks only; decide by a value that Compute has reduced", m.Step-1)
	}
	if ballot[wantsStop] != 0 {
		m.stop.Store(true) // in case the rank that had the signal is lost before the save
	}
	*v = votes{next: m.Step - ballot[minusInterval], lastStep: m.Step, lastTime: now}
	return ballot[wantsStop] != 0, ballot[wantsRegroup] != 0, nil
}

func flag(set bool) int64 {
	if set {
		return 1
	}
	return 0
}
