package dist

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/gpu"
	"github.com/lockstep/lockstep/internal/mem/record"
)

// AllToAll cuts src and dst into Size equal parts, and puts part j of rank i's src
// in part i of rank j's dst.
func (g *Group) AllToAll(ctx context.Context, dst, src Buffer) error {
	h := control.Header{Call: control.AllToAll, Type: commonType(dst, src), Count: int64(src.Len())}
	invalid := firstError(checkTypes(dst, src), checkApart(dst, src))
	if invalid == nil && (dst.Len() != src.Len() || src.Len()%max(g.Size(), 1) != 0) {
		invalid = fmt.Errorf("dst has %d elements and src has %d; their lengths must be equal, and a multiple of the %d ranks",
			dst.Len(), src.Len(), g.Size())
	}
	return g.inner().Collective(ctx, &gpu.Call{Header: h, Dst: dst, Src: src}, invalid, func(dst, src Buffer) error {
		part := elem.SizeOf(src) / g.Size()
		return g.core.Engine.AllToAll(engine.Equal(elem.Bytes(dst), part), engine.Equal(elem.Bytes(src), part), part)
	})
}

// AllToAllV is AllToAll with parts of any length: this rank sends srcCounts[j]
// elements to rank j, and receives dstCounts[i] from rank i. The parts lie end to
// end and fill their buffers.
func (g *Group) AllToAllV(ctx context.Context, dst Buffer, dstCounts []int, src Buffer, srcCounts []int) error {
	// An idle rank's buffers may have no type, so the types are compared with the counts.
	h := control.Header{Call: control.AllToAllV, Count: control.AnyCount}
	invalid := firstError(checkTypes(dst, src), checkApart(dst, src),
		g.checkCounts("dstCounts", dstCounts, "dst", dst), g.checkCounts("srcCounts", srcCounts, "src", src))
	c := gpu.Call{Header: h, Dst: dst, Src: src, DstCounts: dstCounts, SrcCounts: srcCounts}
	if c.NeedsCUDA() {
		invalid = g.inner().CheckOnDevice(ctx, invalid, dst, src)
	}
	return g.inner().Call(ctx, &h, invalid, func() error {
		mine := countSummary{
			longest: slices.Max(srcCounts) * elem.ElementSize(src), typ: commonType(dst, src),
			recordSize: cmp.Or(elem.RecordSize(src), elem.RecordSize(dst)), cuda: c.NeedsCUDA(), onHost: c.UsesHost(),
		}
		all, err := g.agreeOnCounts(mine, dstCounts, srcCounts)
		if err != nil {
			return err
		}
		onHost := func(dst, src Buffer) error {
			dstBlocks, _ := divide(dst, dstCounts, &g.dstBounds)
			srcBlocks, _ := divide(src, srcCounts, &g.srcBounds)
			return g.core.Engine.AllToAll(dstBlocks, srcBlocks, all.longest)
		}
		if all.cuda {
			return g.core.Device.RunAgreed(c, !all.onHost && all.longest > 0, onHost)
		}
		return onHost(dst, src)
	})
}

// A countSummary sums up one rank's counts. Each part adds a hash of its sender, receiver
// and count to the sender's balance, and takes it from the receiver's. So the
// balances cancel if all pairs agree, and each rank learns that from one value a
// peer.
type countSummary struct {
	balance    uint64
	longest    int // bytes
	recordSize uint32
	typ        elem.Type
	cuda       bool // a buffer needs CUDA
	onHost     bool // a buffer has host memory
}

// agreeOnCounts fills in the balance of this rank's countSummary, and returns that of the group.
func (g *Group) agreeOnCounts(mine countSummary, dstCounts, srcCounts []int) (all countSummary, err error) {
	hash := func(from, to, count int) uint64 {
		return control.Mix(control.Mix(uint64(from)<<32|uint64(to)) + uint64(count))
	}
	for peer := range g.Size() {
		mine.balance += hash(g.Rank(), peer, srcCounts[peer]) - hash(peer, g.Rank(), dstCounts[peer])
	}
	if g.summaries == nil {
		g.summaries = make([]countSummary, g.Size())
	}
	g.summaries[g.Rank()] = mine
	if err := g.core.Engine.AllGather(record.Bytes(g.summaries), record.Of(&g.summaries[g.Rank()])); err != nil {
		return all, err
	}
	for _, t := range g.summaries {
		all.balance, all.longest = all.balance+t.balance, max(all.longest, t.longest)
		all.cuda, all.onHost = all.cuda || t.cuda, all.onHost || t.onHost
		if all.typ == elem.None {
			all.typ, all.recordSize = t.typ, t.recordSize
		}
		if t.typ != elem.None && (t.typ != all.typ || t.recordSize != all.recordSize) {
			return all, g.explainTypes(all)
		}
	}
	if all.balance != 0 {
		return all, g.explainCounts(all, dstCounts, slices.Clone(srcCounts))
	}
	return all, nil
}

// explainTypes fails with the summaries' types. Idle ranks count as having the first.
func (g *Group) explainTypes(first countSummary) error {
	headers := slices.Repeat([]control.Header{g.core.Monitor.Header}, g.Size())
	for rank, t := range g.summaries {
		if t.typ == elem.None {
			t = first
		}
		headers[rank].Type, headers[rank].Digest = t.typ, t.recordSize
	}
	return g.core.Monitor.Mismatch(headers)
}

// explainCounts finds a pair that disagrees, and fails with it on every member.
func (g *Group) explainCounts(all countSummary, dstCounts, srcCounts []int) error {
	type dispute struct{ sender, sent, expected int }
	sent, size := make([]int, g.Size()), len(record.Bytes(srcCounts[:1]))
	if err := g.core.Engine.AllToAll(engine.Equal(record.Bytes(sent), size), engine.Equal(record.Bytes(srcCounts), size), size); err != nil {
		return err
	}
	var mine dispute
	for sender, n := range slices.Backward(sent) {
		if n != dstCounts[sender] {
			mine = dispute{sender, n, dstCounts[sender]}
		}
	}
	disputes, err := control.AllGatherValues(g.core.Engine, mine)
	if err != nil {
		return err
	}
	receiver := slices.IndexFunc(disputes, func(d dispute) bool { return d.sent != d.expected })
	d := disputes[receiver]
	shape := func(count int) control.Message {
		return control.Message{Type: all.typ, RecordSize: all.recordSize, Count: int64(count)}
	}
	return g.core.Monitor.MessageMismatch(d.sender, receiver, shape(d.sent), shape(d.expected))
}
