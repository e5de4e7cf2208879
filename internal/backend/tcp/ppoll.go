package tcp

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/proc/linux"
)

// forever is the timeout of a wait that has none.
const forever time.Duration = -1

// ppoll blocks the thread until a descriptor in set is ready, and reports whether one is.
// It may return early, for a signal.
func ppoll(set []unix.PollFd, timeout time.Duration) bool {
	var limit *unix.Timespec
	if timeout != forever {
		spec := unix.NsecToTimespec(int64(timeout))
		limit = &spec
	}
	ready, _ := linux.Ppoll(set, limit)
	return ready > 0
}

// park is ppoll for a long wait. Each blocking system call makes the runtime's monitor
// thread spin for up to 10 ms, which adds up to 2% of a core. So this parks the goroutine
// in the network poller, on an epoll of the set. It is slower to wake, and allocates.
func park(set []unix.PollFd, timeout time.Duration) bool {
	ready, err := awaitEpoll(set, timeout)
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		return ppoll(set, timeout)
	}
	return ready
}

func awaitEpoll(set []unix.PollFd, timeout time.Duration) (ready bool, err error) {
	epoll, err := linux.Epoll(set)
	if err != nil {
		return false, err
	}
	defer epoll.Close() //nolint:errcheck // it holds no data
	if err := epoll.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return false, err
	}
	raw, err := epoll.SyscallConn()
	if err != nil {
		return false, err
	}
	err = raw.Read(func(uintptr) bool {
		ready = ppoll(set, 0)
		return ready
	})
	return ready, err
}
