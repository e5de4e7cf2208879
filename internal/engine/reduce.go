package engine

import "github.com/lockstep/lockstep/internal/elem"

// In a direct reduction every rank sends all of its data, and each receiver folds all of
// it. That takes one round for each chunk.
//
// Reduce-scatter and gather takes two, but moves less if there are more than two ranks. A
// chunk is cut into a share for each rank. In the first round each rank receives everyone's
// operands for its share and folds them. In the second it sends the result to the receivers.

// Reduce folds all ranks' buf into that of root, or of Everyone.
func (e *Engine) Reduce(buf []byte, t elem.Type, op elem.Op, root int) error {
	return e.reduce(buf, elem.Reduction{Type: t, Op: op, Ranks: e.size}, root, false)
}

// ReducePartials is Reduce for operands that may each stand for several ranks.
func (e *Engine) ReducePartials(buf []byte, r elem.Reduction, root int) error {
	return e.reduce(buf, r, root, false)
}

func (e *Engine) reduceInOneRound(buf []byte, r elem.Reduction, root int) error {
	for offset := 0; offset == 0 || offset < len(buf); offset += e.limits.SameForAll {
		chunk := Clip(buf, offset, e.limits.SameForAll)
		out := e.outbox(root, false, len(chunk))
		if root != e.rank {
			copy(out, chunk)
		}
		in, err := e.operands(chunk)
		if err != nil {
			return err
		}
		if e.is(root) {
			r.Fold(chunk, nil, in)
		}
	}
	return nil
}

func (e *Engine) reduceScatterGather(buf []byte, r elem.Reduction, root int) error {
	chunk := e.size * e.limits.PerReceiver
	for offset := 0; offset < len(buf); offset += chunk {
		if err := e.reduceChunk(Clip(buf, offset, chunk), r, root); err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) reduceChunk(chunk []byte, r elem.Reduction, root int) error {
	share := Share(len(chunk), e.size)
	mine := Clip(chunk, e.rank*share, share)

	out := e.outbox(Everyone, true, share)
	before, after := min(e.rank*share, len(chunk)), min((e.rank+1)*share, len(chunk))
	copy(out, chunk[:before])
	copy(out[after:], chunk[after:])
	in, err := e.operands(mine)
	if err != nil {
		return err
	}

	out = e.outbox(root, false, share)
	switch root {
	case Everyone:
		r.Fold(mine, out, in)
	case e.rank:
		r.Fold(mine, nil, in)
	default:
		r.Fold(out[:len(mine)], nil, in)
	}
	results, err := e.rounds.Deliver(&e.route)
	for i := 0; err == nil && e.is(root) && i < e.size; i++ {
		if i != e.rank {
			part := Clip(chunk, i*share, share)
			copy(part, results.Row(i, len(part)))
		}
	}
	return err
}

// Share returns the size of each rank's part of size bytes, rounded up to BlockAlign.
func Share(size, ranks int) int {
	unit := ranks * BlockAlign
	return (size + unit - 1) / unit * BlockAlign
}

// ReduceScatter folds block i of all ranks' src into rank i's dst, which may be
// that rank's own block.
func (e *Engine) ReduceScatter(dst, src []byte, t elem.Type, op elem.Op) error {
	return e.reduceScatter(dst, src, elem.Reduction{Type: t, Op: op, Ranks: e.size}, false)
}

func (e *Engine) reduceScatterInRounds(dst, src []byte, r elem.Reduction) error {
	blocks, limit := Equal(src, len(dst)), e.limits.PerReceiver
	for offset := 0; offset == 0 || offset < len(dst); offset += limit {
		part := Clip(dst, offset, limit)
		e.pack(e.outbox(Everyone, true, len(part)), &blocks, offset)
		in, err := e.operands(Clip(blocks.Of(e.rank), offset, limit))
		if err != nil {
			return err
		}
		r.Fold(part, nil, in)
	}
	return nil
}

// operands delivers the round, and returns its blocks with own as this rank's.
func (e *Engine) operands(own []byte) (*elem.Rows, error) {
	in, err := e.rounds.Deliver(&e.route)
	if err != nil {
		return nil, err
	}
	rows := &e.rows
	rows.Data, rows.Stride, rows.Own = in.Data, in.Stride, own
	return rows, nil
}
