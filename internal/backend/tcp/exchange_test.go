package tcp_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/backend/tcp/tcptest"
	"github.com/lockstep/lockstep/internal/proc/poll"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// patience is so long that only a lost wake-up or a deadlock uses it up.
const patience = 30 * time.Second

// await polls an operation, and sleeps whenever that has not ended it.
func await(c comm, op backend.Operation, err error) error {
	for start := time.Now(); err == nil; c.Sleep(patience) {
		if time.Since(start) >= patience {
			return errors.New("the operation is stuck")
		}
		var done bool
		done, err = op.Poll()
		if done || err != nil {
			break
		}
	}
	return err
}

func exchange(c comm, messages ...backend.Message) error {
	op, err := c.Exchange(messages, backend.Collectives)
	return await(c, op, err)
}

func send(peer int, data []byte) backend.Message {
	return backend.Message{Peer: peer, Send: true, Data: data}
}

func recv(peer int, buf []byte) backend.Message { return backend.Message{Peer: peer, Data: buf} }

// noise is what messages are cut from, each at an offset of its own.
var noise = sync.OnceValue(func() []byte {
	b := make([]byte, 32<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
})

// A transfer is one message of a random program.
type transfer struct {
	from, to int
	content  []byte
	slack    int // of the receive's buffer
}

func randomTransfers(rng *rand.Rand, members int) []transfer {
	thresholds := []int{0, 32, 4 << 10, 12 << 10, 16 << 10, 32 << 10, 64 << 10, 1 << 20, 4 << 20}
	transfers := make([]transfer, 1+rng.IntN(1<<rng.IntN(7)))
	for i := range transfers {
		threshold := thresholds[rng.IntN(1+rng.IntN(len(thresholds)))]
		size := max(threshold+[]int{-17, -16, -15, -1, 0, 1, 16}[rng.IntN(7)], 0)
		from := rng.IntN(members)
		to := (from + 1 + rng.IntN(members-1)) % members
		transfers[i] = transfer{from, to, noise()[rng.IntN(1<<20):][:size], rng.IntN(2) * 20_000}
	}
	return transfers
}

// A program is what the members of one group do.
type program struct {
	steps    [][]transfer
	channels []backend.Channel
	// A member cancels in step cancelStep, after so many polls. The others then follow.
	canceler, cancelStep, cancelPolls int
	canceled                          atomic.Bool
}

const scribble = 0xEE

// run is one member's part. It returns the buffers of the messages that it canceled.
func (p *program) run(c comm, member int) (canceled [][]byte, err error) {
	defer c.Close() //nolint:errcheck // it has no error
	for step, transfers := range p.steps {
		var messages []backend.Message
		var wanted [][]byte
		for _, tr := range transfers {
			switch member {
			case tr.from:
				messages, wanted = append(messages, send(tr.to, bytes.Clone(tr.content))), append(wanted, tr.content)
			case tr.to:
				messages = append(messages, recv(tr.from, make([]byte, len(tr.content)+tr.slack)))
				wanted = append(wanted, slices.Concat(tr.content, make([]byte, tr.slack)))
			}
		}
		op, err := c.Exchange(messages, p.channels[step])
		done := false
		if p.cancelStep < 0 {
			done, err = true, await(c, op, err)
		}
		for polls := 0; !done && err == nil; polls++ {
			if p.canceled.Load() || member == p.canceler && step == p.cancelStep && polls == p.cancelPolls {
				p.canceled.Store(true)
				c.Cancel()
				for _, m := range messages {
					copy(m.Data, bytes.Repeat([]byte{scribble}, len(m.Data)))
					canceled = append(canceled, m.Data)
				}
				return canceled, nil
			}
			done, err = op.Poll()
			c.Sleep(200 * time.Microsecond)
		}
		if err != nil {
			return nil, err
		}
		for i, m := range messages {
			if !bytes.Equal(m.Data, wanted[i]) {
				return nil, fmt.Errorf("message %d of step %d is wrong on member %d", i, step, member)
			}
		}
	}
	return nil, nil
}

func TestRandomGroupsSideBySide(t *testing.T) {
	seeds := uint64(12)
	if testing.Short() {
		seeds = 3
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			ranks := []int{2, 3, 5, 7}[seed%4]
			backends := tcptest.Open(t, ranks)
			var wg sync.WaitGroup
			var mu sync.Mutex
			var canceled [][]byte
			for id := range uint32(10) {
				members := rng.Perm(ranks)[:2+rng.IntN(ranks-1)]
				p := &program{canceler: rng.IntN(len(members)), cancelStep: -1, cancelPolls: rng.IntN(3)}
				for range 10 {
					p.steps = append(p.steps, randomTransfers(rng, len(members)))
					p.channels = append(p.channels, []backend.Channel{backend.Collectives, backend.Collectives, backend.Messages}[rng.IntN(3)])
				}
				if id%2 == 1 {
					p.cancelStep = rng.IntN(len(p.steps))
					long := transfer{p.canceler, (p.canceler + 1) % len(members), noise()[id:][:8<<20], 0}
					p.steps[p.cancelStep] = append(p.steps[p.cancelStep], long)
				}
				for member, c := range connect(t, backends, id, members...) {
					delay := time.Duration(rng.IntN(5000)) * time.Microsecond
					wg.Go(func() {
						time.Sleep(delay)
						buffers, err := p.run(c, member)
						assert.NoError(t, err, "group %d", id)
						mu.Lock()
						defer mu.Unlock()
						canceled = append(canceled, buffers...)
					})
				}
			}
			wg.Wait()
			for _, buf := range canceled {
				require.Equal(t, len(buf), bytes.Count(buf, []byte{scribble}), "a buffer was written after Cancel")
			}
		})
	}
}

