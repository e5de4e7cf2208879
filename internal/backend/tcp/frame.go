package tcp

import (
	"encoding/binary"
	"fmt"

	"github.com/lockstep/lockstep/internal/backend"
)

const (
	headerSize = 16
	// sizeLimit is far above what the layers over a backend send at a time.
	sizeLimit = 256 << 20
)

// A message may ask for a receipt, so that unwanted data cannot pile up. The sender then
// waits until the receiver has sent the header back. Those of channel Collectives never ask.
//
// One above eagerLimit always asks, and is answered when it has been taken. Of the
// program's smaller ones, every backlog-th asks. It is answered as soon as it arrives,
// unless so many are still waiting before it.
const (
	eagerLimit = 16 << 10
	backlog    = 1024
)

type frameKind uint8

const (
	plainMessage frameKind = iota
	messageWithReceipt
	receipt // has no payload; its size is that of the message that it answers
	frameKinds
)

// A groupKey names a Comm on all its members.
type groupKey struct {
	id uint64 // the digest of the ranks, and the id given to Connect
	// generation counts the earlier Comms of that id, whose frames may still be on their way.
	generation uint16
}

// A header begins each frame.
type header struct {
	group   groupKey
	size    int
	channel backend.Channel
	kind    frameKind
}

func (h *header) encode(b *[headerSize]byte) {
	binary.LittleEndian.PutUint64(b[0:], h.group.id)
	binary.LittleEndian.PutUint32(b[8:], uint32(h.size))
	binary.LittleEndian.PutUint16(b[12:], h.group.generation)
	b[14], b[15] = byte(h.channel), byte(h.kind)
}

func decodeHeader(b *[headerSize]byte) (header, error) {
	h := header{
		group:   groupKey{binary.LittleEndian.Uint64(b[0:]), binary.LittleEndian.Uint16(b[12:])},
		size:    int(binary.LittleEndian.Uint32(b[8:])),
		channel: backend.Channel(b[14]),
		kind:    frameKind(b[15]),
	}
	switch {
	case h.size > sizeLimit:
		return h, fmt.Errorf("it announced a message of %d bytes, and the limit is %d", h.size, sizeLimit)
	case h.channel >= backend.Channels || h.kind >= frameKinds:
		return h, fmt.Errorf("it sent a frame of kind %d on channel %d; do all ranks run the same build?", h.kind, h.channel)
	}
	return h, nil
}
