package tcp

import (
	"encoding/binary"
	"io"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/backend"
)

// A stream is the messages of one Comm and channel between two ranks.
type stream struct {
	comm    uint64
	channel backend.Channel
}

// An operation is one send or receive.
type operation struct {
	stream
	data    []byte
	receipt bool // a send that ends only when the receiver has answered
	changed chan struct{}
	err     error
	done    atomic.Bool // publishes err, and a received message
}

// Poll implements backend.Operation.
func (o *operation) Poll() (bool, error) {
	if !o.done.Load() {
		return false, nil
	}
	return o.err == nil, o.err
}

func (o *operation) finish(err error) {
	o.err = err
	o.done.Store(true)
	select {
	case o.changed <- struct{}{}:
	default:
	}
}

// A message travels behind a label, which may ask for a receipt, so that unwanted data
// cannot pile up. The sender then waits until the receiver has sent the label back.
//
// One above eagerLimit always asks, and is answered when it has been taken. Of the
// program's smaller ones, every backlog-th asks. It is answered as soon as it arrives,
// unless so many are still waiting before it.
const (
	labelSize  = 16
	eagerLimit = 16 << 10
	backlog    = 1024
	receiptBit = 1 << 7 // in the byte of the channel
	// sizeLimit is far above what the layers over a backend send at a time.
	sizeLimit = 256 << 20
)

func (s stream) label(size int, receipt bool) []byte {
	rest := uint64(size)<<8 | uint64(s.channel)
	if receipt {
		rest |= receiptBit
	}
	b := binary.LittleEndian.AppendUint64(make([]byte, 0, labelSize), s.comm)
	return binary.LittleEndian.AppendUint64(b, rest)
}

func readLabel(r io.Reader) (s stream, size int, receipt bool, err error) {
	var b [labelSize]byte
	_, err = io.ReadFull(r, b[:])
	rest := binary.LittleEndian.Uint64(b[8:])
	return stream{binary.LittleEndian.Uint64(b[:]), backend.Channel(rest &^ receiptBit)}, int(rest >> 8), rest&receiptBit != 0, err
}

// queues holds a line of things for each stream that has any.
type queues[T any] map[stream][]T

func (q queues[T]) push(s stream, item T) { q[s] = append(q[s], item) }

func (q queues[T]) pop(s stream) (first T, ok bool) {
	switch line := q[s]; len(line) {
	case 0:
		return first, false
	case 1:
		delete(q, s)
		return line[0], true
	default:
		q[s] = line[1:]
		return line[0], true
	}
}

// failAll ends the operations in q.
func failAll(q queues[*operation], err error) {
	for _, line := range q {
		for _, op := range line {
			op.finish(err)
		}
	}
	clear(q)
}
