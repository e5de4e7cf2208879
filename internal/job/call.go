package job

import (
	"context"
	"errors"
	"fmt"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/gpu"
	"github.com/lockstep/lockstep/internal/launcher/exitreport"
)

// The states of a group.
const (
	idle = iota
	busy
	working // through its started calls
	closed
)

// Call runs body as one call of the group. invalid is the result of checking its
// arguments. On a non-member it returns nil and does not run body.
func (g *Group) Call(ctx context.Context, h *control.Header, invalid error, body func() error) error {
	own := g.Monitor != nil && g.state.CompareAndSwap(idle, busy)
	if !own && !g.isWorker(ctx) {
		return g.callInTurn(ctx, h, invalid, body)
	}
	err := errPanicked
	defer func() {
		g.finish(err)
		if own {
			g.state.Store(idle)
		}
	}()
	if refusal := g.Monitor.Begin(ctx, h, invalid); refusal != nil {
		err = refusal
	} else {
		err = body()
	}
	return err
}

// Collective is Call for a collective whose buffers may be on a device. host makes it on
// host memory.
func (g *Group) Collective(ctx context.Context, c *gpu.Call, invalid error, host gpu.HostCall) error {
	if c.Type == elem.Record {
		c.Digest += max(elem.RecordSize(c.Dst), elem.RecordSize(c.Src))
	}
	if !c.NeedsCUDA() || g.Monitor == nil {
		return g.Call(ctx, &c.Header, invalid, func() error { return host(c.Dst, c.Src) })
	}
	routed := g.Device.Route(*c) // a copy, so that a call on the host keeps c on its stack
	return g.Call(ctx, &routed.Header, g.CheckOnDevice(ctx, invalid, c.Dst, c.Src), func() error { return g.Device.Run(routed, host) })
}

// Staged is Collective for a call that NCCL does not have. Its device memory goes through the host.
func (g *Group) Staged(ctx context.Context, h *control.Header, invalid error, dst, src elem.Buffer, host gpu.HostCall) error {
	if !elem.NeedsCUDA(dst) && !elem.NeedsCUDA(src) || g.Monitor == nil {
		return g.Call(ctx, h, invalid, func() error { return host(dst, src) })
	}
	return g.Call(ctx, h, g.CheckOnDevice(ctx, invalid, dst, src), func() error {
		return g.Device.RunAgreed(gpu.Call{Dst: dst, Src: src}, false, host)
	})
}

// callInTurn is Call on a group that was not idle. It waits for the calls that were
// started before it.
func (g *Group) callInTurn(ctx context.Context, h *control.Header, invalid error, body func() error) error {
	last := g.started.last()
	switch {
	case g.Monitor == nil, last == nil && g.state.Load() != idle:
		return g.unavailable(h.Call)
	case last != nil && last.await(ctx) != nil:
		return g.refuse(ctx, h.Call, invalid)
	}
	return g.Call(ctx, h, invalid, body)
}

var errPanicked = errors.New("it panicked")

// finish ends a call, even one that panics, so that a deferred Close or Finalize
// does not wait for it.
func (g *Group) finish(err error) {
	if err != nil {
		if errors.Is(err, errPanicked) {
			_ = g.Monitor.Fail(err) // for the other members and for later calls
		}
		if lost, ok := errors.AsType[*control.PeerLostError](err); ok {
			exitreport.Lost(lost.Rank) // so that distrun blames that rank, and not this one
		}
		if g.Monitor.Failed() {
			g.job.failed.Store(true)
		}
	}
	g.Engine.EndCall()
	g.Monitor.End()
}

// unavailable says why a call cannot run, or nil if this is merely a non-member.
func (g *Group) unavailable(c control.Call) error {
	switch {
	case g.job == nil:
		return fmt.Errorf("dist: %v was called before Init, or on a group that did not come from Init, NewGroup or Split", c)
	case g.job.Ended():
		return fmt.Errorf("dist: %v was called after Finalize", c)
	case g.state.Load() == closed:
		return fmt.Errorf("dist: %v was called on group %s after Close", c, g.label)
	case g.Monitor != nil:
		return fmt.Errorf("dist: %v was called on group %s while another goroutine is in a call on it; give each goroutine a group of its own", c, g.label)
	case !c.Collective():
		return fmt.Errorf("dist: %v was called on group %s by rank %d, which is not a member", c, g.label, g.job.World.Rank)
	}
	return nil
}