// connectedPair returns two ranks' Comms of two groups. Their connection is up, as they met over it.
func connectedPair(t testing.TB) (one, other []comm) {
	backends := tcptest.Open(t, 2)
	return connect(t, backends, 1, 0, 1), connect(t, backends, 2, 0, 1)
}

func TestCancelInMidFrame(t *testing.T) {
	content := noise()
	for side, name := range []string{"sender", "receiver"} {
		t.Run(name, func(t *testing.T) {
			one, other := connectedPair(t)
			buffers := [][]byte{bytes.Clone(content), make([]byte, len(content))}
			receiving, err := one[1].Exchange([]backend.Message{recv(0, buffers[1])}, backend.Collectives)
			require.NoError(t, err)
			sending, err := one[0].Exchange([]backend.Message{send(1, buffers[0])}, backend.Collectives)
			require.NoError(t, err)
			_, err = receiving.Poll()
			require.NoError(t, err)

			ops := []backend.Operation{sending, receiving}
			one[side].Cancel()
			clear(buffers[side])
			_, err = ops[side].Poll()
			require.ErrorContains(t, err, "the group is closed")

			got := make([]byte, 3)
			var wg sync.WaitGroup
			wg.Go(func() { assert.NoError(t, exchange(other[0], send(1, []byte("abc")))) })
			require.NoError(t, exchange(other[1], recv(0, got)))
			wg.Wait()
			require.Equal(t, "abc", string(got))
			require.NoError(t, await(one[1-side], ops[1-side], nil))
			require.True(t, bytes.Equal(content, buffers[1-side]))
			require.Equal(t, len(content), bytes.Count(buffers[side], []byte{0}))
		})
	}
}

func TestSendsNeedNoCallOnTheReceiver(t *testing.T) {
	one, other := connectedPair(t)
	// This group's sender is not polled, and its message is more than the sockets hold.
	_, err := one[0].Exchange([]backend.Message{send(1, noise())}, backend.Collectives)
	require.NoError(t, err)
	for i := range 1000 {
		op, err := other[0].Send(noise()[i:][:16<<10], 1, backend.Messages)
		require.NoError(t, await(other[0], op, err))
	}
	buf := make([]byte, len(noise()))
	require.NoError(t, exchange(one[1], recv(0, buf)))
	require.True(t, bytes.Equal(noise(), buf))
	for i := range 1000 {
		op, err := other[1].Recv(buf, 0, backend.Messages)
		require.NoError(t, await(other[1], op, err))
		require.True(t, bytes.Equal(noise()[i:][:16<<10], buf[:16<<10]))
	}
}

func openSockets(t *testing.T) (count int) {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	for _, entry := range entries {
		target, _ := os.Readlink("/proc/self/fd/" + entry.Name()) // some have closed since
		if strings.HasPrefix(target, "socket:") {
			count++
		}
	}
	return count
}

