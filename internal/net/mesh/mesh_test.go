package mesh

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/net/netif"
	"github.com/lockstep/lockstep/internal/settings/env"
)

func listen(t *testing.T, rank int, token Token) *Mesh {
	t.Helper()
	m, err := Listen(rank, token, netif.Loopback)
	require.NoError(t, err)
	t.Cleanup(func() { _ = m.Close() })
	return m
}

func TestAConnectionWaitsForItsHandler(t *testing.T) {
	token := NewToken()
	a, b := listen(t, 3, token), listen(t, 5, token)
	a.SetPeer(5, b.Address())
	conn, err := a.Dial(t.Context(), 5, Control)
	require.NoError(t, err)
	b.Handle(Control, func(rank int, conn net.Conn) {
		_, _ = conn.Write([]byte{byte(rank)})
		_ = conn.Close()
	})
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	require.Equal(t, []byte{3}, got)
	require.NoError(t, conn.Close())

	require.NoError(t, b.Close())
	_, err = a.Dial(t.Context(), 5, Control)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	_, err = a.Dial(t.Context(), 6, Control)
	require.ErrorContains(t, err, "rank 6 has no address")
}

func TestOnlyThatRankOfTheJobIsReached(t *testing.T) {
	token := NewToken()
	a := listen(t, 0, token)
	for _, wrong := range []*Mesh{listen(t, 1, NewToken()), listen(t, 2, token)} {
		wrong.Handle(Data, func(int, net.Conn) { t.Error("it served a caller that is not for it") })
		a.SetPeer(1, wrong.Address())
		_, err := a.Dial(t.Context(), 1, Data)
		require.ErrorContains(t, err, "cannot reach rank 1")
	}
}

func TestALaterAddressIsTried(t *testing.T) {
	token := NewToken()
	a := listen(t, 0, token)
	b, err := Listen(1, token, netip.MustParseAddr("127.0.0.3"))
	require.NoError(t, err)
	address := b.Address()
	address.Count, address.Addrs[0], address.Addrs[1] = 2, netip.MustParseAddr("127.0.0.2").As16(), address.Addrs[0]
	a.SetPeer(1, address)
	conn, err := a.Dial(t.Context(), 1, Data)
	require.NoError(t, err)
	require.NoError(t, conn.Close())
	require.NoError(t, b.Close())
}

func TestAnAddressThatBothHostsHaveIsPassedOver(t *testing.T) {
	address := func(addrs ...string) *Address {
		c := &Address{Port: 7, Count: uint16(len(addrs))}
		for i, a := range addrs {
			c.Addrs[i] = netip.MustParseAddr(a).As16()
		}
		return c
	}
	own := address("172.17.0.1", "10.0.0.1")
	require.Equal(t, []string{"10.0.0.2:7", "[fd00::2]:7"}, address("172.17.0.1", "10.0.0.2", "fd00::2").endpoints(own))
	require.Equal(t, []string{"172.17.0.1:7", "10.0.0.1:7"}, own.endpoints(own), "a rank on this host")
}

func TestTheInterfaceCanBeNamed(t *testing.T) {
	t.Setenv(string(env.SocketIfname), "lo")
	addrs, err := addresses(netip.Addr{})
	require.NoError(t, err)
	require.Equal(t, netif.Loopback, addrs[0])

	t.Setenv(string(env.SocketIfname), "nosuch0")
	_, err = addresses(netip.Addr{})
	require.ErrorContains(t, err, "LOCKSTEP_SOCKET_IFNAME=nosuch0 names no interface that is up and has an address; this host has lo")
}

func FuzzNoBytesAreAdmittedWithoutTheToken(f *testing.F) {
	f.Add(make([]byte, 100))
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		_, err := NewToken().respond(struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(sent), io.Discard}, 0)
		require.Error(t, err)
	})
}

// twoAddresses gives the address of a rank that listens on 127.0.0.3 another address before that.
func twoAddresses(port uint16) Address {
	return Address{Port: port, Count: 2, Addrs: [6][16]byte{netip.MustParseAddr("127.0.0.2").As16(), netip.MustParseAddr("127.0.0.3").As16()}}
}

// frozenAt takes connections, as the kernel does for a stopped process, and never answers.
func frozenAt(t *testing.T, address string) uint16 {
	t.Helper()
	l, err := net.Listen("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l.Addr().(*net.TCPAddr).AddrPort().Port()
}

func dialBriefly(t *testing.T, m *Mesh, rank int, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	conn, err := m.Dial(ctx, rank, Control)
	if err != nil {
		return err
	}
	return conn.Close()
}

func TestARefusalAtAnotherAddressDoesNotMakeAFrozenRankLost(t *testing.T) {
	a := listen(t, 0, NewToken())
	a.SetPeer(1, twoAddresses(frozenAt(t, "127.0.0.3:0")))
	err := dialBriefly(t, a, 1, 3*headStart)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NotErrorIs(t, err, syscall.ECONNREFUSED)
}

func TestTheAddressThatHasLedToAHostDecides(t *testing.T) {
	token := NewToken()
	a := listen(t, 0, token)
	b, err := Listen(1, token, netip.MustParseAddr("127.0.0.3"))
	require.NoError(t, err)
	a.SetPeer(1, twoAddresses(b.Address().Port))
	require.NoError(t, dialBriefly(t, a, 1, time.Minute))
	require.NoError(t, b.Close())

	// Another rank of that host has ended, and the first address now swallows connections.
	a.SetPeer(2, twoAddresses(frozenAt(t, "127.0.0.2:0")))
	start := time.Now()
	require.ErrorIs(t, dialBriefly(t, a, 2, 5*time.Second), syscall.ECONNREFUSED)
	require.Less(t, time.Since(start), 5*time.Second)
}
