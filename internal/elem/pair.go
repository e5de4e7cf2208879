package elem

// A Relay empties a slot and fills it again: Out gets what was in Slot, and Slot
// gets In.
type Relay struct{ Out, Slot, In []byte }

// Run does that, where Out and In may be shorter than Slot.
func (r Relay) Run() {
	copy(r.Out, r.Slot)
	copy(r.Slot, r.In)
}

// FoldPair is the Fold of two ranks' operands, own and shared, with the result in
// both. Every operation is commutative, so it does not matter whose is whose.
//
// It also runs relay, which shares no memory with them. Where all have one length
// that is in the same pass, so that the waits for another core's cache and for main
// memory overlap.
func (r Reduction) FoldPair(own, shared []byte, relay Relay) { r.pairWith(best, own, shared, relay) }

func (r Reduction) pairWith(k *kernel, own, shared []byte, relay Relay) {
	r, shared = r.byParts(), shared[:len(own)]
	if n := len(own); len(relay.Out) != n || len(relay.In) != n || len(relay.Slot) != n {
		relay.Run()
		relay = Relay{}
	}
	done := 0
	if k != nil && !r.Type.isComplex() && len(own) > 0 {
		done = k.pair(r, own, shared, relay)
	}
	if done == len(own) {
		return
	}
	r.foldWith(nil, own[done:], shared[done:], &Rows{Data: shared[done:], Count: 2, Own: own[done:]})
	if relay.Slot != nil {
		Relay{relay.Out[done:], relay.Slot[done:], relay.In[done:]}.Run()
	}
}
