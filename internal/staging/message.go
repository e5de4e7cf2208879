package staging

import (
	"errors"
	"unsafe"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/collective"
	"github.com/lockstep/lockstep/internal/control"
)

// A message travels in pieces. The first holds its shape and its first bytes, and
// fits the receiver's buffer whatever either side believes. The receiver asks for
// the rest only once the shapes agree.

// firstPiece is below the size up to which libraries send without a handshake.
const firstPiece = 4000

// A lane is the piece in flight to or from one peer.
type lane struct {
	op     backend.Operation
	buffer *buffer
}

// Await implements collective.Medium.
func (m *Medium) Await(moved func() bool, peers []int) error {
	bed := arriving
	if m.streaming > 0 {
		bed = moving
	}
	return m.monitor.Await(moved, bed, peers)
}

// Advance implements collective.Medium.
func (m *Medium) Advance(t *collective.Transfer, _ bool) (bool, error) {
	if m.lanes == nil {
		m.lanes = make([]lane, 2*m.size)
	}
	l := &m.lanes[t.Lane()]
	head, limit := 0, chunk
	if !t.Opened {
		head, limit = control.MessageSize, firstPiece
	}
	part := t.Data[t.Moved:min(t.Moved+limit, len(t.Data))]
	// The first piece's buffer is aligned, and begins with a shape.
	piece := reserve(&l.buffer, head+max(len(part), firstPiece))
	shape := (*control.Message)(unsafe.Pointer(&piece[0]))

	if l.op == nil {
		if t.Send {
			*shape = t.Shape
			piece = piece[:head+copy(piece[head:], part)]
		}
		if err := m.startPiece(l, t, piece); err != nil {
			return false, m.monitor.Fail(err)
		}
	}
	if done, err := l.op.Poll(); err != nil {
		return false, m.monitor.Fail(err)
	} else if !done {
		return false, nil
	}
	l.op = nil
	m.unfinished--

	if !t.Send {
		if !t.Opened && !shape.Fits(t.Shape) {
			return false, m.monitor.MessageMismatch(t.Peer, m.rank, *shape, t.Shape)
		}
		copy(part, piece[head:])
	}
	if !t.Opened {
		m.streaming++
	}
	t.Opened, t.Moved = true, t.Moved+len(part)
	if t.Done = t.Moved == len(t.Data); t.Done {
		m.streaming--
		release(&l.buffer)
	}
	return true, nil
}

func (m *Medium) startPiece(l *lane, t *collective.Transfer, piece []byte) (err error) {
	messenger, ok := m.comm.(backend.Messenger)
	if !ok {
		return errors.New("its backend carries only collectives")
	}
	m.unfinished++
	if t.Send {
		l.op, err = messenger.Send(piece, t.Peer)
	} else {
		l.op, err = messenger.Recv(piece, t.Peer)
	}
	return err
}
