package segment

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/proc"
	"github.com/lockstep/lockstep/internal/proc/poll"
)

// A process cannot look into /proc/PID/fd of one in another user namespace, and Apptainer
// gives each rank its own. So a creator also hands its segments over on a Unix socket, to
// processes of its own user that have the ticket. The socket is abstract: it leaves no file.

// handoverLimit is how long either side waits for the other.
const handoverLimit = 30 * time.Second

// offered are the open segments that this process has created. It listens while there are any.
var offered struct {
	sync.Mutex
	fds      map[[16]byte]int // by token
	listener *net.UnixListener
}

const nameLength = 6

// socketName is this process's.
var socketName = sync.OnceValue(func() []byte {
	name := make([]byte, nameLength)
	_, _ = rand.Read(name) // it never fails
	return name
})

func socketAddress(token [16]byte) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@lockstep-segments-%x", token[:nameLength])}
}

// offer does nothing if it cannot listen, since /proc may still serve.
func offer(token [16]byte, fd int) {
	offered.Lock()
	defer offered.Unlock()
	if offered.listener == nil {
		listener, err := net.ListenUnix("unix", socketAddress(token))
		if err != nil {
			return
		}
		offered.listener, offered.fds = listener, map[[16]byte]int{}
		go serve(listener)
	}
	offered.fds[token] = fd
}

func withdraw(token [16]byte) {
	offered.Lock()
	defer offered.Unlock()
	delete(offered.fds, token)
	if offered.listener != nil && len(offered.fds) == 0 {
		_ = offered.listener.Close() // it only listens
		offered.listener = nil
	}
}

func serve(listener *net.UnixListener) {
	for {
		conn, err := listener.AcceptUnix()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // out of descriptors
			time.Sleep(10 * time.Millisecond)
		default:
			go handOver(conn)
		}
	}
}

// handOver answers a token with its segment. The peer takes silence for a refusal.
func handOver(conn *net.UnixConn) {
	defer conn.Close() //nolint:errcheck // the peer has what was written
	var token [16]byte
	if conn.SetDeadline(time.Now().Add(handoverLimit)) != nil || !isOwnUser(conn) {
		return
	}
	if _, err := io.ReadFull(conn, token[:]); err != nil {
		return
	}
	if fd, err := reopen(token); err == nil {
		_, _, _ = conn.WriteMsgUnix([]byte{0}, unix.UnixRights(fd), nil)
		_ = unix.Close(fd)
	}
}

func isOwnUser(conn *net.UnixConn) (own bool) {
	raw, err := conn.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) { own = proc.PeerIsOwnUser(int(fd)) }) == nil && own
}

// reopen opens an offered segment anew. A copy of the descriptor would share its locks.
func reopen(token [16]byte) (int, error) {
	offered.Lock()
	defer offered.Unlock()
	fd, found := offered.fds[token]
	if !found {
		return 0, os.ErrNotExist
	}
	return unix.Open(fmt.Sprint("/proc/self/fd/", fd), unix.O_RDWR|unix.O_CLOEXEC, 0)
}

// receive asks a segment's creator for it.
func receive(t Ticket) (fd int, err error) {
	conn, err := dialCreator(t)
	if err != nil {
		return 0, err
	}
	defer conn.Close() //nolint:errcheck // the answer has been read
	if !isOwnUser(conn) {
		return 0, errors.New("its socket belongs to another user")
	}
	if err := conn.SetDeadline(time.Now().Add(handoverLimit)); err != nil {
		return 0, err
	}
	if _, err := conn.Write(t.Token[:]); err != nil {
		return 0, err
	}
	rights := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := conn.ReadMsgUnix(make([]byte, 1), rights)
	if err != nil {
		return 0, err
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(rights[:n]); len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	if len(fds) != 1 {
		return 0, errors.New("its creator has not sent it")
	}
	return fds[0], nil
}

// dialCreator tries again while the socket's queue is full.
func dialCreator(t Ticket) (conn *net.UnixConn, err error) {
	poll.For(handoverLimit, func() bool {
		conn, err = net.DialUnix("unix", nil, socketAddress(t.Token))
		return !errors.Is(err, unix.EAGAIN)
	})
	return conn, err
}
