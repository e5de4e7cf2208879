package backend_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/backend/gloo"
	mpibackend "github.com/lockstep/lockstep/internal/backend/mpi"
	"github.com/lockstep/lockstep/internal/backend/oob"
	"github.com/lockstep/lockstep/internal/backend/tcp/tcptest"
	"github.com/lockstep/lockstep/internal/backend/ucc"
	"github.com/lockstep/lockstep/internal/net/store"
	"github.com/lockstep/lockstep/internal/settings/env"
	"github.com/lockstep/lockstep/internal/testing/testjob"
	"github.com/lockstep/lockstep/mpi"
)

// A rank is a process with an open library.
type rank struct {
	*testing.T
	backend.Backend
	rank int
}

type comm = backend.Comm

// onEachLibrary runs body on the ranks of a job for each library. The first survivors of
// them must get to its end, where each closes the library without waiting for the others.
func onEachLibrary(t *testing.T, ranks, survivors int, body func(r rank)) {
	for name, open := range map[string]func(backend.Bootstrap, netip.Addr) (backend.Backend, error){gloo.Name: gloo.Open, ucc.Name: ucc.Open} {
		t.Run(name, func(t *testing.T) {
			if testjob.IsRank() {
				runRank(t, ranks, open, body)
				return
			}
			job := testjob.Self(t, ranks, "STORE=file://"+filepath.Join(t.TempDir(), "store"), "UCX_NET_DEVICES=lo")
			if name == ucc.Name {
				job.Env = append(job.Env, testjob.UCCVariables(t)...)
			} else if _, err := gloo.Probe(); err != nil {
				job.Command[0] = withGloo(t)
			}
			job.Timeout = time.Minute
			for _, p := range testjob.Start(t, job)[:survivors] {
				assert.Zero(t, p.Wait(t).ExitCode)
				assert.Contains(t, p.Output(), "closed\nPASS\n")
			}
		})
	}
}

func runRank(t *testing.T, size int, open func(backend.Bootstrap, netip.Addr) (backend.Backend, error), body func(r rank)) {
	me, err := strconv.Atoi(os.Getenv("RANK"))
	require.NoError(t, err)
	boot, err := tcptest.Join(t.Context(), store.Config{URL: os.Getenv("STORE"), Rank: me, Size: size})
	require.NoError(t, err)
	b, err := open(boot, netip.Addr{})
	require.NoError(t, err)
	body(rank{t, b, me})
	require.NoError(t, errors.Join(b.Close(), boot.Close()))
	runtime.GC() // a pin that was lost panics in its finalizer
	fmt.Println("closed")
}

var glooProgram string

// withGloo returns these tests, built with Gloo.
func withGloo(t *testing.T) string {
	if glooProgram == "" {
		path := filepath.Join(programs, "gloo")
		require.NoError(t, os.Rename(testjob.BuildTests(t, ".", testjob.GlooTag(t)), path))
		glooProgram = path
	}
	return glooProgram
}

var programs string

func TestMain(m *testing.M) {
	if !testjob.IsRank() {
		var err error
		if programs, err = os.MkdirTemp("", "backend"); err != nil {
			panic(err)
		}
		defer os.RemoveAll(programs) //nolint:errcheck // the tests are over
	}
	m.Run()
}

func (r rank) connect(id uint32, ranks ...int) comm {
	c, err := r.Connect(r.Context(), ranks, id)
	require.NoError(r, err)
	return c
}

func finish(op backend.Operation, err error) error {
	for done := false; err == nil && !done; {
		done, err = op.Poll()
		if !done {
			time.Sleep(50 * time.Microsecond)
		}
	}
	return err
}

func (r rank) started(op backend.Operation, err error) backend.Operation {
	require.NoError(r, err)
	return op
}

func TestCollectives(t *testing.T) {
	onEachLibrary(t, 5, 5, func(r rank) {
		// The groups form and work side by side.
		var groups sync.WaitGroup
		for id, ranks := range [][]int{{0, 1, 2, 3, 4}, {4, 2, 0}, {3, 1}, {1, 3}, {2}} {
			if me := slices.Index(ranks, r.rank); me >= 0 {
				groups.Go(func() {
					c := r.connect(uint32(id), ranks...)
					for _, block := range []int{0, 1, 1000, 300_000} {
						checkCollectives(r.T, c, me, len(ranks), block)
					}
					assert.NoError(r, c.Close())
				})
			}
		}
		groups.Wait()
	})
}

