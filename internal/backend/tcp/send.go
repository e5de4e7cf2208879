package tcp

import (
	"context"
	"fmt"
	"net"

	"github.com/lockstep/lockstep/internal/net/mesh"
)

// A sender is the connection to one peer.
type sender struct {
	queue   []*operation
	wake    chan struct{}
	untaken queues[*operation] // written, and waiting for their receipts
	err     error
}

func (b *Backend) send(op *operation, rank int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.senders[rank]
	if s == nil {
		s = &sender{wake: make(chan struct{}, 1), untaken: queues[*operation]{}, err: b.open.Err()}
		b.senders[rank] = s
		if s.err == nil {
			b.tasks.Go(func() { b.failSender(s, rank, b.transmit(s, rank)) })
		}
	}
	if s.err != nil {
		op.finish(s.err)
		return
	}
	s.queue = append(s.queue, op)
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// transmit writes a peer's messages until that fails.
func (b *Backend) transmit(s *sender, rank int) error {
	conn, err := b.mesh.Dial(b.open, rank, mesh.Data)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(b.open)
	defer cancel(nil)
	b.tasks.Go(func() {
		<-ctx.Done()
		_ = conn.Close()
	})
	b.tasks.Go(func() { cancel(b.readReceipts(s, conn)) })
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-s.wake:
		}
		for op := b.next(s); op != nil; op = b.next(s) {
			parts := net.Buffers{op.label(len(op.data), op.receipt), op.data}
			_, err := parts.WriteTo(conn)
			if !op.receipt {
				op.finish(brokenTo(rank, err))
			}
			if err != nil {
				return err
			}
		}
	}
}

// next takes the next message to write, if there is one.
func (b *Backend) next(s *sender) *operation {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(s.queue) == 0 {
		s.queue = nil
		return nil
	}
	op := s.queue[0]
	s.queue = s.queue[1:]
	if op.receipt {
		s.untaken.push(op.stream, op)
	}
	return op
}

func (b *Backend) readReceipts(s *sender, conn net.Conn) error {
	for {
		stream, _, _, err := readLabel(conn)
		if err != nil {
			return err
		}
		b.mu.Lock()
		if op, ok := s.untaken.pop(stream); ok {
			op.finish(nil)
		}
		b.mu.Unlock()
	}
}

func (b *Backend) failSender(s *sender, rank int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s.err = brokenTo(rank, err)
	for _, op := range s.queue {
		op.finish(s.err)
	}
	s.queue = nil
	failAll(s.untaken, s.err)
}

func brokenTo(rank int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the connection to rank %d is broken: %w", rank, err)
}
