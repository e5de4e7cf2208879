package dist

import (
	"context"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
)

// Barrier returns once every member has called it.
func (g *Group) Barrier(ctx context.Context) error {
	return g.call(ctx, &control.Header{Call: control.Barrier}, nil, func() error { return g.engine.Barrier() })
}

// Broadcast copies root's buf into every other member's.
func (g *Group) Broadcast(ctx context.Context, buf Buffer, root int) error {
	h := control.Header{Call: control.Broadcast, Type: elem.TypeIn(buf), Count: int64(buf.Len()), Root: int32(root)}
	invalid := firstError(g.checkRank("root", root), elem.Fault(buf))
	if elem.NeedsCUDA(buf) {
		return g.broadcastOnDevice(ctx, h, invalid, buf, root)
	}
	return g.call(ctx, &h, invalid, func() error {
		return g.engine.Broadcast(elem.Bytes(buf), root)
	})
}
