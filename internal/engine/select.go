package engine

import "github.com/lockstep/lockstep/internal/elem"

// Every collective picks its algorithm here. The first case that applies wins. A choice
// rests only on what all ranks know alike: the call's header, the size of the group, and
// the transport's kind, Limits and optional interfaces.
//
// A zero-copy algorithm may decline, which it does on all ranks together.
// The call then takes the next algorithm that applies.

// reduce picks for AllReduce, where root is Everyone, and for Reduce. declined rules out zero-copy.
func (e *Engine) reduce(buf []byte, r elem.Reduction, root int, declined bool) (err error) {
	bytes, allReduce, handled := len(buf), root == Everyone, false
	switch {
	case e.size == 1:
		return nil
	case allReduce && e.small != nil && bytes <= e.limits.SmallReduce:
		return e.small.SmallReduce(buf, buf, 0, r)
	case !declined && e.zeroCopy != nil && reaches(bytes, e.limits.SharedFrom):
		handled, err = e.zeroCopy.ZeroCopyReduce(buf, r, root)
	case e.hierarchy != nil && foldsByNode(r):
		return e.hierarchy.Reduce(e.onePiece(buf), r, root)
	case e.hierarchy != nil:
		return e.onFlat(func(flat *Engine) error { return flat.ReducePartials(buf, r, root) })
	case e.network != nil && e.size*bytes <= gatheredLimit(e.size):
		return e.gatherThenReduce(buf, r, root)
	case e.network != nil:
		return e.reduceScatterGatherOnNetwork(buf, r, root)
	case allReduce && e.usesPair(bytes):
		return e.pipelines.PairAllReduce(e.onePiece(buf), r)
	case allReduce && e.usesChain(bytes, e.limits.ChainFrom, r.Type):
		return e.pipelines.ChainReduce(nil, e.onePiece(buf), r)
	case e.size == 2 || bytes <= e.limits.OneRound || !allReduce && bytes <= e.limits.OneRoundToRoot:
		return e.reduceInOneRound(buf, r, root)
	default:
		return e.reduceScatterGather(buf, r, root)
	}
	if handled {
		return err
	}
	return e.reduce(buf, r, root, true)
}

// allReducePieces picks for AllReduceMany and Buckets.
func (e *Engine) allReducePieces(buf *Pieces, r elem.Reduction) error {
	switch {
	case e.size == 1:
		return nil
	case e.usesPair(buf.Len()):
		return e.pipelines.PairAllReduce(buf, r)
	case e.usesChain(buf.Len(), e.limits.ChainFrom, r.Type):
		return e.pipelines.ChainReduce(nil, buf, r)
	case e.hierarchy != nil && foldsByNode(r):
		return e.hierarchy.Reduce(buf, r, Everyone)
	case e.rounds == nil:
		return e.allReducePacked(buf, r, NetworkChunk(e.size))
	default:
		return e.allReducePacked(buf, r, min(e.size*e.limits.PerReceiver, maxPacked))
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
	case e.hierarchy != nil && foldsByNode(r):
		return e.hierarchy.ReduceScatter(dst, src, r)
	case e.hierarchy != nil:
		return e.onFlat(func(flat *Engine) error { return flat.reduceScatter(dst, src, r, false) })
	case e.network != nil:
		return e.ReduceScatterV(dst, Equal(src, len(dst)), len(dst), r)
	case e.usesChain(len(src), e.limits.ScatterChainFrom, r.Type):
		return e.pipelines.ChainReduce(dst, e.onePiece(src), r)
	default:
		return e.reduceScatterInRounds(dst, src, r)
	}
	if handled {
		return err
	}
	return e.reduceScatter(dst, src, r, true)
}

// ReduceScatterV is ReduceScatter on a Network, with blocks of up to longest bytes.
func (e *Engine) ReduceScatterV(dst []byte, src Blocks, longest int, r elem.Reduction) error {
	if suitsHypercube(e.size, longest) {
		return e.reduceScatterInHypercube(dst, src, longest, r)
	}
	return e.network.DirectReduceScatter(dst, src, longest, r)
}

// Scan replaces buf by this rank's result of s.
func (e *Engine) Scan(buf []byte, s Scan) error {
	switch {
	case e.size == 1:
		return nil
	case e.size == 2 && s.Exclusive:
		return e.Broadcast(buf, 0)
	case e.size == 2 && e.access(len(buf), len(buf), true).allowed():
		return e.scanPair(buf, s)
	case e.rounds != nil && (e.size == 2 || len(buf) <= 2*e.limits.OneRound):
		return e.scanDirectInRounds(buf, s)
	case e.rounds != nil && s.stepwise() && len(buf) >= e.size*ScanChainChunk:
		return e.scanChainInRounds(buf, s)
	case e.rounds != nil:
		return e.scanSharesInRounds(buf, s)
	case e.size*len(buf) <= gatheredLimit(e.size):
		return e.scanDirect(buf, s)
	default:
		return e.scanShares(buf, s)
	}
}

// Barrier returns once all members have called it.
func (e *Engine) Barrier() error {
	switch {
	case e.size == 1:
		return nil
	case e.small != nil:
		return e.small.Barrier()
	case e.network != nil:
		return e.network.Barrier()
	case e.hierarchy != nil:
		return e.hierarchy.Barrier()
	default:
		return e.emptyRound()
	}
}

