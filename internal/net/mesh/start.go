package mesh

import (
	"context"
	"net"
	"net/netip"

	"github.com/lockstep/lockstep/internal/net/accept"
)

// ListenAt is Listen for a library that has its own choice of address. The kernel picks the
// port, and no variable applies.
func ListenAt(rank int, token Token, at netip.Addr) (*Mesh, error) {
	listener, err := net.Listen("tcp", netip.AddrPortFrom(at, 0).String())
	if err != nil {
		return nil, err
	}
	m := start(rank, token, listener, []netip.Addr{at})
	m.anyPort = true
	return m, nil
}

// start serves a listener that peers reach at addrs.
func start(rank int, token Token, listener net.Listener, addrs []netip.Addr) *Mesh {
	m := &Mesh{rank: rank, token: token, listener: listener, peers: map[int]Address{}, routes: map[[6][16]byte]int{}, probes: map[[6][16]byte]*probe{}}
	m.own = Address{Port: uint16(listener.Addr().(*net.TCPAddr).Port), Count: uint16(len(addrs))}
	for i, a := range addrs {
		m.own.Addrs[i] = a.As16()
	}
	for i := range m.handlers {
		m.handlers[i].ready = make(chan struct{})
	}
	m.open, m.close = context.WithCancel(context.Background())
	accept.Start(&m.tasks, listener, m.serve)
	return m
}
