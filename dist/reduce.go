package dist

import (
	"context"
	"unsafe"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/record"
)

// AllReduce combines buf from every member with op, element by element, and leaves
// the result in buf on every member.
func (g *Group) AllReduce(ctx context.Context, buf Buffer, op Op) error {
	h := control.Header{Call: control.AllReduce, Type: elem.TypeIn(buf), Count: int64(buf.Len()), Op: op}
	if elem.NeedsCUDA(buf) {
		return g.reduceOnDevice(ctx, h, checkReduction(buf, op), buf, engine.Everyone)
	}
	return g.call(ctx, &h, checkReduction(buf, op), func() error {
		return g.engine.Reduce(elem.Bytes(buf), h.Type, op, engine.Everyone)
	})
}

// Reduce is AllReduce with the result on root alone. The other members' buffers
// are left as they are.
func (g *Group) Reduce(ctx context.Context, buf Buffer, op Op, root int) error {
	h := control.Header{Call: control.Reduce, Type: elem.TypeIn(buf), Count: int64(buf.Len()), Op: op, Root: int32(root)}
	invalid := firstError(g.checkRank("root", root), checkReduction(buf, op))
	if elem.NeedsCUDA(buf) {
		return g.reduceOnDevice(ctx, h, invalid, buf, root)
	}
	return g.call(ctx, &h, invalid, func() error {
		return g.engine.Reduce(elem.Bytes(buf), h.Type, op, root)
	})
}

// ReduceScatter combines src from every member with op, and leaves the i-th of
// Size equal parts of the result in rank i's dst. dst may be that very part of src.
func (g *Group) ReduceScatter(ctx context.Context, dst, src Buffer, op Op) error {
	h := control.Header{Call: control.ReduceScatter, Type: commonType(dst, src), Count: int64(dst.Len()), Op: op}
	invalid := firstError(checkTypes(dst, src), h.Type.Check(op),
		g.checkShards("src", src, "dst", dst), checkOwnShard(src, dst, g.Rank()*dst.Len()))
	if needCUDA(dst, src) {
		return g.reduceScatterOnDevice(ctx, h, invalid, dst, src)
	}
	return g.call(ctx, &h, invalid, func() error {
		return g.engine.ReduceScatter(elem.Bytes(dst), elem.Bytes(src), h.Type, op)
	})
}

// AllReduceScalar combines x from every member with op, in x's own type. On a
// non-member it returns x.
func AllReduceScalar[T Element](ctx context.Context, g *Group, x T, op Op) (T, error) {
	h := control.Header{Call: control.AllReduceScalar, Type: elem.TypeOf[T](), Count: 1, Op: op}
	err := g.call(ctx, &h, h.Type.Check(op), func() error {
		// The scratch words are large and aligned enough for any element.
		value := unsafe.Slice((*T)(unsafe.Pointer(&g.scalar)), 1)
		value[0] = x
		if err := g.engine.Reduce(record.Bytes(value), h.Type, op, engine.Everyone); err != nil {
			return err
		}
		x = value[0]
		return nil
	})
	return x, err
}
