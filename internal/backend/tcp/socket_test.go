package tcp

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestKeepAliveOutlastsTheDefaultTimeout(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close() //nolint:errcheck // the test is over
	conn, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	s, err := detach(conn)
	require.NoError(t, err)
	defer s.close()
	count, err := unix.GetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT)
	require.NoError(t, err)
	seconds, err := unix.GetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL)
	require.NoError(t, err)
	require.Greater(t, time.Duration(count*seconds)*time.Second, 30*time.Minute)
}
