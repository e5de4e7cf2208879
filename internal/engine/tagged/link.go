package tagged

import "github.com/lockstep/lockstep/internal/control"

// A kind says what a packet is.
type kind uint8

const (
	eager    kind = iota // a whole message
	announce             // a message that stays with its sender; the payload is its address
	clearing             // asks for an announced message to be streamed
	taken                // says that the receiver needs nothing more of an announced message
	piece                // the next bytes of the oldest message that has been cleared
)

// A header starts every packet. It holds no pointers.
type header struct {
	shape control.Message
	tag   int32
	id    uint32 // of an announced message
	// freed counts the eager bytes that the packet's sender has received in all. It wraps.
	freed uint32
	size  uint16 // of the payload
	kind  kind
}

// headerSize is the size of a header in bytes.
const headerSize = 32

// A link carries packets to and from one member, in order. None of its methods sleeps.
type link interface {
	// limits returns the longest eager message, and the longest payload.
	limits() (eager, payload int)
	// put sends a copy of a packet, and reports whether there was room.
	put(h header, payload []byte) bool
	// unsent returns how many of the latest packets could still be lost if this process ended.
	unsent() int
	// next returns the next packet, which is valid until pop, or nil if none has come.
	next() (h *header, payload []byte)
	pop()
	// awaitPacket spins until next has a packet, for at most so many polls, and returns how many it made.
	awaitPacket(polls int) int
	// broken returns the error that has ended the link, or nil.
	broken() error
}
