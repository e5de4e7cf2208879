package tcp

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/proc/linux"
)

const (
	// callLimit bounds the bytes of one system call. The calls are raw, so the scheduler
	// neither pays for them nor can stop them for the garbage collector.
	callLimit = 1 << 20
	// vectorLimit bounds the pieces of one system call.
	vectorLimit = 32
)

// A socket is a nonblocking connection that Go's network poller does not know.
type socket struct {
	fd int

	// The memory of the next read or write.
	vector [vectorLimit]unix.Iovec
	pieces int
	bytes  int

	watchingUnsent bool
}

// detach takes conn's connection away from the network poller, which would wake a thread
// for each packet. It closes conn.
func detach(conn net.Conn) (*socket, error) {
	defer conn.Close() //nolint:errcheck // the duplicate holds the connection
	source, ok := conn.(syscall.Conn)
	if !ok {
		return nil, fmt.Errorf("a %T has no file descriptor", conn)
	}
	raw, err := source.SyscallConn()
	if err != nil {
		return nil, err
	}
	s := new(socket)
	var dupErr error
	err = raw.Control(func(fd uintptr) { s.fd, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err = cmp.Or(err, dupErr); err != nil {
		return nil, err
	}
	// Go's keepalive would give a silent host up after 150 s, before the program's timeouts do.
	const mostKeepAlives = 127
	err = errors.Join(
		unix.SetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		unix.SetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT, mostKeepAlives))
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// add appends as much of b to the next call as fits, and reports whether more would.
func (s *socket) add(b []byte) (room bool) {
	size := min(len(b), callLimit-s.bytes)
	if size > 0 && s.pieces < vectorLimit {
		s.vector[s.pieces].Base = &b[0]
		s.vector[s.pieces].SetLen(size)
		s.pieces++
		s.bytes += size
	}
	return s.pieces < vectorLimit && s.bytes < callLimit
}

// write sends from what was added. all says that the kernel took all of it.
func (s *socket) write() (n int, all bool, err error) {
	s.watchUnsent(false)
	return s.transfer(unix.SYS_SENDMSG)
}

// read receives into what was added. all says that it is full, so more may be waiting.
func (s *socket) read() (n int, all bool, err error) { return s.transfer(unix.SYS_RECVMSG) }

// transfer is writev or readv, in the form that raises no SIGPIPE.
func (s *socket) transfer(call uintptr) (n int, all bool, err error) {
	message := unix.Msghdr{Iov: &s.vector[0]}
	message.SetIovlen(s.pieces)
	// The kernel uses the pointers only during the call, and s.vector keeps their memory alive.
	moved, _, errno := unix.RawSyscall(call, uintptr(s.fd), uintptr(unsafe.Pointer(&message)), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	offered := s.bytes
	clear(s.vector[:s.pieces])
	s.pieces, s.bytes = 0, 0
	switch {
	case errno == unix.EAGAIN || errno == unix.EINTR:
		return 0, false, nil
	case errno != 0:
		return 0, false, errno
	case moved == 0:
		return 0, false, io.EOF
	}
	return int(moved), int(moved) == offered, nil
}

// unsent returns how many of the written bytes the kernel has not yet transmitted.
func (s *socket) unsent() int { return linux.Unsent(s.fd) }

// unacknowledged returns how many of the written bytes the peer's kernel may lack.
func (s *socket) unacknowledged() int { return linux.Unacknowledged(s.fd) }

// watchUnsent makes POLLOUT mean that nothing is unsent. That also holds back writes, so
// each write turns it off.
func (s *socket) watchUnsent(on bool) {
	if on == s.watchingUnsent {
		return
	}
	s.watchingUnsent = on
	lowWater := 0 // the system's default
	if on {
		lowWater = 1
	}
	_ = unix.SetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, lowWater) // without it a sleeper only wakes early
}

func (s *socket) close() { _ = unix.Close(s.fd) } // the descriptor is gone either way