func checkCollectives(t *testing.T, c comm, me, size, block int) {
	part := func(from, to, n int) []byte { return bytes.Repeat([]byte{byte(1 + 16*from + to)}, n) }
	check := func(name string, got, want []byte, err error) {
		assert.NoError(t, err)
		assert.True(t, bytes.Equal(want, got), "%s of %d bytes on member %d of %d", name, block, me, size)
	}
	ch := oob.New(t.Context(), c, me, make([]int, size))
	var all []byte
	for member := range size {
		all = append(all, part(member, 0, block)...)
	}
	got := make([]byte, len(all))
	check("AllGather", got, all, ch.AllGather(got, part(me, 0, block)))
	clear(got)
	own := got[me*block:][:block]
	copy(own, part(me, 0, block))
	check("AllGather in place", got, all, ch.AllGather(got, own))

	for root := range size {
		buf := part(me, 1, block)
		check("Broadcast", buf, part(root, 1, block), ch.Broadcast(buf, root))
	}

	var sent, want []byte
	for peer := range size {
		sent, want = append(sent, part(me, peer, block)...), append(want, part(peer, me, block)...)
	}
	got, err := ch.AllToAll(sent)
	check("AllToAll", got, want, err)
}

func TestMessages(t *testing.T) {
	sizes := []int{3, 0, 1 << 20, 1, 40_000, 0, 8}
	content := func(group int, ch backend.Channel, i int) []byte {
		return bytes.Repeat([]byte{byte(1 + 64*group + 8*int(ch) + i)}, sizes[i])
	}
	onEachLibrary(t, 2, 2, func(r rank) {
		groups := []comm{r.connect(1, 0, 1), r.connect(2, 0, 1)}
		var sends []backend.Operation
		for g, c := range groups {
			for ch := range backend.Collectives {
				for i := range sizes {
					sends = append(sends, r.started(c.Send(content(g, ch, i), 1-r.rank, ch)))
				}
			}
		}
		runtime.GC() // nothing but the library holds what is being sent
		checkCollectives(r.T, groups[0], r.rank, 2, 5)
		for g, c := range slices.Backward(groups) {
			for ch := backend.Collectives; ch > 0; ch-- {
				for i, size := range sizes {
					buf := make([]byte, size+i%2*100) // some are longer than their message
					require.NoError(r, finish(c.Recv(buf, 1-r.rank, ch-1)))
					require.True(r, bytes.Equal(append(content(g, ch-1, i), make([]byte, i%2*100)...), buf), "message %d", i)
				}
			}
		}
		for _, op := range sends {
			require.NoError(r, finish(op, nil))
		}

		// What a rank has sent arrives, although it closes and exits at once.
		last := content(0, 0, 2)
		if r.rank == 0 {
			require.NoError(r, finish(groups[0].Send(last, 1, backend.Messages)))
		} else {
			buf := make([]byte, len(last))
			require.NoError(r, finish(groups[0].Recv(buf, 0, backend.Messages)))
			require.True(r, bytes.Equal(last, buf))
		}
		require.NoError(r, errors.Join(groups[0].Close(), groups[1].Close()))
	})
}

func TestWaitingAndGivingUp(t *testing.T) {
	onEachLibrary(t, 2, 2, func(r rank) {
		c := r.connect(1, 0, 1)
		unmatched := []backend.Operation{
			r.started(c.Recv(make([]byte, 10), 1-r.rank, backend.Messages)),
			r.started(c.Send(make([]byte, 8<<20), 1-r.rank, backend.ClearToSend)),
		}
		for range 100 {
			left, err := backend.PollAll(unmatched)
			require.NoError(r, err)
			require.Len(r, left, 2)
		}

		// Nobody else comes to this group, and the wait for them costs little.
		const wait = time.Second
		ctx, cancel := context.WithTimeout(r.Context(), wait)
		defer cancel()
		var err error
		load := testjob.Load(func() { _, err = r.Connect(ctx, []int{0, 1}, uint32(10+r.rank)) })
		require.ErrorIs(r, err, context.DeadlineExceeded)
		require.Less(r, load, 0.25)

		next := r.connect(2, 0, 1)
		require.NoError(r, c.Close())
		checkCollectives(r.T, next, r.rank, 2, 100)
		require.NoError(r, next.Close())
		_, err = next.Send(nil, 1-r.rank, backend.Messages)
		require.ErrorContains(r, err, "closed")
	})
}

