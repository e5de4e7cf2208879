package tcp

import (
	"math/bits"
	"sync"

	"github.com/lockstep/lockstep/internal/backend"
)

// An earlyMessage is one that began to arrive before its receive was posted.
type earlyMessage struct {
	header
	buffer []byte // its length is a power of two, and may be less than size until all has come
}

// spareMessages holds, at index i, unused messages with buffers of 1<<i bytes.
var spareMessages [bits.UintSize]sync.Pool

func sizeClass(size int) int { return bits.Len(uint(max(size, 1) - 1)) }

// newEarlyMessage returns a message with room for at least so many bytes.
func (p *peer) newEarlyMessage(h header, room int) *earlyMessage {
	class := sizeClass(room)
	m, ok := spareMessages[class].Get().(*earlyMessage)
	if !ok {
		m = &earlyMessage{buffer: make([]byte, 1<<class)}
	}
	m.header = h
	p.in.buffered += m.footprint()
	return m
}

// hasEarly reports whether a group has an early message on a channel.
func (p *peer) hasEarly(group groupKey, ch backend.Channel) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.links[group]
	return l != nil && l.early[ch].len() > 0
}

// grow gives m room for its whole payload.
func (p *peer) grow(m *earlyMessage) {
	other := p.newEarlyMessage(m.header, m.size)
	copy(other.buffer, m.buffer)
	m.buffer, other.buffer = other.buffer, m.buffer
	p.release(other)
}

func (p *peer) release(m *earlyMessage) {
	p.in.buffered -= m.footprint()
	spareMessages[sizeClass(len(m.buffer))].Put(m)
}

// footprint is about the memory that m takes, which an empty message does too.
func (m *earlyMessage) footprint() int {
	const bookkeeping = 80
	return len(m.buffer) + bookkeeping
}
