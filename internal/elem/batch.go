package elem

// widest is a multiple of every kernel's vector, in bytes.
const widest = 64

// A PairBatch does many short FoldPairs for the price of one cgo call.
type PairBatch struct {
	Reduction Reduction // may change only after Flush

	runs        [64]run
	count, size int
}

// Add is FoldPair, except that the work may wait for Flush. out, buffer and in are the
// refill, in parts because copying the struct would cost as much as a short run. They
// are nil, or all have the length of own. Until Flush the caller must keep all the
// memory reachable from the heap: then it is on no stack, and so does not move.
func (b *PairBatch) Add(own, shared, out, buffer, in []byte) {
	r, whole := b.Reduction.byParts(), len(own)&^(widest-1)
	if !best.has(r) {
		whole = 0
	}
	if whole < len(own) {
		var tail Refill
		if len(buffer) > 0 {
			tail = Refill{out[whole:], buffer[whole:], in[whole:]}
		}
		r.pairWith(nil, own[whole:], shared[whole:], tail)
	}
	if whole == 0 {
		return
	}
	setRun(&b.runs[b.count], whole, own, shared[:whole], out, buffer, in)
	b.count, b.size = b.count+1, b.size+whole
	if b.count == len(b.runs) {
		b.Flush()
	}
}

// Flush completes all that was added.
func (b *PairBatch) Flush() {
	if b.count > 0 {
		best.pairs(b.Reduction.byParts(), b.runs[:b.count], b.size)
		b.count, b.size = 0, 0
	}
}
