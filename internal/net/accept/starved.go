package accept

import (
	"context"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/proc/limits"
)

// starvedAfter is how long a caller may wait for want of a descriptor before that is reported.
const starvedAfter = time.Second

// watchers holds the cancel functions of UntilStarved. Descriptors belong to the process,
// so they hear of all its listeners.
var watchers sync.Map

// UntilStarved returns a context that also ends when a listener of this process has kept a
// caller waiting for want of descriptors. The caller itself only sees silence.
func UntilStarved(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	watchers.Store(&cancel, nil)
	return ctx, func() {
		watchers.Delete(&cancel)
		cancel(nil)
	}
}

func reportStarved(err error) {
	err = fmt.Errorf("%w; %s", err, limits.FilesRemedy(err))
	watchers.Range(func(cancel, _ any) bool {
		(*cancel.(*context.CancelCauseFunc))(err)
		return true
	})
}

// hasCaller reports whether a connection waits. With no descriptor free, accept fails even if none does.
func hasCaller(listener net.Listener) (waiting bool) {
	socket, ok := listener.(syscall.Conn)
	if !ok {
		return true
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // it fails if the listener is closed
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			waiting = ready > 0
		})
	}
	return waiting
}
