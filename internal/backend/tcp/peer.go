package tcp

import (
	"fmt"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// callsPerTurn bounds the reads, and the writes, for which a caller holds a peer's lock.
	callsPerTurn = 4
	// closingReads is enough to discard a full receive buffer.
	closingReads = 512
)

// A peer is the connection to one rank.
type peer struct {
	backend *Backend
	rank    int

	mu     sync.Mutex    // guards the rest, and the links
	socket *socket       // nil before the connection is made, and after it has ended
	dialed chan struct{} // nil until this rank dials; closed when that is over
	err    error         // why the connection has ended
	links  map[groupKey]*link
	out    outbound
	in     inbound

	// polls counts the reads by callers, and pollsSeen is what the background last saw of it.
	polls, pollsSeen uint64
}

// join returns a Comm's link.
func (p *peer) join(group groupKey, w *waker) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.link(group)
	if l == nil {
		l = &link{peer: p, err: errBackendClosed}
	}
	l.waker = w
	return l
}

// link returns a group's link, or nil if the group is closed. It need not be open yet.
func (p *peer) link(group groupKey) *link {
	l := p.links[group]
	if l == nil && !p.backend.isClosed(group) {
		l = &link{peer: p, group: group}
		p.links[group] = l
	}
	return l
}

// pollEntry returns what to wait for until the connection can advance.
func (p *peer) pollEntry() unix.PollFd {
	entry := unix.PollFd{Fd: int32(p.socket.fd), Events: unix.POLLIN}
	if p.out.frames.len() > 0 || p.out.inKernel.len() > 0 {
		p.socket.watchUnsent(p.out.frames.len() == 0)
		entry.Events |= unix.POLLOUT
	}
	return entry
}

// fail ends the connection and all requests. Messages that came whole can still be received.
func (p *peer) fail(cause error) {
	if p.err != nil {
		return
	}
	p.err = fmt.Errorf("the connection to rank %d is broken: %w", p.rank, cause)
	if p.socket != nil {
		p.finishTransmitted() // the peer may have left because it has all it needs
		p.socket.close()
		p.socket = nil
		p.backend.waker.wake() // a ppoll keeps the socket open
	}
	finishAll(&p.out.frames, p.err)
	finishAll(&p.out.inKernel, p.err)
	for _, l := range p.links {
		p.abandonFrame(l, p.err)
		l.failWaiting(p.err)
	}
}

// closeIfDelivered takes one step towards the connection's end, and returns how many bytes
// are still owed to the peer.
func (p *peer) closeIfDelivered() (undelivered int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.links {
		l.close(errBackendClosed)
	}
	// The peer may be closing too, and waiting for room.
	p.readSome(closingReads)
	p.flush()
	if p.socket != nil {
		undelivered = p.undelivered()
	}
	if undelivered == 0 {
		p.fail(errBackendClosed)
	}
	return undelivered
}
