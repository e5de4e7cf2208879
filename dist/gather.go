package dist

import (
	"context"
	"fmt"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/gpu"
)

// AllGather puts every member's src in every member's dst, in rank order. dst is
// Size times as long as src. src may be this rank's own part of dst.
func (g *Group) AllGather(ctx context.Context, dst, src Buffer) error {
	h := control.Header{Call: control.AllGather, Type: commonType(dst, src), Count: int64(src.Len())}
	invalid := firstError(checkTypes(dst, src), g.checkWithShard("dst", dst, "src", src))
	return g.inner().Collective(ctx, &gpu.Call{Header: h, Dst: dst, Src: src}, invalid, func(dst, src Buffer) error {
		return g.gatherEqual(dst, src, engine.Everyone)
	})
}

// Gather puts every member's src in root's dst, in rank order. dst is Size times
// as long as src; the other members' dst is ignored.
func (g *Group) Gather(ctx context.Context, dst, src Buffer, root int) error {
	h := control.Header{Call: control.Gather, Type: elem.TypeIn(src), Count: int64(src.Len()), Root: int32(root)}
	invalid := firstError(g.checkRank("root", root), elem.Fault(src))
	if g.Rank() == root {
		invalid = firstError(invalid, checkTypes(dst, src), g.checkShards("dst", dst, "src", src), checkApart(dst, src))
	} else {
		dst = Buffer{}
	}
	return g.inner().Collective(ctx, &gpu.Call{Header: h, Dst: dst, Src: src}, invalid, func(dst, src Buffer) error {
		return g.gatherEqual(dst, src, root)
	})
}

func (g *Group) gatherEqual(dst, src Buffer, root int) error {
	shard := elem.Bytes(src)
	return g.core.Engine.Gather(engine.Equal(elem.Bytes(dst), len(shard)), shard, len(shard), root)
}

// Scatter puts the i-th of Size equal parts of root's src in rank i's dst. The
// other members' src is ignored.
func (g *Group) Scatter(ctx context.Context, dst, src Buffer, root int) error {
	h := control.Header{Call: control.Scatter, Type: elem.TypeIn(dst), Count: int64(dst.Len()), Root: int32(root)}
	invalid := firstError(g.checkRank("root", root), elem.Fault(dst))
	if g.Rank() == root {
		invalid = firstError(invalid, checkTypes(dst, src), g.checkShards("src", src, "dst", dst), checkApart(dst, src))
	} else {
		src = Buffer{}
	}
	return g.inner().Collective(ctx, &gpu.Call{Header: h, Dst: dst, Src: src}, invalid, func(dst, src Buffer) error {
		return g.core.Engine.Scatter(elem.Bytes(dst), elem.Bytes(src), root)
	})
}

// AllGatherV is AllGather where rank i gives counts[i] elements. All members pass
// the same counts, and dst is as long as their sum.
func (g *Group) AllGatherV(ctx context.Context, dst Buffer, counts []int, src Buffer) error {
	h := control.Header{Call: control.AllGatherV, Type: commonType(dst, src), Count: int64(dst.Len()), Digest: control.Digest(counts)}
	invalid := firstError(checkTypes(dst, src), g.checkCounts("counts", counts, "dst", dst))
	if rank := g.Rank(); invalid == nil && rank >= 0 {
		invalid = checkOwnShard(dst, src, sum(counts[:rank]))
		if src.Len() != counts[rank] {
			invalid = fmt.Errorf("src has %d elements, but its length must be counts[%d], %d", src.Len(), rank, counts[rank])
		}
	}
	return g.inner().Collective(ctx, &gpu.Call{Header: h, Dst: dst, Src: src, DstCounts: counts}, invalid, func(dst, src Buffer) error {
		return g.gatherUneven(dst, counts, src, engine.Everyone)
	})
}

func (g *Group) gatherUneven(dst Buffer, counts []int, src Buffer, root int) error {
	blocks, longest := divide(dst, counts, &g.dstBounds)
	return g.core.Engine.Gather(blocks, elem.Bytes(src), longest, root)
}

// divide cuts buf into blocks of counts elements, and also returns the longest
// block's size in bytes. It keeps its working memory in *bounds.
func divide(buf Buffer, counts []int, bounds *[]int) (blocks engine.Blocks, longest int) {
	size, end := elem.ElementSize(buf), 0
	*bounds = append((*bounds)[:0], 0)
	for _, n := range counts {
		end, longest = end+n*size, max(longest, n*size)
		*bounds = append(*bounds, end)
	}
	return engine.Uneven(elem.Bytes(buf), *bounds), longest
}

func sum(counts []int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}
