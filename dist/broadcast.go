package dist

import (
	"context"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/gpu"
)

// Barrier returns once every member has called it.
func (g *Group) Barrier(ctx context.Context) error {
	return g.inner().Call(ctx, &control.Header{Call: control.Barrier}, nil, func() error { return g.core.Engine.Barrier() })
}

// Broadcast copies root's buf into every other member's.
func (g *Group) Broadcast(ctx context.Context, buf Buffer, root int) error {
	h := control.Header{Call: control.Broadcast, Type: elem.TypeIn(buf), Count: int64(buf.Len()), Root: int32(root)}
	invalid := firstError(g.checkRank("root", root), elem.Fault(buf))
	if g.Rank() == root {
		return g.inner().Collective(ctx, &gpu.Call{Header: h, Src: buf}, invalid, func(_, src Buffer) error { return g.core.Engine.Broadcast(elem.Bytes(src), root) })
	}
	return g.inner().Collective(ctx, &gpu.Call{Header: h, Dst: buf}, invalid, func(dst, _ Buffer) error { return g.core.Engine.Broadcast(elem.Bytes(dst), root) })
}
