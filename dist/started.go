package dist

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/job"
)

// A Work is a call that has been started. It runs on another goroutine, in the order
// in which the group's calls were made, started or not, so a blocking call first
// waits for it. One rank may start a call that another makes in its blocking form.
//
// The call's buffers are its own until Wait has returned its result. The context
// given to Start governs the call to its end. Close and Finalize cut short what has
// not finished, so wait first. They warn of a call that was never waited for.
//
// So that the call advances while the program computes, starting one raises a
// GOMAXPROCS of 1 to 2.
type Work struct{ core *job.Work }

// Wait returns the call's result once it has one, and the same again after that. If
// ctx ends first, Wait returns ctx's error and the call goes on: it still owns its
// buffers, and Wait may be called again. Any goroutine may call Wait.
func (w *Work) Wait(ctx context.Context) error {
	if w == nil || w.core == nil {
		return errors.New("dist: Wait was called on a Work that was never started; check the error of the call that returned it")
	}
	if err := w.core.Wait(ctx); err != nil {
		return fmt.Errorf("dist: Wait gave up on %v, which goes on: %w", w.core.Call, err)
	}
	return w.core.Err
}

func (g *Group) start(ctx context.Context, c control.Call, invalid error, run func(context.Context) error) (*Work, error) {
	w, err := g.inner().Start(ctx, c, invalid, run)
	if err != nil {
		return nil, err
	}
	return &Work{w}, nil
}

// StartAllReduce starts [Group.AllReduce], and returns without waiting for any other
// rank. Like the other calls that return a [Work], it reports a bad argument itself,
// and leaves any later failure to Wait.
func (g *Group) StartAllReduce(ctx context.Context, buf Buffer, op Op) (*Work, error) {
	return g.start(ctx, control.AllReduce, checkReduction(buf, op), func(ctx context.Context) error {
		return g.AllReduce(ctx, buf, op)
	})
}

// StartAllReduceMany starts [Group.AllReduceMany]. It keeps a copy of the list.
func (g *Group) StartAllReduceMany(ctx context.Context, bufs []Buffer, op Op) (*Work, error) {
	bufs = slices.Clone(bufs)
	_, _, invalid := checkMany(bufs, op)
	return g.start(ctx, control.AllReduceMany, invalid, func(ctx context.Context) error {
		return g.AllReduceMany(ctx, bufs, op)
	})
}

// StartReduceScatter starts [Group.ReduceScatter].
func (g *Group) StartReduceScatter(ctx context.Context, dst, src Buffer, op Op) (*Work, error) {
	invalid := firstError(commonType(dst, src).Check(op), g.checkWithShard("src", src, "dst", dst))
	return g.start(ctx, control.ReduceScatter, firstError(checkTypes(dst, src), invalid), func(ctx context.Context) error {
		return g.ReduceScatter(ctx, dst, src, op)
	})
}

// StartAllGather starts [Group.AllGather].
func (g *Group) StartAllGather(ctx context.Context, dst, src Buffer) (*Work, error) {
	invalid := firstError(checkTypes(dst, src), g.checkWithShard("dst", dst, "src", src))
	return g.start(ctx, control.AllGather, invalid, func(ctx context.Context) error { return g.AllGather(ctx, dst, src) })
}

// StartExchange starts [Group.Exchange]. A group's calls run one at a time, so
// transfers that must go on together belong in one exchange.
func (g *Group) StartExchange(ctx context.Context, transfers ...Transfer) (*Work, error) {
	transfers = slices.Clone(transfers)
	return g.start(ctx, control.Exchange, g.checkTransfers(transfers), func(ctx context.Context) error {
		return g.Exchange(ctx, transfers...)
	})
}
