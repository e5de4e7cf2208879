//go:build gloo && cgo && linux

package gloo

// #include "shim.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/backend/oob"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/net/accept"
	"github.com/lockstep/lockstep/internal/net/mesh"
	"github.com/lockstep/lockstep/internal/proc/limits"
)

// Gloo 0.5 takes the first caller at a port for its peer, be that a port scanner. So the
// members connect through package mesh, which checks a token, and hand Gloo the sockets.

// connectLimit bounds the making of one connection. All members have just met by then.
const connectLimit = 30 * time.Second

// A caller is a connection from a world rank.
type caller struct {
	rank int
	conn net.Conn
}

// connect gives c a socket to each peer. All members call it, and each dials those before it.
func (c *messenger) connect(ctx context.Context, m *oob.Channel, ip netip.Addr) error {
	ctx, cancel := accept.UntilStarved(ctx)
	defer cancel()
	token := mesh.NewToken()
	if err := m.Broadcast(token[:], 0); err != nil {
		return err
	}
	own, err := mesh.ListenAt(c.ranks[c.rank], token, ip)
	if err == nil {
		defer own.Close() //nolint:errcheck // it only listens
	} else {
		err = cannotListen(ip, err)
	}
	if err := m.Agree(err); err != nil {
		return err
	}
	callers := make(chan caller)
	own.Handle(mesh.Data, func(rank int, conn net.Conn) {
		select {
		case callers <- caller{rank, conn}:
		case <-ctx.Done():
			_ = conn.Close() // nothing was sent on it
		}
	})
	addresses, err := control.AllGatherValues(m, own.Address())
	if err != nil {
		return err
	}
	if err := m.Agree(c.dialPeers(ctx, own, addresses)); err != nil {
		return err
	}
	// This also keeps a quick member from closing while another still connects.
	return m.Agree(c.acceptPeers(ctx, callers))
}

func cannotListen(ip netip.Addr, err error) error {
	return fmt.Errorf("cannot listen on %v: %w; %s", ip, err, remedy(err))
}

func remedy(err error) string {
	if limits.OutOfFiles(err) {
		return limits.FilesRemedy(err)
	}
	return "set " + interfaceVariable + " to an interface that all hosts can reach"
}

func (c *messenger) dialPeers(ctx context.Context, own *mesh.Mesh, addresses []mesh.Address) error {
	for peer, rank := range c.ranks[:c.rank] {
		own.SetPeer(rank, addresses[peer])
		attempt, cancel := context.WithTimeout(ctx, connectLimit)
		conn, err := own.Dial(attempt, rank, mesh.Data)
		cancel()
		if err != nil {
			return cmp.Or(context.Cause(ctx), fmt.Errorf("%w; %s", err, remedy(err)))
		}
		if err := c.adopt(peer, conn); err != nil {
			return err
		}
	}
	return nil
}

func (c *messenger) acceptPeers(ctx context.Context, callers <-chan caller) error {
	for range c.ranks[c.rank+1:] {
		select {
		case from := <-callers:
			if err := c.adopt(slices.Index(c.ranks, from.rank), from.conn); err != nil {
				return err
			}
		case <-time.After(connectLimit):
			return errors.New("a peer has connected, but its connection has not arrived")
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// adopt gives Gloo a copy of conn's socket, and closes conn.
func (c *messenger) adopt(peer int, conn net.Conn) error {
	socket := conn.(*net.TCPConn)
	raw, err := socket.SyscallConn()
	if err == nil {
		var refusal error
		err = raw.Control(func(fd uintptr) { refusal = takeError(C.lockstep_gloo_adopt(c.mesh, C.int(peer), C.int(fd))) })
		err = cmp.Or(err, refusal)
	}
	if err = errors.Join(err, conn.Close()); err != nil {
		return fmt.Errorf("cannot open a socket for each of %d peers: %w; check ulimit -n", len(c.ranks)-1, err)
	}
	return nil
}
