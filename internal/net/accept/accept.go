package accept

import (
	"errors"
	"net"
	"sync"
	"time"
)

// Start serves each connection in a goroutine of running, until listener is closed.
func Start(running *sync.WaitGroup, listener net.Listener, serve func(net.Conn)) {
	running.Go(func() {
		for {
			conn, err := listener.Accept()
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil: // out of descriptors, until a client leaves
				time.Sleep(10 * time.Millisecond)
			default:
				running.Go(func() { serve(conn) })
			}
		}
	})
}
