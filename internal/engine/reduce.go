package engine

import "github.com/lockstep/lockstep/internal/elem"

// A small reduction is direct: every rank publishes all of its data, and each
// receiver folds all of it. A larger one goes chunk by chunk. A chunk is cut into
// a share for each rank; in one round each rank receives everyone's operands for
// its share and folds them, and in a second it sends the result to the receivers.
// For two ranks that would move no less, so they stay direct, chunk by chunk.

// Reduce folds all ranks' buf into that of root, or of Everyone.
func (e *Engine) Reduce(buf []byte, t elem.Type, op elem.Op, root int) error {
	return e.ReduceAs(buf, elem.Reduction{Type: t, Op: op, Ranks: e.size}, root)
}

// ReduceAs is Reduce for operands that may each stand for several ranks.
func (e *Engine) ReduceAs(buf []byte, r elem.Reduction, root int) error {
	if e.size == 1 {
		return nil
	}
	if e.reducer != nil {
		if handled, err := e.reducer.Reduce(buf, r, root); handled {
			return err
		}
	}
	if len(buf) <= e.limits.Direct || e.size == 2 {
		return e.reduceDirect(buf, r, root)
	}
	for chunk := e.size * e.limits.Personal; len(buf) > 0; buf = window(buf, chunk, len(buf)) {
		if err := e.reduceChunk(window(buf, 0, chunk), r, root); err != nil {
			return err
		}
	}
	return nil
}

// ReduceFolded is ReduceAs where this rank's operand is the fold of rows. A receiver gets
// the result in dst, and in echo unless that is nil. Elsewhere both become undefined. They
// may each be one of the rows. Where one round is enough, no copy is made.
func (e *Engine) ReduceFolded(dst, echo []byte, first elem.Reduction, rows *elem.Rows, r elem.Reduction, root int) error {
	if len(dst) > e.limits.Direct && (e.size > 2 || len(dst) > e.limits.Common) {
		first.Fold(dst, nil, rows)
		err := e.ReduceAs(dst, r, root)
		copy(echo, dst)
		return err
	}
	// The transport must leave the outbox readable after its round, as a backend's does.
	out := e.stage(Everyone, root, false, len(dst))
	first.Fold(out, nil, rows)
	in, err := e.operands(out)
	if err == nil && e.is(root) {
		r.Fold(dst, echo, in)
	}
	return err
}

func (e *Engine) reduceDirect(buf []byte, r elem.Reduction, root int) error {
	for offset := 0; offset == 0 || offset < len(buf); offset += e.limits.Common {
		chunk := window(buf, offset, e.limits.Common)
		if out := e.stage(Everyone, root, false, len(chunk)); root != e.rank {
			e.limits.Copy.Copy(out, chunk)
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

func (e *Engine) reduceChunk(chunk []byte, r elem.Reduction, root int) error {
	share := (len(chunk) + e.size*BlockAlign - 1) / (e.size * BlockAlign) * BlockAlign
	mine := window(chunk, e.rank*share, share)

	out := e.stage(Everyone, Everyone, true, share)
	before, after := min(e.rank*share, len(chunk)), min((e.rank+1)*share, len(chunk))
	e.limits.Copy.Copy(out, chunk[:before])
	e.limits.Copy.Copy(out[after:], chunk[after:])
	in, err := e.operands(mine)
	if err != nil {
		return err
	}

	out = e.stage(Everyone, root, false, share)
	switch root {
	case Everyone:
		r.Fold(mine, out, in)
	case e.rank:
		r.Fold(mine, nil, in)
	default:
		r.Fold(out[:len(mine)], nil, in)
	}
	results, err := e.transport.Deliver(&e.route)
	for i := 0; err == nil && e.is(root) && i < e.size; i++ {
		if part := window(chunk, i*share, share); i != e.rank {
			e.limits.Copy.Copy(part, results.Row(i, len(part)))
		}
	}
	return err
}

// ReduceScatter folds block i of all ranks' src into rank i's dst, which may be
// that rank's own block.
func (e *Engine) ReduceScatter(dst, src []byte, t elem.Type, op elem.Op) error {
	return e.ReduceScatterAs(dst, src, elem.Reduction{Type: t, Op: op, Ranks: e.size})
}

// ReduceScatterAs is ReduceScatter for operands that may each stand for several ranks.
func (e *Engine) ReduceScatterAs(dst, src []byte, r elem.Reduction) error {
	if e.size == 1 {
		copy(dst, src)
		return nil
	}
	if e.reducer != nil {
		if handled, err := e.reducer.ReduceScatter(dst, src, r); handled {
			return err
		}
	}
	blocks, limit := Equal(src, len(dst)), e.limits.Personal
	for offset := 0; offset == 0 || offset < len(dst); offset += limit {
		part := window(dst, offset, limit)
		e.pack(e.stage(Everyone, Everyone, true, len(part)), &blocks, offset)
		in, err := e.operands(window(blocks.Of(e.rank), offset, limit))
		if err != nil {
			return err
		}
		r.Fold(part, nil, in)
	}
	return nil
}

// operands delivers the round, and returns its blocks with own as this rank's.
func (e *Engine) operands(own []byte) (*elem.Rows, error) {
	in, err := e.transport.Deliver(&e.route)
	if err != nil {
		return nil, err
	}
	rows := &e.rows
	rows.Data, rows.Stride, rows.Own = in.Data, in.Stride, own
	return rows, nil
}