func TestAPairHasOneConnection(t *testing.T) {
	const ranks, groups = 9, 4
	before := openSockets(t)
	backends := tcptest.Open(t, ranks)
	var wg sync.WaitGroup
	for id := range uint32(groups) {
		for rank, c := range connect(t, backends, id, 0, 1, 2, 3, 4, 5, 6, 7, 8) {
			wg.Go(func() {
				var messages []backend.Message
				got := []byte{0, 0, 0, 0, 0, 0, 0, 0, 0}
				got[rank] = byte(rank)
				for peer := range ranks {
					if peer != rank {
						messages = append(messages, send(peer, []byte{byte(rank)}), recv(peer, got[peer:][:1]))
					}
				}
				assert.NoError(t, exchange(c, messages...))
				assert.Equal(t, []byte{0, 1, 2, 3, 4, 5, 6, 7, 8}, got)
			})
		}
	}
	wg.Wait()
	const listeners, ends = ranks, ranks * (ranks - 1)
	require.True(t, poll.For(patience, func() bool { return openSockets(t) == before+listeners+ends }))
	for _, b := range backends {
		require.NoError(t, b.Close())
	}
	require.True(t, poll.For(patience, func() bool { return openSockets(t) == before }))
}

func TestBadMessagesAreRefused(t *testing.T) {
	one, _ := connectedPair(t)
	for _, peer := range []int{-1, 0, 2} {
		require.ErrorContains(t, exchange(one[0], send(peer, nil)), "is not another member of this group of 2")
	}
	require.ErrorContains(t, exchange(one[0], send(1, make([]byte, 256<<20+1))), "send it in pieces")
	_, err := one[0].Exchange([]backend.Message{recv(1, nil)}, backend.Collectives)
	require.NoError(t, err)
	require.ErrorContains(t, exchange(one[0], recv(1, nil)), "previous exchange is unfinished")
	require.NoError(t, one[0].Close())
	require.ErrorContains(t, exchange(one[0], send(1, nil)), "the group is closed")
}

// swapper returns a function in which two ranks swap so many bytes, both in the caller's goroutine.
func swapper(t testing.TB, size int, ch backend.Channel) func() {
	pair, _ := connectedPair(t)
	var lists [2][]backend.Message
	for rank := range lists {
		lists[rank] = []backend.Message{recv(1-rank, make([]byte, size)), send(1-rank, noise()[rank:][:size])}
	}
	pending := make([]backend.Operation, 0, len(pair))
	return func() {
		for rank, c := range pair {
			op, err := c.Exchange(lists[rank], ch)
			if err != nil {
				t.Fatal(err)
			}
			pending = append(pending, op)
		}
		for len(pending) > 0 {
			var err error
			pending, err = backend.PollAll(pending)
			if err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestNoAllocations(t *testing.T) {
	for _, size := range []int{8, 64 << 10, 4 << 20} {
		for _, ch := range []backend.Channel{backend.Collectives, backend.Messages} {
			require.Zero(t, testjob.Allocations(20, swapper(t, size, ch)), "%d bytes on channel %d", size, ch)
		}
	}
	pair, _ := connectedPair(t)
	buf := make([]byte, 100)
	require.Zero(t, testjob.Allocations(100, func() {
		op, err := pair[0].Send(buf, 1, backend.Messages)
		sendErr := await(pair[0], op, err)
		op, err = pair[1].Recv(buf, 0, backend.Messages)
		if err = errors.Join(sendErr, await(pair[1], op, err)); err != nil {
			t.Fatal(err)
		}
		pair[1].Sleep(0)
		pair[1].Sleep(0)
	}))
}

// BenchmarkExchange times the work of both ranks, so neither waits for a CPU.
func BenchmarkExchange(b *testing.B) {
	for _, size := range []int{8, 64 << 10, 4 << 20} {
		b.Run(fmt.Sprint(size, "B"), func(b *testing.B) {
			swap := swapper(b, size, backend.Collectives)
			b.SetBytes(2 * int64(size))
			b.ReportAllocs()
			for b.Loop() {
				swap()
			}
		})
	}
}

func TestALongSleepEndsWithItsMessage(t *testing.T) {
	one, other := connectedPair(t)
	// The other group's goroutine polls all the time, so it often reads the message first.
	for _, rival := range []bool{false, true} {
		var wg sync.WaitGroup
		if rival {
			wg.Go(func() {
				op, err := other[1].Recv(nil, 0, backend.Collectives)
				assert.NoError(t, finish(op, err))
			})
		}
		op, err := one[1].Recv(nil, 0, backend.Collectives)
		require.NoError(t, err)
		for range 3 {
			one[1].Sleep(30 * time.Millisecond)
		}
		wg.Go(func() {
			time.Sleep(50 * time.Millisecond)
			assert.NoError(t, exchange(one[0], send(1, nil)))
		})
		require.NoError(t, await(one[1], op, nil))
		if rival {
			require.NoError(t, exchange(other[0], send(1, nil)))
		}
		wg.Wait()
	}
}
