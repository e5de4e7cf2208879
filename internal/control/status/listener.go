package status

import (
	"context"
	"net"
	"sync"

	"github.com/lockstep/lockstep/internal/net/accept"
	"github.com/lockstep/lockstep/internal/proc"
)

// A Listener is the socket at which a rank answers its own user. It leaves no file behind.
type Listener struct {
	socket net.Listener
	cancel context.CancelFunc
	tasks  sync.WaitGroup
}

// Listen has s answer at a new socket.
func Listen(a Address, s *Surveyor) (*Listener, error) {
	socket, err := listenAbstract(a.name())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	l := &Listener{socket: socket, cancel: cancel}
	accept.Start(&l.tasks, socket, func(conn net.Conn) {
		if isOwnUser(conn) {
			s.Serve(ctx, conn)
		} else {
			_ = conn.Close() // nothing was read or written
		}
	})
	return l, nil
}

// isOwnUser reports whether the kernel vouches that this process's user is at the other end.
func isOwnUser(conn net.Conn) bool {
	socket, err := conn.(*net.UnixConn).SyscallConn()
	own := false
	return err == nil && socket.Control(func(fd uintptr) { own = proc.PeerIsOwnUser(int(fd)) }) == nil && own
}

// Close ends a listener, which may be nil, and its connections.
func (l *Listener) Close() {
	if l != nil {
		_ = l.socket.Close() // it only listens
		l.cancel()
		l.tasks.Wait()
	}
}
