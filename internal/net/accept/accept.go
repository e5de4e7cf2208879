package accept

import (
	"errors"
	"net"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/proc/limits"
)

// Start serves each connection in a goroutine of running, until listener is closed.
func Start(running *sync.WaitGroup, listener net.Listener, serve func(net.Conn)) {
	running.Go(func() {
		var starved time.Time // since when a caller has waited for a descriptor
		for {
			conn, err := listener.Accept()
			switch {
			case !limits.OutOfFiles(err) || !hasCaller(listener):
				starved = time.Time{}
			case starved.IsZero():
				starved = time.Now()
			case time.Since(starved) > starvedAfter:
				reportStarved(err)
			}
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
