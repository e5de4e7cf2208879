package dist

import (
	"context"
	"fmt"
	"math"
	"sync"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine/tagged"
)

// StartSend starts to send buf to dest, which may be this rank or [NoPeer]. The message
// matches a [Group.StartRecv] with the same tag, which is from 0 to 2³¹-1. It never matches
// Recv or Exchange. Wait returns when buf may be used again, which may be only once dest has
// received it.
//
// Tagged messages move on their own: they wait for no other call, and hold none up. Any
// goroutine may start one at any time. Those from one rank to another with one tag keep
// their order. The group's timeout runs from the first Wait.
func (g *Group) StartSend(ctx context.Context, buf Buffer, dest, tag int) (*Work, error) {
	return g.startTagged(ctx, new(Work), control.StartSend, buf, dest, tag)
}

// StartRecv starts to receive a message of [Group.StartSend] into the start of buf. The source
// may be [AnySource] or [NoPeer]. The message must have buf's type, and may be shorter;
// [Work.Received] tells its source and length.
//
// Canceling ctx before a message has matched withdraws the receive, and the group goes on.
func (g *Group) StartRecv(ctx context.Context, buf Buffer, source, tag int) (*Work, error) {
	return g.startTagged(ctx, new(Work), control.StartRecv, buf, source, tag)
}

// Received returns the source of the message that a StartRecv has received, and its number
// of elements. It returns NoPeer and 0 for any other Work, and unless Wait has returned nil.
func (w *Work) Received() (source, n int) {
	if w == nil {
		return NoPeer, 0
	}
	if source, n, ok := w.message.Received(); ok {
		return source, n
	}
	return NoPeer, 0
}

// finished is the Work of every tagged message that ended as it was started. Nothing writes to it.
var finished = new(Work)

// startTagged fills in w. Its callers are short enough to be inlined, so w can lie on the program's stack.
func (g *Group) startTagged(ctx context.Context, w *Work, c control.Call, buf Buffer, peer, tag int) (*Work, error) {
	core, send := g.inner(), c == control.StartSend
	var invalid error
	switch {
	case send:
		invalid = g.checkPeer("dest", peer)
	case peer != AnySource:
		invalid = g.checkPeer("source", peer)
	}
	invalid = firstError(invalid, elem.Fault(buf), control.ContextError(ctx))
	if tag < 0 || tag > math.MaxInt32 {
		invalid = fmt.Errorf("tag %d is out of range: tags run from 0 to %d, and there is no wildcard", tag, math.MaxInt32)
	}
	if invalid != nil || core.Tagged == nil {
		return nil, core.TaggedError(c, invalid)
	}
	if peer == NoPeer {
		return finished, nil
	}
	if peer == AnySource {
		peer = tagged.AnySource
	}
	data, err := g.hostBytes(ctx, buf, send)
	if err != nil {
		return nil, core.TaggedError(c, err)
	}
	if send && core.Tagged.TrySend(data, control.ShapeOf(buf), peer, tag) {
		return finished, nil
	}
	t := tagged.Transfer{Send: send, Data: data, Shape: control.ShapeOf(buf), Peer: peer, Tag: tag}
	if !send && elem.OnDevice(buf) {
		t.Deliver = g.uploadOnce(buf, data)
	}
	if err := core.Tagged.Start(ctx, &w.message, &t); err != nil {
		return nil, core.TaggedError(c, err)
	}
	return w, nil
}

// uploadOnce returns a function whose first call copies so many elements from data to buf.
func (g *Group) uploadOnce(buf Buffer, data []byte) func(count int) error {
	var once sync.Once
	var err error
	return func(count int) error {
		once.Do(func() {
			if err = g.core.GPU().Unstage(buf.Sub(0, count), data); err != nil {
				err = fmt.Errorf("dist: StartRecv cannot copy its message to the device: %w", err)
			}
			buf, data = Buffer{}, nil // a Work that is kept must not keep them alive
		})
		return err
	}
}

// hostBytes returns buf's memory, or if that is on a device, host memory that stands for it.
func (g *Group) hostBytes(ctx context.Context, buf Buffer, read bool) ([]byte, error) {
	if !elem.NeedsCUDA(buf) {
		return elem.Bytes(buf), nil
	}
	if err := g.core.CheckOnDevice(ctx, nil, buf); err != nil {
		return nil, err
	}
	return g.core.GPU().Stage(buf, read)
}
