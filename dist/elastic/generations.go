package elastic

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/gpu"
	"github.com/lockstep/lockstep/internal/job"
	"github.com/lockstep/lockstep/internal/launcher/membership"
	"github.com/lockstep/lockstep/internal/settings"
)

// Under distrun each membership is a numbered generation with a world of its own. No world is
// repaired: the process leaves it, keeps its memory, and waits to be named a member of the next.

// runGenerations runs the job until the launcher says how it has ended.
func (m *member) runGenerations(ctx context.Context) error {
	k, err := dial(m)
	if err != nil {
		return fmt.Errorf("elastic: %w", err)
	}
	defer k.conn.Close()
	m.opts = append(slices.Clip(m.opts), allowRegrouping)
	for {
		orders, err := k.await(ctx, func(o membership.Orders) bool {
			if o.Save {
				m.saveAlone()
			}
			return o.Outcome != "" || o.Generation > m.generation && o.Variables != nil
		})
		switch {
		case err != nil:
			return fmt.Errorf("elastic: waiting for the other ranks: %w", err)
		case orders.Outcome == membership.Finished:
			return nil
		case orders.Outcome == membership.Stopped:
			return ErrStopped
		case orders.Outcome == membership.Failed:
			return errors.New("elastic: the job has failed: " + orders.Error)
		}
		if err := m.runGeneration(ctx, k, orders); err != nil {
			return err
		}
	}
}

func allowRegrouping(s *settings.Settings) error {
	s.Regroups = true
	return nil
}

// minInitTime bounds Init, with Patience. All members wait for the generation before it begins.
const minInitTime = 30 * time.Second

// runGeneration returns an error only if that ends Run.
func (m *member) runGeneration(parent context.Context, k *link, orders membership.Orders) error {
	m.missed = m.missed || orders.Generation > m.generation+1
	m.generation, m.change, m.mustResume = orders.Generation, orders.Change, orders.Trained
	for _, entry := range orders.Variables {
		name, value, _ := strings.Cut(entry, "=")
		_ = os.Setenv(name, value) // only a zero byte makes it fail
	}
	gpu.Pin(orders.Slot)
	ctx, abort := context.WithCancelCause(parent)
	defer abort(nil)
	k.enter(m.generation, abort)

	initCtx, cancel := context.WithTimeout(ctx, max(minInitTime, 3*m.Patience))
	world, err := dist.Init(initCtx, m.opts...)
	cancel()
	lost := true
	if err == nil {
		defer context.AfterFunc(ctx, job.Of(world).AbandonJob)() // also for calls under another context
		err = m.train(ctx, world)
		lost = ctx.Err() != nil || job.Of(world).LostAMember(err)
	}

	_, fatal := errors.AsType[stateError](err)
	fatal = fatal || err != nil && parent.Err() != nil
	var outcome membership.Outcome
	switch {
	case err == nil:
		outcome = membership.Finished
	case errors.Is(err, ErrStopped):
		outcome = membership.Stopped
	case errors.Is(err, errRegroup):
		err = nil
	case fatal || !lost:
		outcome = membership.Failed
	}
	if outcome != "" {
		// The world stays until the launcher has decided, or the others would report a loss.
		orders = m.propose(parent, k, outcome, err, fatal)
	}
	if world != nil && err != nil {
		job.Of(world).AbandonJob()
	}
	_ = dist.Finalize() // if that leaves the process unfit for another world, Init says so
	if outcome == membership.Failed && (fatal || orders.Outcome == membership.Failed) {
		return err
	}
	k.report(func(s *membership.Status) {
		s.Idle, s.Step, s.Holds, s.Ending = true, m.Step, m.synced > 0, m.ended()
		s.Outcome, s.Error = "", ""
		if err != nil {
			s.Loss = err.Error()
		}
	})
	return nil
}

// propose tells the launcher how the job has ended, and returns its answer.
func (m *member) propose(ctx context.Context, k *link, outcome membership.Outcome, cause error, fatal bool) membership.Orders {
	k.report(func(s *membership.Status) {
		s.Outcome, s.Fatal = outcome, fatal
		if cause != nil {
			s.Error = cause.Error()
		}
	})
	// The launcher answers within Patience, even without its store.
	orders, _ := k.await(context.WithoutCancel(ctx), func(o membership.Orders) bool {
		if !fatal && outcome == membership.Failed {
			return isOver(o, m.generation)
		}
		return o.Outcome != "" || o.Save || o.Generation != m.generation
	})
	return orders
}

// saveAlone writes this member's state, for a job that has no world and may get none.
func (m *member) saveAlone() {
	if m.Dir == "" || m.synced == 0 || m.files.previous == m.Step {
		return
	}
	d, err := digestOf(m.State)
	if err == nil {
		err = m.files.write(m.progress, m.State, d)
	}
	if err != nil {
		slog.Warn(fmt.Sprintf("elastic: saving after %d steps: %v", m.Step, err))
		return
	}
	m.files.previous = m.Step
}
