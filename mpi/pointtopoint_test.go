package mpi_test

import (
	"bytes"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
	"github.com/lockstep/lockstep/mpi"
)

func TestSendAndReceive(t *testing.T) {
	world, rank, _, left, right := place()
	eachVariant(t, func(t *testing.T, v variant) {
		send, isend := mpi.Send[int32], mpi.Isend[int32]
		if v.inPlace {
			send, isend = mpi.Ssend[int32], mpi.Issend[int32]
		}
		buf := make([]int32, v.n+2)
		var status mpi.Status
		if v.started {
			r := get(isend(world, series(rank, v.n), right, 5))
			status = get(mpi.Recv(world, buf, mpi.AnySource, 5))
			get(r.Wait())
		} else {
			r := get(mpi.Irecv(world, buf, left, mpi.AnyTag))
			require.NoError(t, send(world, series(rank, v.n), right, 5))
			status = get(r.Wait())
		}
		require.Equal(t, mpi.Status{Source: left, Tag: 5, Count: v.n}, status)
		require.Equal(t, append(series(left, v.n), 0, 0), buf)

		dst, src := make([]int32, v.n), series(rank, v.n)
		if v.inPlace {
			dst = src
		}
		require.Equal(t, mpi.Status{Source: left, Tag: 6, Count: v.n}, get(mpi.Sendrecv(world, dst, left, 6, src, right, 6)))
		require.Equal(t, series(left, v.n), dst)
	})
}

func TestSynchronousSendAwaitsItsReceive(t *testing.T) {
	r := get(mpi.Issend(mpi.Self(), []int{1}, 0, 0))
	_, done, err := r.Test()
	require.NoError(t, err)
	require.False(t, done)
	get(mpi.Recv(mpi.Self(), []int{0}, 0, 0))
	get(r.Wait())
}

func TestStructsTravelAndPointersDoNot(t *testing.T) {
	type particle struct {
		Position [3]float64
		kind     uint8
	}
	world, rank, _, left, right := place()
	// The array lies beside a pointer, which must not matter.
	holder := &struct {
		name *string
		got  [2]particle
	}{name: new("holder")}
	sent := []particle{{[3]float64{1, 2, 3}, uint8(rank)}, {kind: 9}}
	require.Equal(t, 2, get(mpi.Sendrecv(world, holder.got[:], left, 0, sent, right, 0)).Count)
	require.Equal(t, [2]particle{{[3]float64{1, 2, 3}, uint8(left)}, {kind: 9}}, holder.got)

	require.ErrorContains(t, mpi.Send(world, []string{"a"}, right, 0), "string holds a pointer")
	require.ErrorContains(t, mpi.Bcast(world, []struct{ A [2]struct{ B []int } }{{}}, 0), "[]int holds a pointer")
	require.ErrorContains(t, wait(mpi.Irecv(world, []any{nil}, left, 0)), "SendValue")
	require.ErrorContains(t, mpi.Send(world, []struct{}{{}}, right, 0), "0 bytes long")
}

func TestProcNull(t *testing.T) {
	world := mpi.World()
	nobody := mpi.Status{Source: mpi.ProcNull, Tag: mpi.AnyTag}
	buf := []int{7}
	require.NoError(t, mpi.Send(world, buf, mpi.ProcNull, 0))
	require.NoError(t, wait(mpi.Isend(world, buf, mpi.ProcNull, 0)))
	require.Equal(t, nobody, get(mpi.Recv(world, buf, mpi.ProcNull, 0)))
	require.Equal(t, nobody, get(get(mpi.Irecv(world, buf, mpi.ProcNull, 0)).Wait()))
	require.Equal(t, nobody, get(mpi.Probe[int](world, mpi.ProcNull, 0)))
	require.Equal(t, nobody, get(get(mpi.Mprobe[int](world, mpi.ProcNull, 0)).Recv(buf)))
	require.Equal(t, nobody, get(get(get(mpi.Mprobe[int](world, mpi.ProcNull, 0)).Irecv(buf)).Wait()))
	require.Equal(t, nobody, get(mpi.Sendrecv(world, buf, mpi.ProcNull, 0, []int{1}, mpi.ProcNull, 0)))
	require.Equal(t, nobody, get(mpi.Sendrecv(world, buf, mpi.ProcNull, 0, buf, mpi.ProcNull, 0)))
	require.Equal(t, []int{7}, buf)
}