// Half of the sender's memory cannot be read, so it gets no further than that.
func TestAPeerThatDiesInMidMessage(t *testing.T) {
	const size = 16 << 20
	onEachLibrary(t, 2, 1, func(r rank) {
		c := r.connect(1, 0, 1)
		data, err := syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
		require.NoError(r, err)
		if r.rank == 1 {
			data[0] = 1
			require.NoError(r, syscall.Mprotect(data[size/2:], syscall.PROT_NONE))
			_ = finish(c.Send(data, 0, backend.Messages)) // it fails or crashes
			os.Exit(1)
		}
		require.Error(r, finish(c.Recv(data, 1, backend.Messages)))
		require.EqualValues(r, 1, data[0], "the message had begun to arrive")
		require.Error(r, finish(c.Send(data, 1, backend.Messages)))
		require.NoError(r, c.Close())
	})
}

// onMPI runs body on three ranks under every launcher, and on the standard ABI.
func onMPI(t *testing.T, level mpi.ThreadLevel, body func(r rank)) {
	onRank := func() {
		require.NoError(t, mpi.Init(mpi.WithThreadLevel(level)))
		b, err := mpibackend.Open(nil)
		require.NoError(t, err)
		body(rank{t, b, b.Place().Rank})
		if !mpi.Finalized() {
			require.NoError(t, errors.Join(b.Close(), mpi.Finalize()))
		}
		runtime.GC() // a pin that was lost panics in its finalizer
	}
	job := testjob.Self(t, 3, "UCX_NET_DEVICES=lo")
	job.Timeout = time.Minute
	testjob.OnRanksOfEach(t, job, onRank)
	if testjob.IsRank() {
		return
	}
	t.Run("standard-abi", func(t *testing.T) {
		for _, l := range testjob.Launchers(t) {
			path := filepath.Join(filepath.Dir(l.Path), "..", "lib", "libmpi_abi.so")
			if _, err := os.Stat(path); err == nil {
				job.Env = append(job.Env, env.MPILibrary.Entry(path))
				l.OnRanks(t, job, onRank)
				return
			}
		}
		testjob.Unavailable(t, "no launcher comes with libmpi_abi.so, as that of MPICH 5 does")
	})
}

// checkExchanges exchanges several messages with every rank, this one included.
func checkExchanges(r rank, c comm) {
	sizes := []int{3, 0, 300_000, 1, 5000}
	content := func(from, to, i int) []byte { return bytes.Repeat([]byte{byte(1 + 64*from + 8*to + i)}, sizes[i]) }
	exchanger := c.(backend.Exchanger)
	require.NoError(r, finish(exchanger.Exchange(nil, backend.Collectives)))
	other := r.started(c.Send([]byte{255}, (r.rank+1)%3, backend.Messages))
	for range 2 {
		var messages []backend.Message
		var got, want [][]byte
		for peer := range 3 {
			for i, size := range sizes {
				spare := i % 2 * 100 // some buffers are longer than their message
				buf := make([]byte, size+spare)
				got, want = append(got, buf), append(want, append(content(peer, r.rank, i), make([]byte, spare)...))
				messages = append(messages, backend.Message{Peer: peer, Send: true, Data: content(r.rank, peer, i)}, backend.Message{Peer: peer, Data: buf})
			}
		}
		op := r.started(exchanger.Exchange(messages, backend.Collectives))
		clear(messages)
		runtime.GC() // nothing but the exchange holds what is being sent
		require.NoError(r, finish(op, nil))
		require.True(r, slices.EqualFunc(want, got, bytes.Equal))
	}

	// An exchange matches a plain send, on its own channel only.
	buf := make([]byte, 1)
	require.NoError(r, finish(exchanger.Exchange([]backend.Message{{Peer: (r.rank + 2) % 3, Data: buf}}, backend.Messages)))
	require.NoError(r, finish(other, nil))
	require.Equal(r, []byte{255}, buf)
	require.ErrorContains(r, finish(exchanger.Exchange([]backend.Message{{Peer: 3, Send: true}}, backend.Collectives)), "3 is not a rank")
}

