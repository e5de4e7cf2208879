package network

import (
	"time"
	"unsafe"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/scratch"
	"github.com/lockstep/lockstep/internal/proc/poll"
)

// A message travels in pieces. The first holds its shape and its first bytes, and
// fits the receiver's buffer whatever either side believes. If there is more, the
// sender waits for a clear-to-send, which shows that the shapes agree and that
// both have arrived. From then on neither sleeps.

// firstPiece is below the size up to which libraries send without a handshake.
const firstPiece = 4000

// stagedPiece is short enough that the two ranks copy at the same time, for most of a message.
const stagedPiece = 256 << 10

// shapeOf returns the start of a first piece, which is in aligned scratch memory.
func shapeOf(piece []byte) *control.Message { return (*control.Message)(unsafe.Pointer(&piece[0])) }

// A queue is the piece in flight to or from one peer.
type queue struct {
	op       backend.Operation
	buffer   scratch.Staging
	clearing bool // op is the clear-to-send
}

// Await implements engine.Transport.
func (t *Transport) Await(moved func() bool, peers []int) error {
	return t.await(moved, peers, t.arriving, t.moving)
}

// Poll is Await where moved may also come true without the backend.
func (t *Transport) Poll(moved func() bool, peers []int) error {
	return t.await(moved, peers, arriving, arriving)
}

func (t *Transport) await(moved func() bool, peers []int, sleeper, whileStreaming control.Sleeper) error {
	if t.streaming > 0 {
		sleeper = whileStreaming
	}
	return t.group.Await(moved, sleeper, peers)
}

// Advance implements engine.Transport.
func (t *Transport) Advance(m *engine.Transfer, _ bool) (bool, error) {
	q := t.queues[m.Queue()]
	if q == nil {
		q = new(queue)
		t.queues[m.Queue()] = q
	}
	if q.clearing {
		done, err := t.poll(q)
		if done {
			q.clearing = false
			t.streaming++
		}
		return done, err
	}
	head, limit := 0, stagedPiece
	if t.canceler != nil {
		limit = maxSegment
	}
	if !m.Opened {
		head, limit = control.MessageSize, firstPiece
	}
	part := m.Data[m.Moved:min(m.Moved+limit, len(m.Data))]
	piece := part
	if !m.Opened || t.canceler == nil {
		piece = q.buffer.Reserve(head + max(len(part), firstPiece))
	}

	if q.op == nil {
		if m.Send {
			if !m.Opened {
				*shapeOf(piece) = m.Shape
			}
			piece = piece[:head+len(part)]
			copyUnlessSame(piece[head:], part)
		}
		if err := t.startPiece(q, m.Send, m.Peer, piece, backend.Messages); err != nil {
			return false, err
		}
	}
	if done, err := t.poll(q); !done {
		return false, err
	}

	first := !m.Opened
	if !m.Send {
		if first && !shapeOf(piece).Fits(m.Shape) {
			return false, t.group.MessageMismatch(m.Peer, t.rank, *shapeOf(piece), m.Shape)
		}
		copyUnlessSame(part, piece[head:])
	}
	m.Opened, m.Moved = true, m.Moved+len(part)
	m.Done = m.Moved == len(m.Data)
	switch {
	case m.Done:
		q.buffer.Release()
		if !first {
			t.streaming--
		}
	case first:
		q.clearing = true
		return true, t.startPiece(q, !m.Send, m.Peer, piece[:0], backend.ClearToSend)
	}
	return true, nil
}

// TakeUnreceived implements engine.Transport. It finds the messages that have reached this rank.
func (t *Transport) TakeUnreceived() (all []engine.Unreceived) {
	const patience = 10 * time.Millisecond // for a piece that has begun to arrive
	prober, ok := t.comm.(backend.Prober)
	for ok && t.unfinished == 0 {
		source, found := prober.Probe(backend.Messages)
		if !found {
			break
		}
		piece := t.in[0].Reserve(control.MessageSize + firstPiece)
		t.unfinished++
		op, err := t.comm.Recv(piece, source, backend.Messages)
		done := false
		poll.For(patience, func() bool {
			if err == nil {
				done, err = op.Poll()
			}
			return done || err != nil
		})
		if done && err == nil {
			t.unfinished--
			all = append(all, engine.Unreceived{From: source, To: t.rank, Shape: *shapeOf(piece)})
		}
	}
	return all
}

func (t *Transport) startPiece(q *queue, send bool, peer int, piece []byte, ch backend.Channel) (err error) {
	t.unfinished++
	if send {
		q.op, err = t.comm.Send(piece, peer, ch)
	} else {
		q.op, err = t.comm.Recv(piece, peer, ch)
	}
	if err != nil {
		return t.group.Fail(err)
	}
	return nil
}

// poll reports whether a queue's operation has just ended well.
func (t *Transport) poll(q *queue) (bool, error) {
	done, err := q.op.Poll()
	if err != nil {
		return false, t.group.Fail(err)
	}
	if done {
		q.op = nil
		t.unfinished--
	}
	return done, nil
}
