package tagged

import (
	"context"
	"time"

	"github.com/lockstep/lockstep/internal/control"
)

// AnySource stands for any member as the source of a receive.
const AnySource = control.AnyPeer

// A Transfer describes a send or a receive.
type Transfer struct {
	Send      bool
	Data      []byte // the message's own until it has ended
	Shape     control.Message
	Peer, Tag int
	// Deliver, unless it is nil, gives the result of every Wait for a message that has ended well.
	Deliver func(count int) error
}

// A message is one send or receive. Its endpoint's lock guards it, unless its request has retained it.
type message struct {
	endpoint *Endpoint // never changes, so it needs no lock
	state
}

// state is the part of a message that starts anew when the message is reused.
type state struct {
	ctx     context.Context
	data    []byte
	shape   control.Message // a receive takes the sender's when it matches
	deliver func(count int) error
	err     error
	peer    int32 // and its source
	tag     int32
	id      uint32
	send    bool
	ended   bool
	waited  bool
	matched bool
	reply   kind
	number  uint64 // a receive's place among those posted; or the last packet that has to leave
	moved   int    // bytes
	address uintptr
	since   time.Duration // when a check first found it waited for
}

// maxSpare is how many ended messages an endpoint keeps for reuse.
const maxSpare = 256

func (e *Endpoint) newMessage(ctx context.Context, t *Transfer) (m *message) {
	if last := len(e.spare) - 1; last >= 0 {
		m, e.spare = e.spare[last], e.spare[:last]
	} else {
		m = &message{endpoint: e}
	}
	m.ctx, m.deliver = ctx, t.Deliver
	m.send, m.data, m.shape, m.peer, m.tag = t.Send, t.Data, t.Shape, int32(t.Peer), int32(t.Tag)
	e.unfinished++
	return m
}

// unmatched reports whether m, which is unfinished, is a receive that no message has matched.
func (m *message) unmatched() bool { return !m.send && !m.matched }

func (m *message) describe() control.Tagged {
	call := control.StartRecv
	if m.send {
		call = control.StartSend
	}
	return control.Tagged{Call: call, Peer: int(m.peer), Tag: int(m.tag)}
}

func (m *message) finish(err error) {
	m.endpoint.unfinished--
	m.ended, m.err, m.data, m.ctx = true, err, nil, nil // a request that is kept must not keep its buffer alive
}

// release offers a message that has ended to a later request.
func (m *message) release() {
	if e := m.endpoint; len(e.spare) < maxSpare {
		m.state, e.spare = state{}, append(e.spare, m)
	}
}
