package engine

// The collectives that only move data differ in who sends, who receives, and
// whether each receiver gets a block of its own. Round k carries the k-th chunk
// of every block, until the longest block is through. There is always one round,
// for the header.

// emptyRound carries only the headers.
func (e *Engine) emptyRound() error {
	e.outbox(Everyone, false, 0)
	_, err := e.rounds.Deliver(&e.route)
	return err
}

// broadcastChunks is enough for a pipeline: only the first chunk and the last are copied
// with nothing beside them.
const broadcastChunks = 8

func (e *Engine) broadcastChunk(size int) int {
	if e.limits.BroadcastChunk == 0 {
		return e.limits.Broadcast
	}
	even := size / broadcastChunks &^ (BlockAlign - 1)
	return min(max(even, e.limits.BroadcastChunk), e.limits.Broadcast)
}

// moveStaged cuts blocks of up to shape.Block bytes into chunks of up to limit.
func (e *Engine) moveStaged(shape *Route, dst, src *Blocks, limit int) error {
	sends, receives := e.is(shape.From), e.is(shape.To)
	way := e.limits.ResultMode(dst.Len())
	for offset := 0; offset == 0 || offset < shape.Block; offset += limit {
		r := &e.route
		*r = *shape
		r.Block = min(limit, shape.Block-offset)
		out := e.rounds.Outbox(r)
		if sends && r.To != e.rank {
			e.pack(out, src, offset)
		}
		if sends && receives {
			// Packing has just brought it into the cache. It is free where both are the same memory.
			way.Copy(Clip(dst.Of(e.rank), offset, r.Block), Clip(src.Of(e.rank), offset, r.Block))
		}
		in, err := e.rounds.Deliver(r)
		if err != nil {
			return err
		}
		for i := 0; receives && i < e.size; i++ {
			if i != e.rank && Includes(r.From, i) {
				part := Clip(dst.Of(i), offset, r.Block)
				way.Copy(part, in.Row(i, len(part)))
			}
		}
	}
	return nil
}

// pack fills the outbox with the chunk at offset.
func (e *Engine) pack(out []byte, src *Blocks, offset int) {
	block := e.route.Block
	if !e.route.PerReceiver {
		copy(out, Clip(src.Of(e.rank), offset, block))
		return
	}
	for j := range e.size {
		if j != e.rank {
			copy(out[j*block:], Clip(src.Of(j), offset, block))
		}
	}
}
