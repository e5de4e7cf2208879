package tcp_test

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/backend/oob"
	"github.com/lockstep/lockstep/internal/backend/tcp"
	"github.com/lockstep/lockstep/internal/backend/tcp/tcptest"
	"github.com/lockstep/lockstep/internal/control"
)

type comm interface {
	backend.Comm
	backend.Messenger
	backend.Exchanger
	backend.Canceler
	control.Sleeper
}

func connect(t testing.TB, backends []*tcp.Backend, id uint32, ranks ...int) (comms []comm) {
	t.Helper()
	for _, rank := range ranks {
		c, err := backends[rank].Connect(t.Context(), ranks, id)
		require.NoError(t, err)
		comms = append(comms, c.(comm))
	}
	return comms
}

func finish(op backend.Operation, err error) error {
	for done := false; err == nil && !done; time.Sleep(50 * time.Microsecond) {
		done, err = op.Poll()
	}
	return err
}

func TestCollectivesAtEverySize(t *testing.T) {
	backends := tcptest.Open(t, 7)
	for size := 1; size <= len(backends); size++ {
		for _, block := range []int{0, 3, 20_000} {
			members := []int{4, 0, 6, 2, 5, 1, 3}[:size]
			comms := connect(t, backends, uint32(block), members...)
			part := func(from, to int) []byte { return bytes.Repeat([]byte{byte(16*from + to)}, block) }
			errs := make([]error, size)
			var wg sync.WaitGroup
			for rank, c := range comms {
				wg.Go(func() {
					var all, sent, wanted []byte
					for peer := range size {
						all, sent, wanted = append(all, part(peer, 0)...), append(sent, part(rank, peer)...), append(wanted, part(peer, rank)...)
					}
					check := func(name string, got, want []byte, err error) {
						if err != nil || !bytes.Equal(got, want) {
							errs[rank] = fmt.Errorf("%s of %d bytes is wrong on rank %d of %d: %w", name, block, rank, size, err)
						}
					}
					channel := oob.New(t.Context(), c, rank, members)
					got := make([]byte, size*block)
					check("AllGather", got, all, channel.AllGather(got, part(rank, 0)))
					got, err := channel.AllToAll(sent)
					check("AllToAll", got, wanted, err)
					for root := range size {
						buf := part(rank, 1)
						check("Broadcast", buf, part(root, 1), channel.Broadcast(buf, root))
					}
				})
			}
			wg.Wait()
			require.NoError(t, errors.Join(errs...))
		}
	}
}

func TestMessages(t *testing.T) {
	backends := tcptest.Open(t, 2)
	one, other := connect(t, backends, 1, 0, 1), connect(t, backends, 2, 0, 1)
	buf := make([]byte, 1<<20)

	// A large message is not done before it is taken, and holds up no other stream.
	large, err := one[0].Send(bytes.Repeat([]byte{9}, len(buf)), 1, backend.Messages)
	require.NoError(t, err)
	require.NoError(t, finish(one[0].Send([]byte{1}, 1, backend.Collectives)))
	require.NoError(t, finish(other[0].Send([]byte{2}, 1, backend.Messages)))
	require.NoError(t, finish(other[1].Recv(buf, 0, backend.Messages)))
	require.NoError(t, finish(one[1].Recv(buf[1:], 0, backend.Collectives)))
	require.Equal(t, []byte{2, 1, 0}, buf[:3])
	done, err := large.Poll()
	require.NoError(t, err)
	require.False(t, done)
	require.NoError(t, finish(one[1].Recv(buf, 0, backend.Messages)))
	require.NoError(t, finish(large, nil))
	require.Equal(t, len(buf), bytes.Count(buf, []byte{9}))

	require.NoError(t, finish(one[0].Send([]byte{1, 2}, 1, backend.Messages)))
	require.ErrorContains(t, finish(one[1].Recv(buf[:1], 0, backend.Messages)), "a message of 2 bytes came for a buffer of 1")
	require.EqualValues(t, 9, buf[1])

	// What a rank sent before it closed still arrives. After that, it is known to be gone.
	require.NoError(t, finish(one[0].Send([]byte{5}, 1, backend.Messages)))
	require.NoError(t, backends[0].Close())
	require.NoError(t, finish(one[1].Recv(buf, 0, backend.Messages)))
	require.EqualValues(t, 5, buf[0])
	require.ErrorContains(t, finish(one[1].Recv(buf, 0, backend.Messages)), "the connection to rank 0 is broken")
	require.ErrorContains(t, finish(one[1].Send(buf, 0, backend.Messages)), "the connection to rank 0 is broken")
}

func TestSmallMessagesDoNotPileUp(t *testing.T) {
	pair := connect(t, tcptest.Open(t, 2), 1, 0, 1)
	ends := func(op backend.Operation, err error) bool {
		require.NoError(t, err)
		for limit := time.Now().Add(2 * time.Second); time.Now().Before(limit); {
			done, err := op.Poll()
			require.NoError(t, err)
			if done {
				return true
			}
			time.Sleep(50 * time.Microsecond)
		}
		return false
	}
	buf := make([]byte, 1)

	// While the receiver keeps up, no Send waits for its Recv.
	for range 3000 {
		require.True(t, ends(pair[0].Send(buf, 1, backend.Messages)))
		require.True(t, ends(pair[1].Recv(buf, 0, backend.Messages)))
	}

	var last backend.Operation
	var err error
	sent := 0
	for ok := true; ok; sent++ {
		require.Less(t, sent, 3000, "the sender was never held back")
		last, err = pair[0].Send([]byte{byte(sent)}, 1, backend.Messages)
		ok = ends(last, err)
	}
	for i := range sent {
		require.True(t, ends(pair[1].Recv(buf, 0, backend.Messages)))
		require.Equal(t, byte(i), buf[0])
	}
	require.True(t, ends(last, nil))
}