func TestWrongMessages(t *testing.T) {
	world, _, _, left, right := place()
	var sends []*mpi.Request
	for tag := range 4 {
		sends = append(sends, get(mpi.Isend(world, []byte{1, 2, 3}, right, tag)))
	}
	_, err := mpi.Recv(world, make([]byte, 2), left, 0)
	require.ErrorIs(t, err, mpi.ErrTruncated)
	failure, ok := errors.AsType[*mpi.Error](err)
	require.True(t, ok)
	require.Regexp(t, "(?i)truncated", failure.Text)
	require.ErrorIs(t, wait(mpi.Irecv(world, make([]byte, 2), left, 1)), mpi.ErrTruncated)
	_, err = mpi.Recv(world, make([]int16, 2), left, 2)
	require.Error(t, err)
	_, err = mpi.Mprobe[int16](world, left, 3)
	require.ErrorContains(t, err, "no whole number of 2-byte elements")
	get(mpi.WaitAll(sends...))

	// Open MPI itself misses this one: a message to oneself whose receive came first.
	posted := get(mpi.Irecv(mpi.Self(), make([]byte, 2), 0, 0))
	must(wait(mpi.Isend(mpi.Self(), []byte{1, 2, 3}, 0, 0)))
	require.ErrorIs(t, wait(posted, nil), mpi.ErrTruncated)
}

func TestProbes(t *testing.T) {
	world, rank, _, left, right := place()
	want := mpi.Status{Source: left, Tag: 8, Count: left + 2}
	_, found, err := mpi.Iprobe[int32](world, mpi.AnySource, 77)
	require.NoError(t, err)
	require.False(t, found)
	require.Nil(t, get(mpi.Improbe[int32](world, mpi.AnySource, 77)))

	first, second := get(mpi.Isend(world, series(rank, rank+2), right, 8)), get(mpi.Isend(world, series(9, rank+2), right, 8))
	require.Equal(t, want, get(mpi.Probe[int32](world, mpi.AnySource, 8)))
	status, found, err := mpi.Iprobe[int32](world, left, mpi.AnyTag)
	require.NoError(t, err)
	require.True(t, found)
	require.Equal(t, want, status)

	a := get(mpi.Improbe[int32](world, left, 8))
	b := get(mpi.Mprobe[int32](world, left, 8))
	buf := make([]int32, b.Count)
	_, err = b.Recv(buf[1:])
	require.ErrorIs(t, err, mpi.ErrTruncated)
	require.Equal(t, want, get(b.Recv(buf)))
	require.Equal(t, series(9, left+2), buf)
	require.Equal(t, want, get(get(a.Irecv(buf)).Wait()))
	require.Equal(t, series(left, left+2), buf)
	_, err = a.Recv(buf)
	require.ErrorContains(t, err, "already been received")
	get(mpi.WaitAll(first, second))
}

func TestGoroutinesCallAtOnce(t *testing.T) {
	world, rank, size, left, right := place()
	var group sync.WaitGroup
	for id := range 4 {
		own := get(world.Dup())
		group.Go(func() {
			for range 3 {
				got := make([]int32, 9)
				get(mpi.Sendrecv(world, got, left, id, series(rank+id, 9), right, id))
				assert.Equal(t, series(left+id, 9), got)
				sum := []int{id}
				must(mpi.Allreduce(own, sum, sum, mpi.Sum))
				assert.Equal(t, id*size, sum[0])
			}
			must(own.Free())
		})
	}
	group.Wait()
}

func TestBlockingCallsDoNotAllocate(t *testing.T) {
	type pair struct{ A, B int32 }
	self := mpi.Self()
	layout := mpi.Layout{Counts: []int{4}, Offsets: []int{0}}
	require.Zero(t, testjob.Allocations(200, func() {
		// These stay on the stack only if no call lets them escape.
		var a, b [4]float64
		var small [4]uint8
		var pairs [2]pair
		must(mpi.Send(self, a[:], mpi.ProcNull, 0))
		get(mpi.Recv(self, a[:], mpi.ProcNull, 0))
		get(mpi.Sendrecv(self, pairs[:1], 0, 0, pairs[1:], 0, 0))
		must(self.Barrier())
		must(mpi.Bcast(self, a[:], 0))
		must(mpi.Allreduce(self, a[:], b[:], mpi.Sum))
		must(mpi.Allreduce(self, small[:], small[:], mpi.Max))
		must(mpi.AllreduceFunc(self, a[:], b[:], func(x, y float64) float64 { return x + y }))
		must(mpi.Reduce(self, a[:], b[:], mpi.Sum, 0))
		must(mpi.Scan(self, a[:], b[:], mpi.Sum))
		must(mpi.ReduceScatter(self, a[:], b[:], mpi.Sum))
		must(mpi.Gather(self, a[:], b[:], 0))
		must(mpi.Scatter(self, a[:], b[:], 0))
		must(mpi.Allgather(self, a[:], b[:]))
		must(mpi.Allgatherv(self, a[:], layout, b[:]))
		must(mpi.Alltoall(self, a[:], b[:]))
		must(mpi.Alltoallv(self, a[:], layout, b[:], layout))
	}))
}

