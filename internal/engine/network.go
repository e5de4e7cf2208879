package engine

import (
	"slices"

	"github.com/lockstep/lockstep/internal/elem"
)

// Between nodes, operands travel unreduced and each element is folded in one place, in rank
// order. So every algorithm here gives the same bits. All of them are made of the few that a
// Network offers.

// A Network is a Transport between ranks that share no memory.
type Network interface {
	Transport
	Barrier() error

	// The hypercube takes log n steps, for up to HypercubeLimit bytes.

	// HypercubeGather puts each rank's src in its block of dst, on root or on Everyone.
	HypercubeGather(dst Blocks, src []byte, root int) error
	// HypercubeAllToAll returns a row from each sender: the block of its src for this rank,
	// padded to block bytes. from is the only sender, or Everyone.
	HypercubeAllToAll(src Blocks, block, from int) (*elem.Rows, error)

	// The rest sends each byte that a rank needs to it once.

	// DoublingAllGather takes log n steps, for up to NetworkChunk bytes.
	DoublingAllGather(dst Blocks, src []byte) error
	// Direct takes src.Of(j) to rank j, and puts what comes from rank i in dst.Of(i).
	Direct(r Route, dst, src Blocks) error
	// DirectReduceScatter folds block i of all ranks' src into rank i's dst.
	DirectReduceScatter(dst []byte, src Blocks, longest int, r elem.Reduction) error
	// ChainBroadcast passes buf from rank to rank, in segments.
	ChainBroadcast(buf []byte, root, segment int) error
}

// A Hierarchy is a Transport over several nodes that have shared memory. Its methods are the
// Engine's, and go through one leader on each node unless they say otherwise.
type Hierarchy interface {
	Transport
	// Shape returns the number of nodes, and the most members on one.
	Shape() (nodes, widest int)
	Barrier() error
	Broadcast(buf []byte, root int) error
	Gather(dst Blocks, src []byte, longest, root int) error
	Scatter(dst, src []byte, root int) error
	// Reduce and ReduceScatter fold each node's operands, and then the nodes' results.
	Reduce(buf *Pieces, r elem.Reduction, root int) error
	ReduceScatter(dst, src []byte, r elem.Reduction) error
	CombinedAllToAll(dst, src Blocks, longest int) error
	// DirectAllToAll sends the blocks for other nodes from member to member.
	DirectAllToAll(dst, src Blocks, longest int) error
	// Flat returns an engine that takes all members to be on separate nodes.
	Flat() (*Engine, error)
}

// gatherThenReduce gives each receiver all operands, to fold for itself.
func (e *Engine) gatherThenReduce(buf []byte, r elem.Reduction, root int) error {
	all := e.work.Reserve(e.size * len(buf))
	err := e.network.HypercubeGather(Equal(all, len(buf)), buf, root)
	if err == nil && e.is(root) {
		e.rows.Data, e.rows.Stride, e.rows.Own = all, len(buf), nil
		r.Fold(buf, nil, &e.rows)
	}
	return err
}

// reduceScatterGatherOnNetwork is a reduce-scatter and a gather, chunk by chunk.
func (e *Engine) reduceScatterGatherOnNetwork(buf []byte, r elem.Reduction, root int) error {
	for chunk := range slices.Chunk(buf, NetworkChunk(e.size)) {
		shares, longest := e.cutIntoShares(chunk)
		result := shares.Of(e.rank)
		if !e.is(root) { // whose buffer stays as it is
			result = e.work.Reserve(len(result))
		}
		if err := e.ReduceScatterV(result, shares, longest, r); err != nil {
			return err
		}
		if err := e.Gather(shares, result, longest, root); err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) cutIntoShares(buf []byte) (shares Blocks, longest int) {
	longest = Share(len(buf), e.size)
	e.bounds = e.bounds[:0]
	for rank := range e.size + 1 {
		e.bounds = append(e.bounds, min(rank*longest, len(buf)))
	}
	return Uneven(buf, e.bounds), longest
}

// only makes buf, which has size bytes where it is used, the block of one rank.
func (e *Engine) only(owner int, buf []byte, size int) Blocks {
	e.bounds = slices.Grow(e.bounds[:0], e.size+1)[:e.size+1]
	clear(e.bounds)
	for rank := owner + 1; rank <= e.size; rank++ {
		e.bounds[rank] = size
	}
	return Uneven(buf, e.bounds)
}

// Forward copies size bytes from one rank's buf to another's. All ranks call it, and those
// two alone need a buf.
func (e *Engine) Forward(buf []byte, size, from, to int) error {
	var src []byte
	if e.rank == from {
		src = buf
	}
	return e.Gather(e.only(from, buf, size), src, size, to)
}

// broadcastInHypercube is a gather to all in which only the root has a block. The data then
// follows a binomial tree.
func (e *Engine) broadcastInHypercube(buf []byte, root int) error {
	if e.rank != root {
		return e.network.HypercubeGather(e.only(root, buf, len(buf)), nil, Everyone)
	}
	return e.network.HypercubeGather(e.only(root, e.work.Reserve(len(buf)), len(buf)), buf, Everyone) // buf is only read
}

// broadcastInShares is a scatter and an all-gather, chunk by chunk.
func (e *Engine) broadcastInShares(buf []byte, root int) error {
	for chunk := range slices.Chunk(buf, NetworkChunk(e.size)) {
		src, longest := e.cutIntoShares(chunk)
		dst := src
		if e.rank == root { // whose buffer is only read
			dst = src.In(e.work.Reserve(len(chunk)))
		}
		if err := e.ScatterV(dst.Of(e.rank), src, longest, root); err != nil {
			return err
		}
		if err := e.Gather(dst, dst.Of(e.rank), longest, Everyone); err != nil {
			return err
		}
	}
	return nil
}

// moveInHypercube is an all-to-all or, if from is a rank, a scatter.
func (e *Engine) moveInHypercube(dst, src Blocks, longest, from int) error {
	rows, err := e.network.HypercubeAllToAll(src, longest, from)
	if err == nil && from != Everyone {
		copy(dst.Of(from), rows.Row(0, dst.Size(from)))
	}
	for i := 0; err == nil && from == Everyone && i < e.size; i++ {
		copy(dst.Of(i), rows.Row(i, dst.Size(i)))
	}
	return err
}

func (e *Engine) reduceScatterInHypercube(dst []byte, src Blocks, longest int, r elem.Reduction) error {
	rows, err := e.network.HypercubeAllToAll(src, longest, Everyone)
	if err == nil {
		r.Fold(dst, nil, rows)
	}
	return err
}
