package store

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/settings/env"
)

func started(t *testing.T, token string) (context.Context, *Server) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	s, err := Listen("127.0.0.1:0", token)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return ctx, s
}

func dialled(ctx context.Context, t *testing.T, s *Server, token string) *Client {
	c, err := Dial(ctx, s.Addr().String(), token)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func send(t *testing.T, s *Server, request []byte) net.Conn {
	conn, err := net.Dial("tcp", s.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
	_, _ = conn.Write(request) // the server may have hung up already
	return conn
}

// requireDropped returns what the server said before it hung up.
func requireDropped(t *testing.T, s *Server, request []byte) []byte {
	reply, err := io.ReadAll(send(t, s, request))
	if err != nil {
		require.ErrorContains(t, err, "connection reset")
	}
	return reply
}

func TestServerSurvivesGarbage(t *testing.T) {
	ctx, s := started(t, "")
	c := dialled(ctx, t, s, "")
	require.NoError(t, c.Set(ctx, "text", []byte("abc")))
	require.NoError(t, c.Set(ctx, "full", make([]byte, maxValue)))

	noise := make([]byte, 1<<16)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // it cannot fail
	for _, request := range [][]byte{[]byte("GET / HTTP/1.1\r\n\r\n"), noise, {opValidate, 1, 2, 3, 4}, keyed(opGet, "text")} {
		require.Empty(t, requireDropped(t, s, request))
	}
	for _, request := range []message{
		{200},
		message{opSet}.number(-1),
		message{opSet}.number(maxKey + 1),
		keyed(opSet, "text").number(maxValue + 1),
		message{opWait}.number(maxKeys + 1),
		message{opMultiSet}.number(1 << 62),
		keyed(opAdd, "text").number(1),
		keyed(opAppend, "full").text("x"),
	} {
		require.Empty(t, requireDropped(t, s, append(validation(), request...)))
	}

	// Nor do clients that stall, or never read, hold up the others.
	send(t, s, nil)
	send(t, s, append(validation(), keyed(opSet, "text").number(maxValue)...))
	send(t, s, slices.Concat(validation(), listed(opWait, "late"), slices.Repeat(keyed(opGet, "full"), 8)))
	require.NoError(t, c.Set(ctx, "late", nil))
	value, err := dialled(ctx, t, s, "").Get(ctx, "text")
	require.NoError(t, err)
	require.Equal(t, "abc", string(value))
}

func TestToken(t *testing.T) {
	ctx, s := started(t, "secret")
	c := dialled(ctx, t, s, "secret")
	require.NoError(t, c.Set(ctx, "key", []byte("value")))
	for _, wrong := range []string{"", "Secret", "secret2"} {
		_, err := Dial(ctx, s.Addr().String(), wrong)
		require.ErrorContains(t, err, string(env.StoreToken))
	}
	for op := range opBarrier + 1 {
		if op != opPing {
			require.Empty(t, requireDropped(t, s, append(validation(), keyed(op, "key").text("other")...)), op)
		}
	}
	require.Equal(t, "value", string(s.table.get("/key")))
	require.ElementsMatch(t, []string{"/key", clientsKey}, s.table.keys())
}

func TestTableIsBounded(t *testing.T) {
	table := newTable()
	table.room = 1000
	for range 100 { // what is replaced or removed is given back
		_, err := table.update("a", setTo(make([]byte, 400)))
		require.NoError(t, err)
		require.NoError(t, table.push("q", make([]byte, 400)))
		require.ErrorIs(t, table.push("q", make([]byte, 400)), errFull)
		_, err = table.update("b", setTo(make([]byte, 400)))
		require.ErrorIs(t, err, errFull)
		table.pop("q")
	}
	table.remove("a")
	require.Equal(t, 1000, table.room)
}

// A wait that ends just as its key arrives must leave the connection in step.
func TestCancelledWaits(t *testing.T) {
	ctx, s := started(t, "")
	getter, setter := dialled(ctx, t, s, ""), dialled(ctx, t, s, "")
	for i := range int64(300) {
		brief, cancel := context.WithTimeout(ctx, time.Duration(i)*time.Microsecond)
		var setting sync.WaitGroup
		setting.Go(func() { _ = setter.Set(ctx, entryKey(i), []byte(entryKey(i))) }) // the Get below shows it
		if _, err := getter.Get(brief, entryKey(i)); err != nil {
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
		cancel()
		setting.Wait()
		value, err := getter.Get(ctx, entryKey(i))
		require.NoError(t, err)
		require.Equal(t, entryKey(i), string(value))
	}
	require.NoError(t, s.Close())
	require.Empty(t, s.table.watches)
	_, err := getter.Get(ctx, "key")
	require.ErrorIs(t, err, errLost)
}

// A recording is a connection whose other end has said all that it will.
type recording struct {
	net.Conn
	said []byte
}

func (r *recording) Read(p []byte) (int, error) {
	if len(r.said) == 0 {
		return 0, io.EOF
	}
	n := copy(p, r.said)
	r.said = r.said[n:]
	return n, nil
}

func (*recording) Write(p []byte) (int, error) { return len(p), nil }
func (*recording) Close() error                { return nil }
func (*recording) SetDeadline(time.Time) error { return nil }

func FuzzServer(f *testing.F) {
	for op := range opBarrier + 1 {
		f.Add([]byte(slices.Concat(keyed(opSet, "a").text("1"), keyed(op, "a").text("1").text("2"))))
		f.Add([]byte(slices.Concat(listed(op, "a"), message{opCancelWait})))
	}
	f.Fuzz(func(t *testing.T, requests []byte) {
		open, guarded := &Server{table: newTable()}, &Server{table: newTable(), tokenKey: tokenKey("secret")}
		for _, s := range []*Server{open, guarded} {
			s.serveClient(&recording{said: append(validation(), requests...)})
		}
		require.Equal(t, maxTable, guarded.table.room)
		require.Empty(t, open.table.watches)
		require.LessOrEqual(t, maxTable-open.table.room, 20*len(requests))
	})
}

func FuzzClient(f *testing.F) {
	f.Add([]byte(message{ready}.text("value")))
	f.Add([]byte(message{ready}.number(-1)))
	f.Fuzz(func(t *testing.T, replies []byte) {
		if value, err := newClient(&recording{said: replies}).Get(t.Context(), "key"); err == nil {
			reply := message{ready}.bytes(value)
			require.Equal(t, []byte(reply), replies[:len(reply)])
		}
	})
}
