package network

import (
	"errors"
	"unsafe"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/scratch"
)

// A message travels in pieces. The first holds its shape and its first bytes, and
// fits the receiver's buffer whatever either side believes. If there is more, the
// sender waits for the receiver's consent, which shows that the shapes agree and that
// both have arrived. From then on neither naps.

// firstPiece is below the size up to which libraries send without a handshake.
const firstPiece = 4000

// A lane is the piece in flight to or from one peer.
type lane struct {
	op         backend.Operation
	buffer     scratch.Buffer
	consenting bool // op is the consent
}

// Await implements engine.Transport.
func (m *Transport) Await(moved func() bool, peers []int) error {
	sleeper := m.arriving
	if m.streaming > 0 {
		sleeper = m.moving
	}
	return m.monitor.Await(moved, sleeper, peers)
}

// Advance implements engine.Transport.
func (m *Transport) Advance(t *engine.Transfer, _ bool) (bool, error) {
	if m.lanes == nil {
		m.lanes = make([]lane, 2*m.size)
	}
	l := &m.lanes[t.Lane()]
	if l.consenting {
		done, err := m.poll(l)
		if done {
			l.consenting = false
			m.streaming++
		}
		return done, err
	}
	head, limit := 0, chunk
	if !t.Opened {
		head, limit = control.MessageSize, firstPiece
	}
	part := t.Data[t.Moved:min(t.Moved+limit, len(t.Data))]
	// The first piece's buffer is aligned, and begins with a shape.
	piece := l.buffer.Reserve(head + max(len(part), firstPiece))
	shape := (*control.Message)(unsafe.Pointer(&piece[0]))

	if l.op == nil {
		if t.Send {
			*shape = t.Shape
			piece = piece[:head+copy(piece[head:], part)]
		}
		if err := m.startPiece(l, t.Send, t.Peer, piece, backend.Messages); err != nil {
			return false, err
		}
	}
	if done, err := m.poll(l); !done {
		return false, err
	}

	first := !t.Opened
	if !t.Send {
		if first && !shape.Fits(t.Shape) {
			return false, m.monitor.MessageMismatch(t.Peer, m.rank, *shape, t.Shape)
		}
		copy(part, piece[head:])
	}
	t.Opened, t.Moved = true, t.Moved+len(part)
	t.Done = t.Moved == len(t.Data)
	switch {
	case t.Done:
		l.buffer.Release()
		if !first {
			m.streaming--
		}
	case first:
		l.consenting = true
		return true, m.startPiece(l, !t.Send, t.Peer, piece[:0], backend.ClearToSend)
	}
	return true, nil
}

func (m *Transport) startPiece(l *lane, send bool, peer int, piece []byte, ch backend.Channel) (err error) {
	messenger, ok := m.comm.(backend.Messenger)
	if !ok {
		return m.monitor.Fail(errors.New("its backend carries only collectives"))
	}
	m.unfinished++
	if send {
		l.op, err = messenger.Send(piece, peer, ch)
	} else {
		l.op, err = messenger.Recv(piece, peer, ch)
	}
	if err != nil {
		return m.monitor.Fail(err)
	}
	return nil
}

// poll reports whether a lane's operation has just ended well.
func (m *Transport) poll(l *lane) (bool, error) {
	done, err := l.op.Poll()
	if err != nil {
		return false, m.monitor.Fail(err)
	}
	if done {
		l.op = nil
		m.unfinished--
	}
	return done, nil
}
