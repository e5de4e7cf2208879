package tcp

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
)

// An inbox is what has come from one peer, and what is expected of it. A stream has
// early messages or waiting receives, never both.
type inbox struct {
	conn    net.Conn
	early   queues[message]
	waiting queues[*operation]
	err     error
}

// A message is one that has arrived.
type message struct {
	data    []byte
	receipt bool // its sender still waits for one
}

// inbox returns a peer's inbox. The caller holds b.mu.
func (b *Backend) inbox(rank int) *inbox {
	if b.inboxes[rank] == nil {
		b.inboxes[rank] = &inbox{early: queues[message]{}, waiting: queues[*operation]{}}
	}
	return b.inboxes[rank]
}

func (b *Backend) expect(op *operation, rank int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	in := b.inbox(rank)
	if m, ok := in.early.pop(op.stream); ok {
		in.deliver(op, copy(op.data, m.data), m)
	} else if in.err != nil {
		op.finish(in.err)
	} else {
		in.waiting.push(op.stream, op)
	}
}

// deliver ends a receive that has taken some of a message's bytes.
func (in *inbox) deliver(op *operation, taken int, m message) {
	if m.receipt {
		in.answer(op.stream)
	}
	if size := len(m.data); taken < size {
		op.finish(fmt.Errorf("a message of %d bytes came for a buffer of %d", size, taken))
	} else {
		op.finish(nil)
	}
}

// answer sends a receipt. Few are under way, so it cannot block. If it fails, so does the sender.
func (in *inbox) answer(s stream) { _, _ = in.conn.Write(s.label(0, false)) }

// receive reads a peer's messages until its connection ends.
func (b *Backend) receive(rank int, conn net.Conn) {
	defer context.AfterFunc(b.open, func() { _ = conn.Close() })()
	b.mu.Lock()
	in := b.inbox(rank)
	in.conn = conn
	b.mu.Unlock()

	var err error
	for r := bufio.NewReader(conn); err == nil; {
		err = b.receiveOne(in, r)
	}
	_ = conn.Close()
	b.mu.Lock()
	defer b.mu.Unlock()
	in.err = brokenTo(rank, err)
	failAll(in.waiting, in.err)
}

func (b *Backend) receiveOne(in *inbox, r io.Reader) error {
	stream, size, receipt, err := readLabel(r)
	if err != nil {
		return err
	}
	if size > sizeLimit {
		return fmt.Errorf("it announced a message of %d bytes, and the limit is %d", size, sizeLimit)
	}
	// Only this goroutine ends a waiting receive, so it may fill one without the lock.
	m := message{receipt: receipt}
	b.mu.Lock()
	line := in.waiting[stream]
	direct := len(line) > 0 && size <= len(line[0].data)
	b.mu.Unlock()
	if direct {
		m.data = line[0].data[:size]
	} else {
		m.data = make([]byte, size)
	}
	if _, err := io.ReadFull(r, m.data); err != nil {
		return err
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	switch op, ok := in.waiting.pop(stream); {
	case !ok:
		if m.receipt && size <= eagerLimit && len(in.early[stream]) < backlog {
			m.receipt = false
			in.answer(stream)
		}
		in.early.push(stream, m)
	case direct:
		in.deliver(op, size, m)
	default:
		in.deliver(op, copy(op.data, m.data), m)
	}
	return nil
}
