package elem

// A Refill empties a buffer and fills it again: Out gets what was in Buffer, and Buffer
// gets In.
type Refill struct{ Out, Buffer, In []byte }

// Run does that, where Out and In may be shorter than Buffer.
func (r Refill) Run() {
	copy(r.Out, r.Buffer)
	copy(r.Buffer, r.In)
}

// FoldPair is the Fold of two ranks' operands, own and shared, with the result in
// both. Every operation is commutative, so it does not matter whose is whose.
//
// It also runs refill, which shares no memory with them. Where all have one length
// that is in the same pass, so that the waits for another core's cache and for main
// memory overlap.
func (r Reduction) FoldPair(own, shared []byte, refill Refill) { r.pairWith(best, own, shared, refill) }

func (r Reduction) pairWith(k *kernel, own, shared []byte, refill Refill) {
	r, shared = r.byParts(), shared[:len(own)]
	n := len(own)
	if len(refill.Out) != n || len(refill.In) != n || len(refill.Buffer) != n {
		refill.Run()
		refill = Refill{}
	}
	done := 0
	if k.has(r) && len(own) > 0 {
		done = k.pair(r, own, shared, refill)
	}
	if done == len(own) {
		return
	}
	r.foldWith(nil, own[done:], shared[done:], &Rows{Data: shared[done:], Count: 2, Own: own[done:]})
	if refill.Buffer != nil {
		Refill{refill.Out[done:], refill.Buffer[done:], refill.In[done:]}.Run()
	}
}
