package dist

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/record"
)

// GatherV is Gather where rank i gives counts[i] elements. Root's dst is as long as
// their sum. The other members' dst and counts are ignored.
func (g *Group) GatherV(ctx context.Context, dst Buffer, counts []int, src Buffer, root int) error {
	invalid := firstError(g.checkRank("root", root), elem.Fault(src))
	if g.Rank() == root {
		invalid = firstError(invalid, checkTypes(dst, src), g.checkParts(counts, "dst", dst, "src", src), checkApart(dst, src))
	} else {
		dst = Buffer{}
	}
	h := control.Header{Call: control.GatherV, Count: control.AnyCount, Root: int32(root)}
	return g.inner().Staged(ctx, &h, invalid, dst, src, func(dst, src Buffer) error {
		longest, err := g.agreeOnParts(dst, counts, src, root)
		if err != nil {
			return err
		}
		return g.core.Engine.Gather(engine.Uneven(elem.Bytes(dst), g.dstBounds), elem.Bytes(src), longest, root)
	})
}

// ScatterV is Scatter where rank i gets counts[i] elements. Root's src is as long as
// their sum. The other members' src and counts are ignored.
func (g *Group) ScatterV(ctx context.Context, dst, src Buffer, counts []int, root int) error {
	invalid := firstError(g.checkRank("root", root), elem.Fault(dst))
	if g.Rank() == root {
		invalid = firstError(invalid, checkTypes(dst, src), g.checkParts(counts, "src", src, "dst", dst), checkApart(dst, src))
	} else {
		src = Buffer{}
	}
	h := control.Header{Call: control.ScatterV, Count: control.AnyCount, Root: int32(root)}
	return g.inner().Staged(ctx, &h, invalid, dst, src, func(dst, src Buffer) error {
		longest, err := g.agreeOnParts(src, counts, dst, root)
		if err != nil {
			return err
		}
		return g.core.Engine.ScatterV(elem.Bytes(dst), engine.Uneven(elem.Bytes(src), g.dstBounds), longest, root)
	})
}

// checkParts checks that counts divides full among the members, and fits this rank's part.
func (g *Group) checkParts(counts []int, fullName string, full Buffer, partName string, part Buffer) error {
	if err := g.checkCounts("counts", counts, fullName, full); err != nil {
		return err
	}
	if rank := g.Rank(); rank >= 0 && part.Len() != counts[rank] {
		return fmt.Errorf("%s has %d elements, but its length must be counts[%d], %d", partName, part.Len(), rank, counts[rank])
	}
	return nil
}

// A partSummary is one rank's part of a GatherV or a ScatterV.
type partSummary struct {
	shape  control.Message
	counts uint64 // root's hash of them
}

func addCount(hash uint64, count int64) uint64 { return control.Mix(hash + uint64(count) + 1) }

// agreeOnParts checks that each member's part is what root expects, and leaves their bounds
// in dstBounds. It returns the size of the longest.
func (g *Group) agreeOnParts(full Buffer, counts []int, part Buffer, root int) (longest int, err error) {
	if g.partSummaries == nil {
		g.partSummaries = make([]partSummary, g.Size())
	}
	mine := &g.partSummaries[g.Rank()]
	*mine = partSummary{shape: control.ShapeOf(part)}
	if g.Rank() == root {
		mine.shape.Type, mine.shape.RecordSize = commonType(full, part), cmp.Or(elem.RecordSize(full), elem.RecordSize(part))
		for _, n := range counts {
			mine.counts = addCount(mine.counts, int64(n))
		}
	}
	if err := g.core.Engine.AllGather(record.Bytes(g.partSummaries), record.Of(mine)); err != nil {
		return 0, err
	}
	atRoot, hash, end, sameTypes := g.partSummaries[root], uint64(0), 0, true
	g.dstBounds = append(g.dstBounds[:0], 0)
	for _, p := range g.partSummaries {
		hash, sameTypes = addCount(hash, p.shape.Count), sameTypes && p.shape.SameType(atRoot.shape)
		end, longest = end+p.shape.Size(), max(longest, p.shape.Size())
		g.dstBounds = append(g.dstBounds, end)
	}
	if hash != atRoot.counts || !sameTypes {
		return 0, g.explainParts(counts, root)
	}
	return longest, nil
}

// explainParts finds a member whose part root does not expect, and fails with it on every member.
func (g *Group) explainParts(counts []int, root int) error {
	if g.Rank() != root {
		counts = make([]int, g.Size())
	}
	counts = slices.Clone(counts)
	if err := g.core.Engine.Broadcast(record.Bytes(counts), root); err != nil {
		return err
	}
	member, atRoot := 0, g.partSummaries[root].shape
	for member = range counts {
		atRoot.Count = int64(counts[member])
		if !g.partSummaries[member].shape.Fits(atRoot) {
			break
		}
	}
	if g.core.Monitor.Header.Call == control.GatherV {
		return g.core.Monitor.MessageMismatch(member, root, g.partSummaries[member].shape, atRoot)
	}
	return g.core.Monitor.MessageMismatch(root, member, atRoot, g.partSummaries[member].shape)
}
