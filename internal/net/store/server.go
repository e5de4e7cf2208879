package store

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"

	"github.com/lockstep/lockstep/internal/net/accept"
	"github.com/lockstep/lockstep/internal/net/ports"
)

// A Server holds a table of keys for clients that speak the protocol of PyTorch's
// TCPStore. It drops a client that breaks the protocol or a limit, and serves on.
type Server struct {
	listeners []net.Listener
	table     *table
	tokenKey  string // empty if anyone is served
	stop      context.CancelFunc
	running   sync.WaitGroup
}

// Listen starts a server on address, a host and a port; with port 0, package ports picks one.
// Unless token is empty, the server serves only clients that have it.
func Listen(address, token string) (*Server, error) {
	listener, err := listenOn(address)
	if err != nil {
		return nil, explainListen(address, err)
	}
	return serve([]net.Listener{listener}, token), nil
}

func listenOn(address string) (net.Listener, error) {
	if host, port, err := net.SplitHostPort(address); err == nil && port == "0" {
		return ports.Listen(host)
	}
	return net.Listen("tcp", address)
}

func serve(listeners []net.Listener, token string) *Server {
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{listeners: listeners, table: newTable(), stop: stop}
	if token != "" {
		s.tokenKey = tokenKey(token)
	}
	for _, listener := range listeners {
		accept.Start(&s.running, listener, func(conn net.Conn) {
			defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
			s.serveClient(conn)
		})
	}
	return s
}

// Addr returns the address on which the server listens.
func (s *Server) Addr() netip.AddrPort { return addrPort(s.listeners[0].Addr()) }

func addrPort(addr net.Addr) netip.AddrPort {
	a := addr.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(a.Addr().Unmap(), a.Port())
}

// Close drops all clients and frees the port.
func (s *Server) Close() error {
	var errs []error
	for _, listener := range s.listeners {
		if err := listener.Close(); err != nil && !errors.Is(err, net.ErrClosed) {
			errs = append(errs, fmt.Errorf("closing the store: %w", err))
		}
	}
	s.stop()
	s.running.Wait()
	return errors.Join(errs...)
}
