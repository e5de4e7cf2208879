package tagged

import (
	"unsafe"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/mem/scratch"
)

const (
	// networkPacket is within the size that Open MPI sends over TCP without a handshake.
	networkPacket = 60 << 10
	sendWindow    = 8 // packets
)

// A networkLink is a link on a backend, which sees only staging memory. It posts a receive only
// when asked for a packet, so one that was sure to get a packet leaves none posted.
type networkLink struct {
	comm   backend.Messenger
	member int
	err    error

	out          [sendWindow]packet
	begun, ended int // sends
	in           packet
	arrived      []byte // the packet that next has returned
}

type packet struct {
	op     backend.Operation // nil unless it is under way
	buffer scratch.Staging
}

// headerOf returns the start of a packet, which is in aligned staging memory.
func headerOf(packet []byte) *header { return (*header)(unsafe.Pointer(&packet[0])) }

func (l *networkLink) limits() (eager, payload int) {
	return networkPacket - headerSize, networkPacket - headerSize
}

func (l *networkLink) put(h header, payload []byte) bool {
	if l.begun-l.ended == sendWindow && l.unsent() == sendWindow || l.err != nil {
		return false
	}
	p := &l.out[l.begun%sendWindow]
	data := p.buffer.Reserve(headerSize + len(payload))
	*headerOf(data) = h
	copy(data[headerSize:], payload)
	l.begun++
	p.op, l.err = l.comm.Send(data, l.member, backend.Tagged)
	return true
}

func (l *networkLink) unsent() int {
	for l.ended < l.begun && l.finished(&l.out[l.ended%sendWindow]) {
		l.out[l.ended%sendWindow].buffer.Release()
		l.ended++
	}
	return l.begun - l.ended
}

// finished reports whether p's operation has just ended well.
func (l *networkLink) finished(p *packet) (done bool) {
	if l.err == nil {
		done, l.err = p.op.Poll()
	}
	if !done || l.err != nil {
		return false
	}
	p.op = nil
	return true
}

func (l *networkLink) next() (*header, []byte) {
	if l.in.op == nil && l.err == nil {
		l.arrived = l.in.buffer.Reserve(networkPacket)
		l.in.op, l.err = l.comm.Recv(l.arrived, l.member, backend.Tagged)
	}
	if !l.finished(&l.in) {
		return nil, nil
	}
	h := headerOf(l.arrived)
	return h, l.arrived[headerSize:][:h.size]
}

func (l *networkLink) pop() { l.in.buffer.Release() }

func (*networkLink) awaitPacket(int) int { return 0 } // next is its only way to poll

func (l *networkLink) broken() error { return l.err }

// idle reports whether the backend has none of the link's memory.
func (l *networkLink) idle() bool { return l.unsent() == 0 && l.in.op == nil && l.err == nil }

func (l *networkLink) release() {
	l.in.buffer.Release()
	for i := range l.out {
		l.out[i].buffer.Release()
	}
}
