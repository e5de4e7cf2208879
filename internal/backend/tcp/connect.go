package tcp

import (
	"cmp"
	"context"
	"io"
	"net"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/net/mesh"
)

// Either rank may dial, and uses its connection only once the other has accepted it with
// one byte. If both dial, the lower rank's connection wins. That rank closes the other
// one only when its own dial is over, so the higher rank by then has the winner.

// dialFor starts to connect, unless that has been done. A receive dials too, and so finds
// out if its peer is dead, but not before this rank knows all addresses.
func (p *peer) dialFor(m *backend.Message) {
	if p.dialed != nil || p.err != nil || !m.Send && !p.backend.met.Load() {
		return
	}
	p.dialed = make(chan struct{})
	if !p.backend.spawn(p.dial) {
		close(p.dialed)
		p.fail(errBackendClosed)
	}
}

func (p *peer) dial() {
	defer close(p.dialed)
	s, err := p.backend.dial(p.rank)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case err == nil:
		p.adopt(s)
	case p.socket == nil:
		p.fail(err)
	}
}

func (b *Backend) dial(rank int) (*socket, error) {
	conn, err := b.mesh.Dial(b.open, rank, mesh.Data)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(b.open, func() { _ = conn.Close() })()
	var accepted [1]byte
	if _, err := io.ReadFull(conn, accepted[:]); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return detach(conn)
}

// accept takes a connection that the peer has dialed, or closes it.
func (p *peer) accept(conn net.Conn) {
	p.mu.Lock()
	if p.dialed != nil && p.backend.place.Rank < p.rank {
		p.mu.Unlock()
		<-p.dialed
		_ = conn.Close()
		return
	}
	defer p.mu.Unlock()
	if p.socket != nil || p.err != nil {
		_ = conn.Close()
		return
	}
	s, err := detach(conn)
	if err != nil {
		p.fail(err)
		return
	}
	s.add([]byte{1})
	if _, all, err := s.write(); !all {
		s.close()
		p.fail(cmp.Or(err, io.ErrShortWrite))
		return
	}
	p.adopt(s)
}

// adopt makes s the connection, and tells those who sleep without it.
func (p *peer) adopt(s *socket) {
	if p.socket != nil || p.err != nil {
		s.close()
		return
	}
	p.socket, p.in.staging = s, make([]byte, stagingSize)
	p.flush()
	p.backend.waker.wake()
	for _, l := range p.links {
		if l.unfinished > 0 {
			l.waker.wake()
		}
	}
}
