package ncclbind

import (
	"cmp"
	"context"
	"fmt"
)

// NCCL has no type for some elements, and treats whatever it only moves as bytes.
const asBytes = ncclUint8

// shape returns c's rank and size. It accepts nil, which run then reports.
func (c *Comm) shape() (rank, size int) {
	if c == nil {
		return 0, 1
	}
	return c.rank, c.size
}

func (c *Comm) checkRank(call, role string, rank int) error {
	if _, size := c.shape(); rank < 0 || rank >= size {
		return fmt.Errorf("ncclbind: %s: %s %d is out of range: ranks run from 0 to %d", call, role, rank, size-1)
	}
	return nil
}

// checkPlace allows part to overlap whole only as its i-th part.
func checkPlace(call string, whole, part span, i int) error {
	if whole.overlaps(part) && part.address != whole.address+uintptr(i*part.size) {
		return fmt.Errorf("ncclbind: %s: dst and src overlap, and not as the call does in place; give them separate memory", call)
	}
	return nil
}

// AllReduce combines src from every rank with op, and leaves the result in dst on
// every rank. Pass the same buffer twice to reduce in place.
//
// It is ncclAllReduce.
func AllReduce[T Element](ctx context.Context, c *Comm, dst, src Buffer[T], op Op, s Stream) error {
	const call = "ncclAllReduce"
	r, err := reductionOf[T](op)
	err = cmp.Or(err, checkLength(call, "dst", dst.n, src.n), checkPlace(call, dst.span, src.span, 0))
	return c.run(ctx, launch{call, err, dst.span, src.span, s},
		cOperation{kind: kindAllReduce, count: cSize(src.n), _type: r.typ, op: r.op})
}

// Reduce is AllReduce with the result on root alone. The other ranks' dst is ignored.
//
// It is ncclReduce.
func Reduce[T Element](ctx context.Context, c *Comm, dst, src Buffer[T], op Op, root int, s Stream) error {
	const call = "ncclReduce"
	if rank, _ := c.shape(); rank != root {
		dst = src
	}
	r, err := reductionOf[T](op)
	err = cmp.Or(err, c.checkRank(call, "root", root), checkLength(call, "dst", dst.n, src.n), checkPlace(call, dst.span, src.span, 0))
	return c.run(ctx, launch{call, err, dst.span, src.span, s},
		cOperation{kind: kindReduce, count: cSize(src.n), _type: r.typ, op: r.op, peer: cInt(root)})
}

// ReduceScatter combines src from every rank with op, and leaves the i-th of Size
// equal parts of the result in rank i's dst. dst may be that very part of src.
//
// It is ncclReduceScatter.
func ReduceScatter[T Element](ctx context.Context, c *Comm, dst, src Buffer[T], op Op, s Stream) error {
	const call = "ncclReduceScatter"
	rank, size := c.shape()
	r, err := reductionOf[T](op)
	err = cmp.Or(err, checkLength(call, "src", src.n, size*dst.n), checkPlace(call, src.span, dst.span, rank))
	return c.run(ctx, launch{call, err, dst.span, src.span, s},
		cOperation{kind: kindReduceScatter, count: cSize(dst.n), _type: r.typ, op: r.op})
}

// Broadcast copies root's src to every rank's dst, which may be the same buffer. The
// other ranks' src is ignored.
//
// It is ncclBroadcast.
func Broadcast[T Element](ctx context.Context, c *Comm, dst, src Buffer[T], root int, s Stream) error {
	const call = "ncclBroadcast"
	if rank, _ := c.shape(); rank != root {
		src = dst
	}
	err := cmp.Or(c.checkRank(call, "root", root), checkLength(call, "dst", dst.n, src.n), checkPlace(call, dst.span, src.span, 0))
	return c.run(ctx, launch{call, err, dst.span, src.span, s},
		cOperation{kind: kindBroadcast, count: cSize(dst.size), _type: asBytes, peer: cInt(root)})
}

// AllGather puts every rank's src in every rank's dst, in rank order. src may be this
// rank's own part of dst.
//
// It is ncclAllGather.
func AllGather[T Element](ctx context.Context, c *Comm, dst, src Buffer[T], s Stream) error {
	const call = "ncclAllGather"
	rank, size := c.shape()
	err := cmp.Or(checkLength(call, "dst", dst.n, size*src.n), checkPlace(call, dst.span, src.span, rank))
	return c.run(ctx, launch{call, err, dst.span, src.span, s},
		cOperation{kind: kindAllGather, count: cSize(src.size), _type: asBytes})
}

// AllToAll cuts src and dst into Size equal parts, and puts part j of rank i's src in
// part i of rank j's dst.
//
// It is ncclAlltoAll, and before NCCL 2.28 a group of sends and receives.
func AllToAll[T Element](ctx context.Context, c *Comm, dst, src Buffer[T], s Stream) error {
	const call = "ncclAlltoAll"
	_, size := c.shape()
	n := src.n / size
	err := cmp.Or(checkLength(call, "src", src.n, n*size), checkLength(call, "dst", dst.n, src.n))
	if err == nil && dst.overlaps(src.span) {
		err = fmt.Errorf("ncclbind: %s: dst and src overlap; give them separate memory", call)
	}
	if err != nil || hasAllToAll {
		return c.run(ctx, launch{call, err, dst.span, src.span, s},
			cOperation{kind: kindAllToAll, count: cSize(src.size / size), _type: asBytes})
	}
	return c.Group(ctx, func() (err error) {
		for peer := 0; peer < size && err == nil; peer++ {
			err = cmp.Or(Send(ctx, c, src.Sub(peer*n, (peer+1)*n), peer, s), Recv(ctx, c, dst.Sub(peer*n, (peer+1)*n), peer, s))
		}
		return err
	})
}

// Send sends buf to dest, which must receive as many bytes. The stream may wait until
// it does, so ranks that send to each other need [Comm.Group].
//
// It is ncclSend.
func Send[T Element](ctx context.Context, c *Comm, buf Buffer[T], dest int, s Stream) error {
	const call = "ncclSend"
	return c.run(ctx, launch{call, c.checkRank(call, "dest", dest), span{}, buf.span, s},
		cOperation{kind: kindSend, count: cSize(buf.size), _type: asBytes, peer: cInt(dest)})
}

// Recv fills buf with the next message from source.
//
// It is ncclRecv.
func Recv[T Element](ctx context.Context, c *Comm, buf Buffer[T], source int, s Stream) error {
	const call = "ncclRecv"
	return c.run(ctx, launch{call, c.checkRank(call, "source", source), buf.span, span{}, s},
		cOperation{kind: kindRecv, count: cSize(buf.size), _type: asBytes, peer: cInt(source)})
}

func (s span) c() cWord { return cWord(s.address) }
