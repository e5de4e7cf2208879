package dist

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/engine/tagged"
	"github.com/lockstep/lockstep/internal/gpu"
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
// A call on device memory follows the work that was on its buffers' streams when it was
// started, and none that is queued later.
//
// So that the call advances while the program computes, starting one raises a
// GOMAXPROCS of 1 to 2.
//
// The Work of [Group.StartSend] or [Group.StartRecv] is outside that order.
type Work struct {
	core    *job.Work
	message tagged.Request // in place of core
}

// Wait returns the call's result once it has one, and the same again after that. If
// ctx ends first, Wait returns ctx's error and the call goes on: it still owns its
// buffers, and Wait may be called again. Any goroutine may call Wait.
func (w *Work) Wait(ctx context.Context) error {
	switch {
	case w == finished:
		return nil
	case w != nil && w.message.Started():
		return w.message.Wait(ctx)
	case w == nil || w.core == nil:
		return errors.New("dist: Wait was called on a Work that was never started; check the error of the call that returned it")
	}
	if err := w.core.Wait(ctx); err != nil {
		return fmt.Errorf("dist: Wait gave up on %v, which goes on: %w", w.core.Call, err)
	}
	return w.core.Err
}

// WaitOnStream makes the work that is queued on a CUDA stream from now on follow the call. It
// returns once the call's kernel is launched, which needs all members to have started it,
// and does not wait for the device. For a call that is not a collective on NCCL it waits for
// the result. ctx limits it as it does Wait.
//
// If the call fails, the stream goes on and its buffers hold anything. So call Wait as
// well, before you rely on what the stream has computed.
func (w *Work) WaitOnStream(ctx context.Context, stream uintptr) error {
	if w == finished || w != nil && w.message.Started() {
		return w.Wait(ctx)
	}
	if w == nil || w.core == nil {
		return errors.New("dist: WaitOnStream was called on a Work that was never started; check the error of the call that returned it")
	}
	ended, err := w.core.WaitOnStream(ctx, stream)
	switch {
	case err != nil:
		return fmt.Errorf("dist: WaitOnStream gave up on %v, which goes on: %w", w.core.Call, err)
	case ended:
		return w.core.Err
	}
	return nil
}

// mark notes where the streams of valid buffers are now.
func (g *Group) mark(invalid error, bufs ...Buffer) (marks gpu.Marks) {
	if invalid == nil {
		g.inner().Mark(&marks, bufs...)
	}
	return marks
}

func (g *Group) start(ctx context.Context, c control.Call, op Op, marks gpu.Marks, invalid error, run func(context.Context) error) (*Work, error) {
	w, err := g.inner().Start(ctx, c, op, marks, invalid, run)
	if err != nil {
		return nil, err
	}
	return &Work{core: w}, nil
}

// StartAllReduce starts [Group.AllReduce], and returns without waiting for any other
// rank. Like the other calls that return a [Work], it reports a bad argument itself,
// and leaves any later failure to Wait.
func (g *Group) StartAllReduce(ctx context.Context, buf Buffer, op Op) (*Work, error) {
	invalid := checkReduction(buf, op)
	return g.startAllReduce(ctx, buf, op, g.mark(invalid, buf), invalid)
}

func (g *Group) startAllReduce(ctx context.Context, buf Buffer, op Op, marks gpu.Marks, invalid error) (*Work, error) {
	return g.start(ctx, control.AllReduce, op, marks, invalid, func(ctx context.Context) error {
		return g.AllReduce(ctx, buf, op)
	})
}

// StartAllReduceMany starts [Group.AllReduceMany]. It keeps a copy of the list.
func (g *Group) StartAllReduceMany(ctx context.Context, bufs []Buffer, op Op) (*Work, error) {
	bufs = slices.Clone(bufs)
	_, _, invalid := checkMany(bufs, op)
	return g.startAllReduceMany(ctx, bufs, op, g.mark(invalid, bufs...), invalid)
}

func (g *Group) startAllReduceMany(ctx context.Context, bufs []Buffer, op Op, marks gpu.Marks, invalid error) (*Work, error) {
	return g.start(ctx, control.AllReduceMany, op, marks, invalid, func(ctx context.Context) error {
		return g.AllReduceMany(ctx, bufs, op)
	})
}

// StartReduceScatter starts [Group.ReduceScatter].
func (g *Group) StartReduceScatter(ctx context.Context, dst, src Buffer, op Op) (*Work, error) {
	invalid := firstError(checkTypes(dst, src), commonType(dst, src).Check(op), g.checkWithShard("src", src, "dst", dst))
	return g.start(ctx, control.ReduceScatter, op, g.mark(invalid, dst, src), invalid, func(ctx context.Context) error {
		return g.ReduceScatter(ctx, dst, src, op)
	})
}

// StartAllGather starts [Group.AllGather].
func (g *Group) StartAllGather(ctx context.Context, dst, src Buffer) (*Work, error) {
	invalid := firstError(checkTypes(dst, src), g.checkWithShard("dst", dst, "src", src))
	return g.start(ctx, control.AllGather, 0, g.mark(invalid, dst, src), invalid, func(ctx context.Context) error {
		return g.AllGather(ctx, dst, src)
	})
}

// StartExchange starts [Group.Exchange]. A group's calls run one at a time, so
// transfers that must go on together belong in one exchange.
func (g *Group) StartExchange(ctx context.Context, transfers ...Transfer) (*Work, error) {
	transfers = slices.Clone(transfers)
	invalid := g.checkTransfers(transfers)
	var marks gpu.Marks
	for i := 0; i < len(transfers) && invalid == nil; i++ {
		g.inner().Mark(&marks, transfers[i].buf)
	}
	return g.start(ctx, control.Exchange, 0, marks, invalid, func(ctx context.Context) error {
		return g.Exchange(ctx, transfers...)
	})
}
