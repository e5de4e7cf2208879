package dist

import (
	"context"
	"errors"
	"unsafe"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/gpu"
	"github.com/lockstep/lockstep/internal/mem/record"
)

// AllReduce combines buf from every member with op, element by element, and leaves
// the result in buf on every member.
func (g *Group) AllReduce(ctx context.Context, buf Buffer, op Op) error {
	c := gpu.Call{Header: control.Header{Call: control.AllReduce, Type: elem.TypeIn(buf), Count: int64(buf.Len()), Op: op}, Dst: buf, Src: buf}
	return g.inner().Collective(ctx, &c, checkReduction(buf, op), func(buf, _ Buffer) error {
		return g.core.Engine.Reduce(elem.Bytes(buf), elem.TypeIn(buf), op, engine.Everyone)
	})
}

// Reduce is AllReduce with the result on root alone. The other members' buffers
// are left as they are.
func (g *Group) Reduce(ctx context.Context, buf Buffer, op Op, root int) error {
	h := control.Header{Call: control.Reduce, Type: elem.TypeIn(buf), Count: int64(buf.Len()), Op: op, Root: int32(root)}
	invalid := firstError(g.checkRank("root", root), checkReduction(buf, op))
	c := gpu.Call{Header: h, Src: buf}
	if g.Rank() == root {
		c.Dst = buf
	}
	return g.inner().Collective(ctx, &c, invalid, func(_, buf Buffer) error { return g.core.Engine.Reduce(elem.Bytes(buf), h.Type, op, root) })
}

// ReduceScatter combines src from every member with op, and leaves the i-th of
// Size equal parts of the result in rank i's dst. dst may be that very part of src.
func (g *Group) ReduceScatter(ctx context.Context, dst, src Buffer, op Op) error {
	h := control.Header{Call: control.ReduceScatter, Type: commonType(dst, src), Count: int64(dst.Len()), Op: op}
	invalid := firstError(checkTypes(dst, src), h.Type.Check(op), g.checkWithShard("src", src, "dst", dst))
	return g.inner().Collective(ctx, &gpu.Call{Header: h, Dst: dst, Src: src}, invalid, func(dst, src Buffer) error {
		return g.core.Engine.ReduceScatter(elem.Bytes(dst), elem.Bytes(src), h.Type, op)
	})
}

// AllReduceScalar combines x from every member with op, in x's own type. On a
// non-member it returns x.
func AllReduceScalar[T Element](ctx context.Context, g *Group, x T, op Op) (T, error) {
	h := control.Header{Call: control.AllReduceScalar, Type: elem.TypeOf[T](), Count: 1, Op: op}
	err := g.inner().Call(ctx, &h, h.Type.Check(op), func() error {
		// The scratch words are large and aligned enough for any element.
		value := unsafe.Slice((*T)(unsafe.Pointer(&g.scalar)), 1)
		value[0] = x
		if err := g.core.Engine.Reduce(record.Bytes(value), h.Type, op, engine.Everyone); err != nil {
			return err
		}
		x = value[0]
		return nil
	})
	return x, err
}

// AllReduceFunc is AllReduce with an operation written in Go, on any type without pointers.
// Each element is combined strictly in rank order, as in combine(combine(x0, x1), x2), so
// combine need be neither commutative nor associative. It must be the same on all members,
// and make no call on g.
func AllReduceFunc[T any](ctx context.Context, g *Group, buf []T, combine func(a, b T) T) error {
	view := Records(buf)
	h := control.Header{Call: control.AllReduceFunc, Type: elem.TypeIn(view), Count: int64(len(buf)), Digest: elem.RecordSize(view)}
	invalid := elem.Fault(view)
	if combine == nil {
		invalid = errors.New("combine is nil; pass the function that combines two elements")
	}
	return g.inner().Call(ctx, &h, invalid, func() error { return engine.AllReduceFunc(g.core.Engine, buf, combine) })
}