func TestMPIExchange(t *testing.T) {
	onMPI(t, mpi.ThreadMultiple, func(r rank) {
		c := r.connect(1, 0, 1, 2)
		checkExchanges(r, c)

		exchanger, next, previous := c.(backend.Exchanger), (r.rank+1)%3, (r.rank+2)%3
		src, dst, messages, step := make([]byte, 100), make([]byte, 100), make([]backend.Message, 2), 0
		var failure error
		require.Zero(r, testjob.Allocations(20, func() {
			step = (step + 1) % 90
			messages[0] = backend.Message{Peer: next, Send: true, Data: src[step : step+8]}
			messages[1] = backend.Message{Peer: previous, Data: dst[step : step+8]}
			failure = cmp.Or(failure, finish(exchanger.Exchange(messages, backend.Collectives)))
		}))
		require.NoError(r, failure)

		messages[1].Data = dst[:1]
		_, fromLibrary := errors.AsType[*mpi.Error](finish(exchanger.Exchange(messages, backend.Collectives)))
		require.True(r, fromLibrary, "the message is longer than the buffer")
		require.NoError(r, c.Close())
	})
}

func TestMPIExchangeOnOneThread(t *testing.T) {
	onMPI(t, mpi.ThreadFunneled, func(r rank) {
		c := r.connect(1, 0, 1, 2)
		checkExchanges(r, c)
		elsewhere := make(chan error)
		go func() {
			elsewhere <- finish(c.(backend.Exchanger).Exchange([]backend.Message{{Peer: 0, Send: true}}, backend.Collectives))
		}()
		require.ErrorContains(r, <-elsewhere, "ThreadFunneled")
		require.NoError(r, c.Close())
	})
}

func TestMPIExchangeThatIsAbandoned(t *testing.T) {
	onMPI(t, mpi.ThreadMultiple, func(r rank) {
		c, idle := r.connect(1, 0, 1, 2), r.connect(2, 0, 1, 2)
		buf := make([]byte, 1<<20)
		alive := weak.Make(&buf[0])
		unmatched := []backend.Message{{Peer: (r.rank + 1) % 3, Send: true, Data: buf}, {Peer: (r.rank + 1) % 3, Data: make([]byte, 8)}}
		r.started(c.(backend.Exchanger).Exchange(unmatched, backend.Collectives))
		_, err := c.(backend.Exchanger).Exchange(nil, backend.Collectives)
		require.ErrorContains(r, err, "before the last one was done")
		released := false
		abandon := func() { require.NoError(r, backend.Abandon(c, func() { released = true })) }
		if r.rank == 0 {
			abandon()
			runtime.GC()
			runtime.GC()
			require.NotNil(r, alive.Value(), "the library may still read it")
			require.False(r, released)
		}
		require.NoError(r, mpi.World().Barrier())
		if r.rank != 0 {
			abandon()
		}
		// Releases advance whenever a communicator is made or closed.
		for all := []bool{false}; !all[0]; {
			require.NoError(r, r.connect(3, 0, 1, 2).Close())
			require.NoError(r, mpi.Allreduce(mpi.World(), all, []bool{released}, mpi.LogicalAnd))
		}

		// MPICH is unloaded by then, so a call into it would crash.
		require.NoError(r, errors.Join(r.Close(), mpi.Finalize()))
		_, err = idle.(backend.Exchanger).Exchange([]backend.Message{{Peer: 0, Send: true}}, backend.Collectives)
		require.ErrorIs(r, err, mpi.ErrFinalized)
	})
}