func TestRealMessagesDoNotAllocate(t *testing.T) {
	world, rank, size, _, _ := place()
	require.Zero(t, testjob.Allocations(20, func() {
		var buf [2]float32
		if peer := rank ^ 1; peer < size && rank < peer {
			must(mpi.Send(world, buf[:], peer, 0))
		} else if peer < size {
			get(mpi.Recv(world, buf[:], peer, 0))
		}
		must(mpi.Allreduce(world, buf[:], buf[:], mpi.Sum))
	}))
}

func TestBadArgumentsAreNamed(t *testing.T) {
	world, rank, size, _, _ := place()
	one, two, all := make([]int, 1), make([]int, 2), make([]int, 2*size+1)
	ones, zeros := slices.Repeat([]int{1}, size), make([]int, size)
	second := func(_ any, err error) error { return err }
	for _, c := range []struct {
		err  error
		want string
	}{
		{mpi.Send(world, one, -1, 0), "mpi: Send: destination -1 is not a rank"},
		{mpi.Send(world, one, mpi.AnySource, 0), "is not a rank"},
		{mpi.Send(world, one, 0, mpi.AnyTag), "tag"},
		{mpi.Send(world, one, 0, 1<<32), "tag 4294967296"},
		{mpi.Send(nil, one, 0, 0), "the communicator is nil"},
		{mpi.Send(&mpi.Comm{}, one, 0, 0), "the communicator is nil"},
		{second(mpi.Recv(world, one, size, 0)), "source"},
		{second(mpi.Sendrecv(world, all[:2], 0, 0, all[1:3], 0, 0)), "overlap"},
		{mpi.Bcast(world, one, size), "root"},
		{wait(mpi.Ibcast(world, one, -1)), "mpi: Ibcast: root -1"},
		{mpi.Allreduce(world, one, two, mpi.Sum), "dst has 1 elements and needs 2"},
		{mpi.Allreduce(world, all[:2], all[1:3], mpi.Sum), "overlap"},
		{mpi.Allreduce(world, one, one, 0), "Op(0) is no reduction"},
		{mpi.Allreduce(world, one, one, mpi.Replace), "Replace is no reduction"},
		{mpi.Allreduce(world, []float32{1}, []float32{1}, mpi.Xor), "Xor is not defined for float32"},
		{mpi.Allreduce(world, []complex64{1}, []complex64{1}, mpi.Max), "Max is not defined for complex64"},
		{mpi.Allreduce(world, []bool{true}, []bool{true}, mpi.Sum), "Sum is not defined for bool"},
		{mpi.AllreduceFunc(world, one, one, nil), "the function is nil"},
		{mpi.Allgather(world, all, two), "an equal block for each rank"},
		{mpi.Gather(world, nil, two, rank), "dst has 0 elements"},
		{mpi.Scatter(world, two, nil, rank), "src has 0 elements"},
		{mpi.Alltoall(world, all, ones), "as many as src"},
		{mpi.ReduceScatter(world, two, all, mpi.Sum), "src has"},
		{mpi.ReduceScatterv(world, one, all, ones, mpi.Sum), "the sum of the counts"},
		{mpi.Allgatherv(world, all, mpi.Layout{}, one), "a count for each"},
		{mpi.Allgatherv(world, all, mpi.Layout{Counts: ones}, two), "this rank's block"},
		{mpi.Allgatherv(world, all, mpi.Layout{Counts: slices.Repeat([]int{-1}, size)}, one), "does not lie within"},
		{mpi.Gatherv(world, all, mpi.Layout{Counts: ones, Offsets: slices.Repeat([]int{1<<63 - 1}, size)}, one, rank), "does not lie within"},
		{mpi.Alltoallv(world, all, mpi.Layout{Counts: ones}, one, mpi.Layout{Counts: zeros}), "sends itself 0 elements and expects 1"},
		{second(world.Split(-2, 0)), "color -2"},
		{second(world.Split(0, 1<<40)), "32 bits"},
		{world.Free(), "not the caller's to free"},
	} {
		require.ErrorContains(t, c.err, c.want)
	}
	if size > 1 {
		require.ErrorContains(t, mpi.Allgatherv(world, all, mpi.Layout{Counts: ones, Offsets: zeros}, one), "overlap in dst")
	}
}

