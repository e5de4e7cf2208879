package link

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
	early   queues[[]byte]
	waiting queues[*operation]
	err     error
}

// inbox returns a peer's inbox. The caller holds b.mu.
func (b *Backend) inbox(rank int) *inbox {
	if b.inboxes[rank] == nil {
		b.inboxes[rank] = &inbox{early: queues[[]byte]{}, waiting: queues[*operation]{}}
	}
	return b.inboxes[rank]
}

func (b *Backend) expect(op *operation, rank int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	in := b.inbox(rank)
	if message, ok := in.early.pop(op.stream); ok {
		in.deliver(op, copy(op.data, message), len(message))
	} else if in.err != nil {
		op.finish(in.err)
	} else {
		in.waiting.push(op.stream, op)
	}
}

// deliver ends a receive that has taken some of a message's bytes.
func (in *inbox) deliver(op *operation, taken, size int) {
	if size > eagerLimit {
		// Few receipts are under way, so this cannot block. If it fails, so does the sender.
		_, _ = in.conn.Write(op.label(0))
	}
	if taken < size {
		op.finish(fmt.Errorf("a message of %d bytes came for a buffer of %d", size, taken))
	} else {
		op.finish(nil)
	}
}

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
	stream, size, err := readLabel(r)
	if err != nil {
		return err
	}
	if size > sizeLimit {
		return fmt.Errorf("it announced a message of %d bytes, and the limit is %d", size, sizeLimit)
	}
	// Only this goroutine ends a waiting receive, so it may fill one without the lock.
	var message []byte
	b.mu.Lock()
	line := in.waiting[stream]
	direct := len(line) > 0 && size <= len(line[0].data)
	b.mu.Unlock()
	if direct {
		message = line[0].data[:size]
	} else {
		message = make([]byte, size)
	}
	if _, err := io.ReadFull(r, message); err != nil {
		return err
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	switch op, ok := in.waiting.pop(stream); {
	case !ok:
		in.early.push(stream, message)
	case direct:
		in.deliver(op, size, size)
	default:
		in.deliver(op, copy(op.data, message), size)
	}
	return nil
}
