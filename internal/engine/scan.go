package engine

import (
	"slices"

	"github.com/lockstep/lockstep/internal/elem"
)

// A scan gives rank i the fold of the operands of ranks 0 to i, and an exclusive one stops
// before i. Every algorithm here folds in rank order.
//
// In a direct scan each rank receives all operands and folds those that it needs. In a scan
// by shares, a chunk is cut into a share for each rank. That rank receives everyone's operands
// for its share, computes everyone's results, and sends them back. In a chain each rank
// folds its operands into the partial result of the rank before it, which is one chunk ahead.

// A Scan says what to compute.
type Scan struct {
	Type      elem.Type
	Op        elem.Op
	Exclusive bool // rank 0's buffer is then left as it is
}

// operands returns how many go into a rank's result.
func (s Scan) operands(rank int) int {
	if s.Exclusive {
		return rank
	}
	return rank + 1
}

// stepwise reports whether a rank's result can be built on that of the rank before. An average,
// or a 16-bit float that has been rounded, is no partial result.
func (s Scan) stepwise() bool { return s.Op != elem.Avg && !s.Type.Widens() }

// fold writes a rank's result to dst. rows has all ranks' operands.
func (s Scan) fold(dst []byte, rows elem.Rows, rank int) {
	rows.Count = s.operands(rank)
	if rows.OwnIndex >= rows.Count {
		rows.Own = nil
	}
	switch {
	case rows.Count == 1:
		copy(dst, rows.Row(0, len(dst)))
	case rows.Count > 1 && len(dst) > 0:
		elem.Reduction{Type: s.Type, Op: s.Op, Ranks: rows.Count}.Fold(dst, nil, &rows)
	}
}

// foldAll writes the first size bytes of each rank's result to its block of results.
func (s Scan) foldAll(results Blocks, size int, rows *elem.Rows) {
	for rank := 0; rank < rows.Count && size > 0; rank++ {
		dst, last := results.Of(rank)[:size], s.operands(rank)-1
		if !s.stepwise() || last < 2 {
			s.fold(dst, *rows, rank)
			continue
		}
		pair := elem.Rows{Data: results.Of(rank - 1), Count: 2, Own: rows.Row(last, size), OwnIndex: 1}
		elem.Reduction{Type: s.Type, Op: s.Op, Ranks: 2}.Fold(dst, nil, &pair)
	}
}

func (e *Engine) scanDirectInRounds(buf []byte, s Scan) error {
	limit := e.limits.SameForAll
	if e.size == 2 { // one rank copies a chunk while the other folds the one before
		limit = e.broadcastChunk(len(buf))
	}
	for offset := 0; offset == 0 || offset < len(buf); offset += limit {
		chunk := Clip(buf, offset, limit)
		e.route = Route{From: Everyone, To: Everyone, Block: len(chunk)}
		if e.size == 2 {
			e.route.From = 0
		}
		out := e.rounds.Outbox(&e.route)
		if e.rank < e.size-1 {
			copy(out, chunk)
		}
		in, err := e.operands(chunk)
		if err != nil {
			return err
		}
		if e.rank > 0 {
			s.fold(chunk, *in, e.rank)
		}
	}
	return nil
}

// pairChunk is how much of rank 0's buffer stays in rank 1's cache between its read and its fold.
const pairChunk = 256 << 10

// scanPair has rank 1 read rank 0's operands where they lie, unless staging is quicker.
func (e *Engine) scanPair(buf []byte, s Scan) error {
	for chunk := range slices.Chunk(buf, pairChunk) {
		first := chunk
		if e.rank == 1 {
			first = e.packed.Reserve(len(chunk))
		}
		route := Route{From: 0, To: Everyone, Block: len(chunk)}
		handled, err := e.zeroCopy.ZeroCopyMove(route, whole(first), chunk, e.access(len(chunk), len(chunk), true))
		switch {
		case !handled:
			err = e.scanDirectInRounds(chunk, s)
		case err == nil && e.rank == 1:
			s.fold(chunk, elem.Rows{Data: first, Own: chunk, OwnIndex: 1}, e.rank)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ScanChainChunk is the least chunk that is worth a round of the chain.
const ScanChainChunk = 64 << 10

// scanChainInRounds needs more than two ranks, whose outbox leaves the last round's blocks readable.
func (e *Engine) scanChainInRounds(buf []byte, s Scan) error {
	size := min(Share(len(buf), e.size), e.limits.SameForAll)
	rounds := (len(buf)+size-1)/size + e.size - 1
	fold := elem.Reduction{Type: s.Type, Op: s.Op, Ranks: 2}
	var partial []byte // the outbox of the rank before, from the last round
	for round := range rounds {
		out := e.outbox(Everyone, false, size)
		var own []byte
		if round >= e.rank {
			own = Clip(buf, (round-e.rank)*size, size)
		}
		operands := &elem.Rows{Data: partial, Count: 2, Own: own, OwnIndex: 1}
		switch {
		case len(own) == 0:
		case e.rank == 0:
			copy(out, own)
		case s.Exclusive:
			fold.Fold(out[:len(own)], nil, operands)
			copy(own, partial)
		default:
			fold.Fold(own, out, operands)
		}
		in, err := e.rounds.Deliver(&e.route)
		if err != nil {
			return err
		}
		if e.rank > 0 {
			partial = in.Row(e.rank-1, size)
		}
	}
	return nil
}

func (e *Engine) scanSharesInRounds(buf []byte, s Scan) error {
	for chunk := range slices.Chunk(buf, e.size*e.limits.PerReceiver) {
		share := Share(len(chunk), e.size)
		mine := Clip(chunk, e.rank*share, share)
		copy(e.outbox(Everyone, true, share), chunk)
		in, err := e.operands(mine)
		if err != nil {
			return err
		}
		results := Equal(e.outbox(Everyone, true, share), share)
		s.foldAll(results, len(mine), in)
		if in, err = e.operands(results.Of(e.rank)); err != nil {
			return err
		}
		for i := 0; e.rank > 0 && i < e.size; i++ {
			part := Clip(chunk, i*share, share)
			copy(part, in.Row(i, len(part)))
		}
	}
	return nil
}

func (e *Engine) scanDirect(buf []byte, s Scan) error {
	all := e.packed.Reserve(e.size * len(buf))
	err := e.AllGather(all, buf)
	if err == nil && e.rank > 0 {
		s.fold(buf, elem.Rows{Data: all, Stride: len(buf)}, e.rank)
	}
	return err
}

func (e *Engine) scanShares(buf []byte, s Scan) error {
	for chunk := range slices.Chunk(buf, NetworkChunk(e.size)) {
		shares, longest := e.cutIntoShares(chunk)
		mine := shares.Size(e.rank)
		room := e.packed.Reserve(2*e.size*longest + len(chunk))
		operands, results := room[:e.size*mine], Equal(room[e.size*longest:][:e.size*mine], mine)
		if err := e.AllToAll(Equal(operands, mine), shares, longest); err != nil {
			return err
		}
		s.foldAll(results, mine, &elem.Rows{Data: operands, Stride: mine, Count: e.size})
		if e.rank == 0 { // whose buffer stays as it is
			shares = shares.In(room[2*e.size*longest:])
		}
		if err := e.AllToAll(shares, results, longest); err != nil {
			return err
		}
	}
	return nil
}
