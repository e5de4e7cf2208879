package tagged

import (
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/lockstep/lockstep/internal/mem/segment"
)

// Each ordered pair of a node's members has a ring of slots, and a ring of bytes for the payloads
// that do not fit in a slot. The sender fills a slot and then stores its number there. Go's atomics
// are sequentially consistent, so whoever loads that number sees the packet. A tiny message
// shares a cache line with the number, and the sender reads the receiver's count only when the
// ring looks full.

const (
	cacheLine = 64
	linePair  = 128 // CPUs fetch lines in pairs
	ringSlots = 32
)

type slot struct {
	number atomic.Uint64 // from 1
	header header
	inline [linePair - 8 - headerSize]byte
}

type ring struct {
	slots    [ringSlots]slot
	consumed atomic.Uint64 // slots
	_        [linePair - 8]byte
}

// ringBytes returns the room for payloads in each ring of a node. It is a power of two.
func ringBytes(members int) int {
	const perMember, least, most = 2 << 20, 16 << 10, 256 << 10
	return 1 << (bits.Len(uint(min(max(perMember/members, least), most))) - 1)
}

func ringStride(members int) int { return int(unsafe.Sizeof(ring{})) + ringBytes(members) }

func ringsOffset(members int) int { return members * int(unsafe.Sizeof(process{})) }

// Size returns the bytes of shared memory that a node's members need. Only the pages in use
// take memory.
func Size(members int) int {
	return segment.PageAlign(ringsOffset(members) + members*members*ringStride(members))
}

// A node is the shared memory of some members.
type node struct {
	mem     []byte
	members int
}

// The records that are laid over mem hold no pointers, and their offsets are aligned.

func (n node) process(local int) *process {
	return (*process)(unsafe.Pointer(&n.mem[local*int(unsafe.Sizeof(process{}))]))
}

func (n node) ring(from, to int) ringEnd {
	stride := ringStride(n.members)
	mem := n.mem[ringsOffset(n.members)+(from*n.members+to)*stride:][:stride]
	return ringEnd{ring: (*ring)(unsafe.Pointer(&mem[0])), bytes: mem[unsafe.Sizeof(ring{}):]}
}

// A ringEnd is the sender's or the receiver's view of a ring.
type ringEnd struct {
	*ring
	bytes    []byte
	packets  uint64 // so far
	position int    // of the next payload, before it wraps
}

// place returns where the next payload lies, and the position after it. A payload never wraps.
func (r *ringEnd) place(size int) (payload []byte, end int) {
	start, mask := r.position, len(r.bytes)-1
	if start&mask+size > len(r.bytes) {
		start = (start + mask) &^ mask
	}
	return r.bytes[start&mask:][:size], (start + size + cacheLine - 1) &^ (cacheLine - 1)
}

// A ringLink is a link through shared memory.
type ringLink struct {
	out, in  ringEnd
	consumed uint64         // of out, as last seen
	starts   [ringSlots]int // the position of out before each packet
	nextEnd  int            // the position of in after the packet that next has returned
}

const (
	// Up to eagerOnNode, two copies take less time than a single copy and its handshake.
	eagerOnNode = 16 << 10
	// shortOnNode fits a packet of every ring. No shorter message is worth timing or splitting.
	shortOnNode = 4 << 10
	maxOnNode   = 32 << 10 // of a payload, whose size must fit its header
)

func (l *ringLink) limits() (eager, payload int) {
	payload = min(len(l.out.bytes)/4, maxOnNode)
	return min(eagerOnNode, payload), payload
}

func (l *ringLink) put(h header, payload []byte) bool {
	out := &l.out
	s := &out.slots[out.packets%ringSlots]
	room, end := s.inline[:], out.position
	if len(payload) > len(room) {
		room, end = out.place(len(payload))
	}
	if !l.fits(end) {
		l.consumed = out.consumed.Load()
		if !l.fits(end) {
			return false
		}
	}
	l.starts[out.packets%ringSlots] = out.position
	copy(room, payload)
	s.header = h
	out.position = end
	out.packets++
	s.number.Store(out.packets)
	return true
}

// fits reports whether a slot is free, and the payloads up to end.
func (l *ringLink) fits(end int) bool {
	unread := l.out.packets - l.consumed
	return unread == 0 || unread < ringSlots && end-l.starts[l.consumed%ringSlots] <= len(l.out.bytes)
}

func (l *ringLink) next() (*header, []byte) {
	in := &l.in
	s := &in.slots[in.packets%ringSlots]
	if s.number.Load() <= in.packets {
		return nil, nil
	}
	size := int(s.header.size)
	if size <= len(s.inline) {
		l.nextEnd = in.position
		return &s.header, s.inline[:size]
	}
	payload, end := in.place(size)
	l.nextEnd = end
	return &s.header, payload
}

// pop spares most tiny messages the store of the count, which is a fence. The few slots that the
// sender then takes for unread hold no bytes of the ring, and cannot fill it.
func (l *ringLink) pop() {
	freesBytes := l.nextEnd != l.in.position
	l.in.position = l.nextEnd
	l.in.packets++
	if freesBytes || l.in.packets%(ringSlots/4) == 0 {
		l.in.consumed.Store(l.in.packets)
	}
}

func (l *ringLink) awaitPacket(polls int) int {
	const loadsInAPoll = 16 // about the time of Endpoint.advance
	number, seen := &l.in.slots[l.in.packets%ringSlots].number, l.in.packets
	for i := range polls * loadsInAPoll {
		if number.Load() > seen {
			return i / loadsInAPoll
		}
	}
	return polls
}

func (*ringLink) unsent() int { return 0 }

func (*ringLink) broken() error { return nil }
