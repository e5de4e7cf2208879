package engine

import "github.com/lockstep/lockstep/internal/elem"

// Every collective picks its algorithm here. The first case that applies wins. A choice
// rests only on what all ranks know alike: the call's header, the size of the group, and
// the transport's Limits and optional interfaces.
//
// A zero-copy or two-level algorithm may decline, which it does on all ranks together.
// The call then takes the next algorithm that applies.

// reduce is an all-reduce if root is Everyone. declined rules out the algorithms that may decline.
func (e *Engine) reduce(buf []byte, r elem.Reduction, root int, declined bool) (err error) {
	size, allReduce, handled := len(buf), root == Everyone, false
	switch {
	case e.size == 1:
		return nil
	case allReduce && e.small != nil && size <= e.limits.SmallReduce:
		return e.small.SmallReduce(buf, buf, 0, r)
	case !declined && e.zeroCopy != nil && reaches(size, e.limits.SharedFrom):
		handled, err = e.zeroCopy.ZeroCopyReduce(buf, r, root)
	case !declined && e.twoLevel != nil:
		handled, err = e.twoLevel.Reduce(buf, r, root)
	case allReduce && e.usesPair(size):
		return e.pipelines.PairAllReduce(e.onePiece(buf), r)
	case allReduce && e.usesChain(size, e.limits.ChainFrom, r.Type):
		return e.pipelines.ChainReduce(nil, e.onePiece(buf), r)
	case size <= e.limits.Direct || e.size == 2:
		return e.reduceDirect(buf, r, root)
	default:
		return e.reduceScatterGather(buf, r, root)
	}
	if handled {
		return err
	}
	return e.reduce(buf, r, root, true)
}

// allReducePieces is an all-reduce of a buffer in pieces.
func (e *Engine) allReducePieces(buf *Pieces, r elem.Reduction) error {
	switch {
	case e.size == 1:
		return nil
	case e.usesPair(buf.Len()):
		return e.pipelines.PairAllReduce(buf, r)
	case e.usesChain(buf.Len(), e.limits.ChainFrom, r.Type):
		return e.pipelines.ChainReduce(nil, buf, r)
	default:
		return e.allReducePacked(buf, r)
	}
}

func (e *Engine) reduceScatter(dst, src []byte, r elem.Reduction, declined bool) (err error) {
	access, handled := e.access(len(src), len(dst), e.size == 2), false
	switch {
	case e.size == 1:
		copy(dst, src)
		return nil
	case e.isSmall(len(src)):
		return e.small.SmallReduce(dst, src, len(dst), r)
	case !declined && access.allowed():
		handled, err = e.zeroCopy.ZeroCopyReduceScatter(dst, src, r, access)
	case !declined && e.twoLevel != nil:
		handled, err = e.twoLevel.ReduceScatter(dst, src, r)
	case e.usesChain(len(src), e.limits.ScatterChainFrom, r.Type):
		return e.pipelines.ChainReduce(dst, e.onePiece(src), r)
	default:
		return e.reduceScatterDirect(dst, src, r)
	}
	if handled {
		return err
	}
	return e.reduceScatter(dst, src, r, true)
}

// Barrier returns once all members have called it.
func (e *Engine) Barrier() error {
	switch {
	case e.size == 1:
		return nil
	case e.small != nil:
		return e.small.Barrier()
	default:
		return e.emptyRound()
	}
}

// Broadcast copies root's buf to all.
func (e *Engine) Broadcast(buf []byte, root int) error {
	if e.isSmall(len(buf)) {
		return e.small.SmallBroadcast(buf, root)
	}
	blocks := whole(buf)
	return e.move(Route{From: root, To: Everyone}, &blocks, &blocks, len(buf), e.broadcastChunk(len(buf)))
}

// Gather puts each rank's src in its block of dst, on root or on Everyone. No
// rank's src is longer than longest.
func (e *Engine) Gather(dst Blocks, src []byte, longest, root int) error {
	if root == Everyone && dst.equal() && e.isSmall(longest) {
		return e.small.SmallMove(dst.data, src, 0)
	}
	own := whole(src)
	return e.move(Route{From: Everyone, To: root}, &dst, &own, longest, e.limits.Common)
}

// Scatter gives each rank its block of root's src.
func (e *Engine) Scatter(dst, src []byte, root int) error {
	own, all := whole(dst), Equal(src, len(dst))
	return e.move(Route{From: root, To: Everyone, Personal: true}, &own, &all, len(dst), e.limits.Personal)
}

// AllToAll puts block j of rank i's src in block i of rank j's dst. No block on
// any rank is longer than longest.
func (e *Engine) AllToAll(dst, src Blocks, longest int) error {
	if dst.equal() && src.equal() && e.isSmall(src.Len()) {
		return e.small.SmallMove(dst.data, src.data, longest)
	}
	return e.move(Route{From: Everyone, To: Everyone, Personal: true}, &dst, &src, longest, e.limits.Personal)
}

// move serves the four collectives above, where they are not small. It takes what goes to
// rank j from src.Of(j), and puts what comes from rank i in dst.Of(i).
func (e *Engine) move(shape Route, dst, src *Blocks, longest, chunk int) error {
	shape.Block = longest
	allReadOneBlock := !shape.Personal && shape.To == Everyone
	access := e.access(shape.OutboxSize(e.size), longest, !allReadOneBlock || e.size <= e.limits.SingleCopyReaders)
	offsetsKnown := !shape.Personal || dst.equal() && src.equal() // within the peers' sources
	switch {
	case e.size == 1:
		copy(dst.Of(0), src.Of(0))
		return nil
	case access.allowed() && offsetsKnown:
		if handled, err := e.zeroCopy.ZeroCopyMove(shape, *dst, src.data, access); handled {
			return err
		}
	}
	return e.moveStaged(&shape, dst, src, chunk)
}

func (e *Engine) isSmall(source int) bool { return e.small != nil && source <= e.limits.Small }

// access returns how peers may read a source in place, if each reads up to block bytes of it.
func (e *Engine) access(source, block int, singleCopy bool) Access {
	if e.zeroCopy == nil {
		return Access{}
	}
	return Access{
		Shared:     reaches(source, e.limits.SharedFrom),
		SingleCopy: singleCopy && reaches(block, e.limits.SingleCopyFrom),
	}
}

func (e *Engine) usesPair(size int) bool {
	return e.pipelines != nil && e.size == 2 && reaches(size, e.limits.PairFrom)
}

// usesChain leaves out 16-bit floats, which a chain would round once for each rank.
func (e *Engine) usesChain(size, from int, t elem.Type) bool {
	return e.pipelines != nil && e.size > 2 && reaches(size, from) && !t.Widens()
}

// reaches compares a size with a threshold, where zero means never.
func reaches(size, threshold int) bool { return threshold > 0 && size >= threshold }
