package engine

// The collectives that only move data differ in who sends, who receives, and
// whether each receiver gets a block of its own. Round k carries the k-th window
// of every block, until the longest block is through. There is always one round,
// for the header.

// Barrier returns once all members have called it.
func (e *Engine) Barrier() error {
	if e.size == 1 {
		return nil
	}
	if e.shortcuts != nil {
		return e.shortcuts.Barrier()
	}
	e.stage(Everyone, Everyone, false, 0)
	_, err := e.transport.Deliver(&e.route)
	return err
}

// broadcastPieces is enough for a pipeline: only the first piece and the last are copied
// with nothing beside them.
const broadcastPieces = 8

// Broadcast copies root's buf to all.
func (e *Engine) Broadcast(buf []byte, root int) error {
	if e.shortcuts != nil {
		if handled, err := e.shortcuts.Broadcast(buf, root); handled {
			return err
		}
	}
	blocks, limit := whole(buf), e.limits.Broadcast
	if e.limits.Piece > 0 {
		limit = min(limit, max(e.limits.Piece, len(buf)/broadcastPieces&^(BlockAlign-1)))
	}
	return e.move(Route{From: root, To: Everyone}, &blocks, &blocks, len(buf), limit)
}

// Gather puts each rank's src in its block of dst, on root or on Everyone. No
// rank's src is longer than longest.
func (e *Engine) Gather(dst Blocks, src []byte, longest, root int) error {
	if e.shortcuts != nil {
		if handled, err := e.shortcuts.Gather(dst, src, longest, root); handled {
			return err
		}
	}
	mine := whole(src)
	return e.move(Route{From: Everyone, To: root}, &dst, &mine, longest, e.limits.Common)
}

// Scatter gives each rank its block of root's src.
func (e *Engine) Scatter(dst, src []byte, root int) error {
	if e.shortcuts != nil {
		if handled, err := e.shortcuts.Scatter(dst, src, root); handled {
			return err
		}
	}
	mine, all := whole(dst), Equal(src, len(dst))
	return e.move(Route{From: root, To: Everyone, Personal: true}, &mine, &all, len(dst), e.limits.Personal)
}

// AllToAll puts block j of rank i's src in block i of rank j's dst. No block on
// any rank is longer than longest.
func (e *Engine) AllToAll(dst, src Blocks, longest int) error {
	if e.shortcuts != nil && dst.bounds == nil && src.bounds == nil {
		if handled, err := e.shortcuts.AllToAll(dst.data, src.data, longest); handled {
			return err
		}
	}
	return e.move(Route{From: Everyone, To: Everyone, Personal: true}, &dst, &src, longest, e.limits.Personal)
}

// move takes what goes to rank j from src.Of(j), and puts what comes from rank i
// in dst.Of(i).
func (e *Engine) move(shape Route, dst, src *Blocks, longest, limit int) error {
	if e.size == 1 {
		copy(dst.Of(0), src.Of(0))
		return nil
	}
	sends, receives, way := e.is(shape.From), e.is(shape.To), e.limits.ResultWay(len(dst.data))
	for offset := 0; offset == 0 || offset < longest; offset += limit {
		r := &e.route
		*r = shape
		r.Block = min(limit, longest-offset)
		if dst.bounds != nil || src.bounds != nil {
			e.measure(dst, src, offset)
		}
		if out := e.transport.Outbox(r); sends && r.To != e.rank {
			e.pack(out, src, offset)
		}
		if sends && receives {
			// Packing has just brought it into the cache. It is free where both are the same memory.
			way.Copy(window(dst.Of(e.rank), offset, r.Block), window(src.Of(e.rank), offset, r.Block))
		}
		in, err := e.transport.Deliver(r)
		if err != nil {
			return err
		}
		for i := 0; receives && i < e.size; i++ {
			if i != e.rank && (r.From == Everyone || r.From == i) {
				part := window(dst.Of(i), offset, r.Block)
				way.Copy(part, in.Row(i, len(part)))
			}
		}
	}
	return nil
}

// pack fills the outbox with the window at offset.
func (e *Engine) pack(out []byte, src *Blocks, offset int) {
	block := e.route.Block
	if !e.route.Personal {
		e.limits.Copy.Copy(out, window(src.Of(e.rank), offset, block))
		return
	}
	for j := range e.size {
		if j != e.rank {
			e.limits.Copy.Copy(out[j*block:], window(src.Of(j), offset, block))
		}
	}
}

// measure notes in the route how much of each block the window at offset uses.
func (e *Engine) measure(dst, src *Blocks, offset int) {
	if e.sent == nil {
		e.sent, e.received = make([]int, e.size), make([]int, e.size)
	}
	r := &e.route
	r.Sent, r.Received = e.sent, e.received
	for i := range e.size {
		r.Sent[i], r.Received[i] = 0, 0
		if e.is(r.From) {
			r.Sent[i] = len(window(src.Of(i), offset, r.Block))
		}
		if e.is(r.To) {
			r.Received[i] = len(window(dst.Of(i), offset, r.Block))
		}
	}
}
