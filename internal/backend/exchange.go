package backend

// ExchangerOf returns m's own Exchanger, or else one that starts its messages one by one.
func ExchangerOf(m Messenger) Exchanger {
	if own, ok := m.(Exchanger); ok {
		return own
	}
	return &batch{messenger: m}
}

// A batch is the Exchanger of any Messenger, and the operation that it starts.
type batch struct {
	messenger Messenger
	pending   []Operation
}

func (b *batch) Exchange(messages []Message, ch Channel) (Operation, error) {
	for _, m := range messages {
		start := Messenger.Recv
		if m.Send {
			start = Messenger.Send
		}
		op, err := start(b.messenger, m.Data, m.Peer, ch)
		if err != nil {
			return nil, err
		}
		b.pending = append(b.pending, op)
	}
	return b, nil
}

func (b *batch) Poll() (done bool, err error) {
	b.pending, err = PollAll(b.pending)
	return err == nil && len(b.pending) == 0, err
}
