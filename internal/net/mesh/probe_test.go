package mesh

import (
	"fmt"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/net/netif"
)

// stoppedListener returns the port of a listener that accepts nothing, and has room for one caller.
func stoppedListener(t *testing.T) int {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, syscall.Close(fd)) })
	require.NoError(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: netif.Loopback.As4()}))
	require.NoError(t, syscall.Listen(fd, 0))
	bound, err := syscall.Getsockname(fd)
	require.NoError(t, err)
	return bound.(*syscall.SockaddrInet4).Port
}

func TestTheHostOfAStoppedRankAnswers(t *testing.T) {
	t.Parallel()
	var meshes []*Mesh
	for _, fullBacklog := range []bool{false, true} {
		m, err := ListenAt(0, NewToken(), netif.Loopback)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, m.Close()) })
		peer := m.Address()
		peer.Port = uint16(stoppedListener(t))
		m.SetPeer(1, peer)
		meshes = append(meshes, m)
		if fullBacklog {
			endpoint := fmt.Sprint("127.0.0.1:", peer.Port)
			conn, err := net.Dial("tcp", endpoint)
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, conn.Close()) })
			_, err = net.DialTimeout("tcp", endpoint, 200*time.Millisecond)
			require.ErrorContains(t, err, "timeout")
		}
	}
	for start := time.Now(); time.Since(start) < 5*probeEvery; time.Sleep(50 * time.Millisecond) {
		for i, m := range meshes {
			require.Less(t, m.HostSilence(1), (1+keepAlives)*probeEvery, i)
		}
	}
}
