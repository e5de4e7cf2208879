package dist

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/launcher/exitreport"
)

// The states of a group.
const (
	idle = iota
	busy
	working // through its started calls
	closed
)

// call runs body as one call of the group. invalid is the result of checking its
// arguments. On a non-member it returns nil and does not run body.
func (g *Group) call(ctx context.Context, h *control.Header, invalid error, body func() error) error {
	if g == nil || g.monitor == nil || !g.state.CompareAndSwap(idle, busy) {
		return g.callInTurn(ctx, h, invalid, body)
	}
	err := errPanicked
	defer func() {
		g.finish(err)
		g.state.Store(idle)
	}()
	if refusal := g.monitor.Begin(ctx, h, invalid); refusal != nil {
		err = refusal
	} else {
		err = body()
	}
	return err
}

// callInTurn is call on a group that was not idle. The worker's own calls go ahead,
// and any other waits for the calls that were started before it.
func (g *Group) callInTurn(ctx context.Context, h *control.Header, invalid error, body func() error) error {
	if g == nil || g.monitor == nil {
		return g.unavailable(h.Call)
	}
	if g.isWorker(ctx) {
		err := errPanicked
		defer func() { g.finish(err) }()
		if err = g.monitor.Begin(ctx, h, invalid); err == nil {
			err = errPanicked
			err = body()
		}
		return err
	}
	if last := g.started.last(); last != nil {
		if last.await(ctx) != nil {
			return g.refuse(ctx, h.Call, invalid)
		}
	} else if g.state.Load() != idle {
		return g.unavailable(h.Call)
	}
	return g.call(ctx, h, invalid, body)
}

var errPanicked = errors.New("it panicked")

// finish ends a call, even one that panics, so that a deferred Close or Finalize
// does not wait for it.
func (g *Group) finish(err error) {
	if err != nil {
		if errors.Is(err, errPanicked) {
			_ = g.monitor.Fail(err) // for the other members and for later calls
		}
		if lost, ok := errors.AsType[*PeerLostError](err); ok {
			exitreport.Lost(lost.Rank) // so that distrun blames that rank, and not this one
		}
		if g.monitor.Failed() {
			g.job.failed.Store(true)
		}
	}
	g.engine.Rest()
	g.monitor.End()
}

// unavailable says why a call cannot run, or nil if this is merely a non-member.
func (g *Group) unavailable(c control.Call) error {
	switch {
	case g == nil && latest.Load() != nil && World() == nil, g != nil && g.job != nil && g.job.ended.Load():
		return fmt.Errorf("dist: %v was called after Finalize", c)
	case g == nil || g.job == nil:
		return fmt.Errorf("dist: %v was called before Init, or on a group that did not come from Init, NewGroup or Split", c)
	case g.state.Load() == closed:
		return fmt.Errorf("dist: %v was called on group %s after Close", c, g.label)
	case g.monitor != nil:
		return fmt.Errorf("dist: %v was called on group %s while another goroutine is in a call on it; give each goroutine a group of its own", c, g.label)
	case !c.Collective():
		return fmt.Errorf("dist: %v was called on group %s by rank %d, which is not a member", c, g.label, Rank())
	}
	return nil
}

// stop ends the call in progress and those that were started, and bars further ones.
func (g *Group) stop() {
	for !g.state.CompareAndSwap(idle, closed) && g.state.Load() != closed {
		g.monitor.Interrupt()
		time.Sleep(time.Millisecond)
	}
	g.leave()
}