// Broadcast copies root's buf to all.
func (e *Engine) Broadcast(buf []byte, root int) error {
	switch {
	case e.isSmall(len(buf)):
		return e.small.SmallBroadcast(buf, root)
	case e.hierarchy != nil:
		return e.hierarchy.Broadcast(buf, root)
	case e.network != nil:
		return e.broadcastOnNetwork(buf, root)
	}
	blocks := whole(buf)
	return e.move(Route{From: root, To: Everyone}, &blocks, &blocks, len(buf), e.broadcastChunk(len(buf)))
}

// broadcastOnNetwork takes the cheapest of three algorithms. Each cost is that of the longest
// path, in bytes, beyond the steps that open every call.
func (e *Engine) broadcastOnNetwork(buf []byte, root int) error {
	size, links := len(buf), e.size-1
	segment := chainSegment(size, links)
	tree := steps(e.size) * size
	chain := (size/segment + links) * (segment + MessageCost)
	shares := 2*size + (links+steps(e.size))*MessageCost
	switch {
	case size <= HypercubeLimit(e.size) && tree <= min(chain, shares):
		return e.broadcastInHypercube(buf, root)
	case chain <= shares || links == 1:
		return e.network.ChainBroadcast(buf, root, segment)
	default:
		return e.broadcastInShares(buf, root)
	}
}

// Gather puts each rank's src in its block of dst, on root or on Everyone. No
// rank's src is longer than longest.
func (e *Engine) Gather(dst Blocks, src []byte, longest, root int) error {
	switch {
	case root == Everyone && dst.equal() && e.isSmall(longest):
		return e.small.SmallMove(dst.data, src, 0)
	case e.hierarchy != nil:
		return e.hierarchy.Gather(dst, src, longest, root)
	case e.network != nil && dst.Offset(e.size) <= HypercubeLimit(e.size):
		return e.network.HypercubeGather(dst, src, root)
	case e.network != nil && root == Everyone && dst.Len() <= NetworkChunk(e.size) && longest < doublingLimit:
		return e.network.DoublingAllGather(dst, src)
	}
	own := whole(src)
	return e.move(Route{From: Everyone, To: root}, &dst, &own, longest, e.limits.SameForAll)
}

// Scatter gives each rank its block of root's src.
func (e *Engine) Scatter(dst, src []byte, root int) error {
	if e.hierarchy != nil {
		return e.hierarchy.Scatter(dst, src, root)
	}
	return e.ScatterV(dst, Equal(src, len(dst)), len(dst), root)
}

// ScatterV is Scatter with blocks of up to longest bytes.
func (e *Engine) ScatterV(dst []byte, src Blocks, longest, root int) error {
	if e.hierarchy != nil {
		return e.onFlat(func(flat *Engine) error { return flat.ScatterV(dst, src, longest, root) })
	}
	own := whole(dst)
	if e.network != nil && e.size*longest <= HypercubeLimit(e.size) {
		return e.moveInHypercube(own, src, longest, root)
	}
	return e.move(Route{From: root, To: Everyone, PerReceiver: true}, &own, &src, longest, e.limits.PerReceiver)
}

// AllToAll puts block j of rank i's src in block i of rank j's dst. No block on
// any rank is longer than longest.
func (e *Engine) AllToAll(dst, src Blocks, longest int) error {
	switch {
	case dst.equal() && src.equal() && e.isSmall(src.Len()):
		return e.small.SmallMove(dst.data, src.data, longest)
	case e.hierarchy != nil && e.combines(longest):
		return e.hierarchy.CombinedAllToAll(dst, src, longest)
	case e.hierarchy != nil:
		return e.hierarchy.DirectAllToAll(dst, src, longest)
	case e.network != nil && suitsHypercube(e.size, longest):
		return e.moveInHypercube(dst, src, longest, Everyone)
	}
	return e.move(Route{From: Everyone, To: Everyone, PerReceiver: true}, &dst, &src, longest, e.limits.PerReceiver)
}

// move serves Broadcast, Gather, Scatter and AllToAll, where they are not small. It takes what
// goes to rank j from src.Of(j), and puts what comes from rank i in dst.Of(i).
func (e *Engine) move(shape Route, dst, src *Blocks, longest, chunk int) error {
	shape.Block = longest
	allReadOneBlock := !shape.PerReceiver && shape.To == Everyone
	access := e.access(shape.OutboxSize(e.size), longest, !allReadOneBlock || e.size <= e.limits.SingleCopyReaders)
	if shape.PerReceiver && shape.From != Everyone && e.size*longest < e.limits.ScatterSharedFrom {
		access.Shared = false
	}
	offsetsKnown := !shape.PerReceiver || dst.equal() && src.equal() // within the peers' sources
	switch {
	case e.size == 1:
		copy(dst.Of(0), src.Of(0))
		return nil
	case e.network != nil:
		return e.network.Direct(shape, *dst, *src)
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

// foldsByNode is false for a float16 average, whose sum over a node may overflow where the
// average does not.
func foldsByNode(r elem.Reduction) bool { return r.Op != elem.Avg || r.Type != elem.Half }

func (e *Engine) onFlat(call func(flat *Engine) error) error {
	flat, err := e.hierarchy.Flat()
	if err != nil {
		return err
	}
	return call(flat)
}

// reaches compares a size with a threshold, where zero means never.
func reaches(size, threshold int) bool { return threshold > 0 && size >= threshold }