func TestLongMessageStaysOutOfTheMemoryBeyond(t *testing.T) {
	world, rank, _, left, right := place()
	long := slices.Repeat([]byte{7}, 1<<18)
	for _, room := range []int{0, 8, 4096, 4097, 1 << 16, 1 << 17, 1<<18 - 2} {
		run := get(mpi.Vector[byte](1, max(room, 1), max(room, 1)))
		for name, recv := range map[string]func(buf []byte, source int) (mpi.Status, error){
			"Recv":     func(buf []byte, source int) (mpi.Status, error) { return mpi.Recv(world, buf, source, 0) },
			"wildcard": func(buf []byte, source int) (mpi.Status, error) { return mpi.Recv(world, buf, source, mpi.AnyTag) },
			"datatype": func(buf []byte, source int) (mpi.Status, error) { return run.Recv(world, buf[:run.Len()], source, 0) },
			"Irecv": func(buf []byte, source int) (mpi.Status, error) {
				return get(mpi.Irecv(world, buf, source, 0)).Wait()
			},
			"datatype's Irecv": func(buf []byte, source int) (mpi.Status, error) {
				return get(run.Irecv(world, buf[:run.Len()], source, 0)).Wait()
			},
			"datatype's replace": func(buf []byte, source int) (mpi.Status, error) {
				return run.Sendrecv(world, buf[:run.Len()], source, 0, buf[:run.Len()], mpi.ProcNull, 0)
			},
			"Sendrecv": func(buf []byte, source int) (mpi.Status, error) {
				return mpi.Sendrecv(world, buf, source, 0, nil, mpi.ProcNull, 0)
			},
			"replace": func(buf []byte, source int) (mpi.Status, error) {
				return mpi.Sendrecv(world, buf, source, 0, buf, mpi.ProcNull, 0)
			},
		} {
			for _, route := range [][2]int{{left, right}, {rank, rank}} {
				buf, sent := make([]byte, len(long)), get(mpi.Isend(world, long, route[1], 0))
				_, err := recv(buf[:room], route[0])
				require.ErrorIs(t, err, mpi.ErrTruncated, "%s into %d", name, room)
				require.Equal(t, -1, bytes.IndexByte(buf[room+1:], 7), "%s into %d", name, room)
				get(sent.Wait())
			}
		}
		must(run.Free())
	}
}

// On Open MPI a short receive has room for more than its buffer, in two parts.
func TestMessageJustTooLongIsTruncated(t *testing.T) {
	world, _, _, left, right := place()
	for _, size := range []int{4097, 8192, 8193} {
		for _, recv := range []func(buf []byte) (mpi.Status, error){
			func(buf []byte) (mpi.Status, error) { return mpi.Recv(world, buf, left, 0) },
			func(buf []byte) (mpi.Status, error) { return get(mpi.Irecv(world, buf, left, 0)).Wait() },
		} {
			buf, sent := make([]byte, size), get(mpi.Isend(world, slices.Repeat([]byte{7}, size), right, 0))
			_, err := recv(buf[:4096])
			require.ErrorIs(t, err, mpi.ErrTruncated, size)
			require.Equal(t, -1, bytes.IndexByte(buf[4096:], 7), size)
			get(sent.Wait())
		}
	}
}

func TestReceiveOfEverySizeClass(t *testing.T) {
	world, rank, _, left, right := place()
	for _, n := range []int{1, 1023, 1024, 1025, 20000} {
		sent, buf := get(mpi.Isend(world, series(rank, n), right, 3)), make([]int32, n+n%2)
		require.Equal(t, mpi.Status{Source: left, Tag: 3, Count: n}, get(mpi.Recv(world, buf, left, 3)))
		require.True(t, slices.Equal(append(series(left, n), 0)[:len(buf)], buf), n)
		get(sent.Wait())
	}
}
