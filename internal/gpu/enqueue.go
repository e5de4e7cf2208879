package gpu

import (
	"cmp"
	"context"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/ncclbind"
)

// inGroup is the context of calls inside Comm.Start, which never wait.
var inGroup = context.Background()

// enqueue puts a collective on the stream, inside Comm.Start.
func (q *Queue) enqueue(c *Call) error {
	root := int(c.Root)
	switch c.Call {
	case control.AllReduce, control.Reduce:
		return q.reduce(&c.Header, c.Src, c.Src)
	case control.ReduceScatter:
		return q.reduce(&c.Header, c.Dst, c.Src)
	}
	dst, src := c.Dst, c.Src
	if c.Call == control.Broadcast {
		dst = cmp.Or(dst, src)
		src = dst
	}
	to, from, err := wrapBoth[byte](q.device, dst, src)
	switch {
	case err != nil:
		return err
	case c.Call == control.Broadcast:
		return ncclbind.Broadcast(inGroup, q.comm, to, from, root, q.stream)
	case c.Call == control.AllGather:
		return ncclbind.AllGather(inGroup, q.comm, to, from, q.stream)
	case c.Call == control.AllToAll:
		return ncclbind.AllToAll(inGroup, q.comm, to, from, q.stream)
	}
	return q.enqueueAsMessages(c, to, from)
}

// enqueueAsMessages makes the collectives that NCCL lacks. The parts for the peers lie
// end to end in dst and src, except that an all-gather sends all of src to each.
func (q *Queue) enqueueAsMessages(c *Call, dst, src ncclbind.Buffer[byte]) (err error) {
	size, rank := cmp.Or(elem.TypeIn(c.Src), elem.TypeIn(c.Dst)).Size(), q.comm.Rank()
	dstAt, srcAt := 0, 0
	for peer := 0; peer < q.comm.Size() && err == nil; peer++ {
		received, sent := c.countsWith(rank, peer)
		in, out := dst.Sub(dstAt, dstAt+received*size), src.Sub(srcAt, srcAt+sent*size)
		dstAt += in.Len()
		if c.Call != control.AllGatherV {
			srcAt += out.Len()
		}
		if peer == rank {
			err = ncclbind.Copy(in, out, q.stream) // nothing where it is in place
			continue
		}
		if out.Len() > 0 {
			err = ncclbind.Send(inGroup, q.comm, out, peer, q.stream)
		}
		if in.Len() > 0 && err == nil {
			err = ncclbind.Recv(inGroup, q.comm, in, peer, q.stream)
		}
	}
	return err
}

// countsWith returns how many elements rank receives from peer, and sends to it.
func (c *Call) countsWith(rank, peer int) (received, sent int) {
	switch c.Call {
	case control.AllToAllV:
		return c.DstCounts[peer], c.SrcCounts[peer]
	case control.AllGatherV:
		return c.DstCounts[peer], c.Src.Len()
	}
	var asRoot, withRoot int
	if rank == int(c.Root) {
		asRoot = int(c.Count)
	}
	if peer == int(c.Root) {
		withRoot = int(c.Count)
	}
	if c.Call == control.Gather {
		return asRoot, withRoot
	}
	return withRoot, asRoot
}
