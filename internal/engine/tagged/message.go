package tagged

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/internal/control"
)

// AnySource stands for any member as the source of a receive.
const AnySource = control.AnyPeer

// A Message is one send or receive. Until it is done, its endpoint's lock guards it.
type Message struct {
	endpoint *Endpoint
	ctx      context.Context
	data     []byte
	shape    control.Message // a receive takes the sender's when it matches
	err      error
	peer     int32 // and its source
	tag      int32
	id       uint32
	done     atomic.Bool // follows the last write to the rest
	send     bool
	waited   bool
	matched  bool
	reply    kind
	number   uint64 // a receive's place among those posted; or the last packet that has to leave
	moved    int    // bytes
	address  uintptr
	since    time.Duration // when a check first found it waited for
}

// Done reports whether m has ended, in whatever way.
func (m *Message) Done() bool { return m.done.Load() }

// Err returns the result of a message that is done.
func (m *Message) Err() error { return m.err }

// Call returns the call that started m.
func (m *Message) Call() control.Call {
	if m.send {
		return control.StartSend
	}
	return control.StartRecv
}

// Received returns the source and the number of elements of a receive that has ended well.
func (m *Message) Received() (source, n int, ok bool) {
	if !m.Done() || m.send || m.err != nil {
		return 0, 0, false
	}
	return int(m.peer), int(m.shape.Count), true
}

// unmatched reports whether m, which is unfinished, is a receive that no message has matched.
func (m *Message) unmatched() bool { return !m.send && !m.matched }

func (m *Message) describe() control.Tagged {
	return control.Tagged{Call: m.Call(), Peer: int(m.peer), Tag: int(m.tag)}
}

func (m *Message) finish(err error) {
	m.endpoint.unfinished--
	m.err, m.data, m.ctx = err, nil, nil // a Work that is kept must not keep its buffer alive
	m.done.Store(true)
}
