package mpi_test

import (
	"io"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/mpi"
)

func TestPersistentMessages(t *testing.T) {
	world, rank, _, left, right := place()
	for _, n := range []int{0, 3, 5000} {
		for _, sendInit := range []func(*mpi.Comm, []int32, int, int) (*mpi.Persistent, error){
			mpi.SendInit[int32], mpi.SsendInit[int32], mpi.RsendInit[int32], mpi.BsendInit[int32],
		} {
			c, src, dst := get(world.Dup()), make([]int32, n), make([]int32, n)
			send, recv := get(sendInit(c, src, right, 7)), get(mpi.RecvInit(c, dst, mpi.AnySource, mpi.AnyTag))
			for round := range 2 {
				copy(src, series(rank+round, n))
				r := get(recv.Start())
				_, err := recv.Start()
				require.ErrorContains(t, err, "still under way")
				require.ErrorContains(t, recv.Free(), "still under way")
				must(world.Barrier())
				statuses := get(mpi.WaitAll(append(get(mpi.StartAll(send)), r)...))
				require.Equal(t, mpi.Status{Source: left, Tag: 7, Count: n}, statuses[1])
				require.Equal(t, series(left+round, n), dst)
			}
			require.NoError(t, c.Free())
			require.NoError(t, send.Free())
			require.NoError(t, recv.Free())
			_, err := send.Start()
			require.ErrorIs(t, err, mpi.ErrFreed)
		}
	}
}

func TestPersistentReceiveCancelledTruncatedAndLeft(t *testing.T) {
	self, buf := mpi.Self(), make([]int32, 2)
	recv := get(mpi.RecvInit(self, buf, 0, 0))
	r := get(recv.Start())
	require.NoError(t, r.Cancel())
	require.True(t, get(r.Wait()).Cancelled)
	r = get(recv.Start())
	require.NoError(t, mpi.Bsend(self, series(0, 2), 0, 0))
	require.Equal(t, mpi.Status{Count: 2}, get(r.Wait()))
	r = get(recv.Start())
	require.NoError(t, mpi.Bsend(self, series(0, 3), 0, 0))
	_, err := r.Wait()
	require.ErrorIs(t, err, mpi.ErrTruncated)
	require.NoError(t, recv.Free())

	require.Equal(t, mpi.ProcNull, get(get(get(mpi.RecvInit(self, buf, mpi.ProcNull, 0)).Start()).Wait()).Source)
	_, err = mpi.SendInit(self, buf, 1, 0)
	require.ErrorContains(t, err, "not a rank")
	get(mpi.SendInit(self, series(0, 2), 0, 0)) // for Finalize to free
	runtime.GC()
}

func TestPersistentCollectives(t *testing.T) {
	world, rank, size, _, _ := place()
	one, all, layout, each := []int{0}, make([]int, size), mpi.Layout{}, []mpi.Block[int]{}
	for r := range size {
		layout.Counts, each = append(layout.Counts, 1), append(each, mpi.Block[int]{Count: 1, Offset: r})
	}
	own, last := []int{0}, size-1
	src := make([]int, size)
	sumTo := func(n int) int { return n * (n + 1) / 2 }
	// On each start own holds x*(rank+1), and so does all of src. The result is checked on the last rank.
	cases := []struct {
		p    *mpi.Persistent
		got  []int
		want int
	}{
		{mpi.BcastInit(world, own, 0), own, 1},
		{mpi.GatherInit(world, all, own, last), all, 1},
		{mpi.GathervInit(world, all, layout, own, last), all, 1},
		{mpi.ScatterInit(world, one, src, 0), one, 1},
		{mpi.ScattervInit(world, one, src, layout, 0), one, 1},
		{mpi.AllgatherInit(world, all, own), all, 1},
		{mpi.AllgathervInit(world, all, layout, own), all, 1},
		{mpi.AlltoallInit(world, all, src), all, 1},
		{mpi.AlltoallvInit(world, all, layout, src, layout), all, 1},
		{mpi.AlltoallwInit(world, all, each, src, each), all, 1},
		{mpi.ReduceInit(world, one, own, mpi.Sum, last), one, sumTo(size)},
		{mpi.AllreduceInit(world, one, own, mpi.Sum), one, sumTo(size)},
		{mpi.ReduceScatterInit(world, one, src, mpi.Sum), one, sumTo(size)},
		{mpi.ReduceScattervInit(world, one, src, layout.Counts, mpi.Sum), one, sumTo(size)},
		{mpi.ScanInit(world, one, own, mpi.Sum), one, sumTo(size)},
		{mpi.ExscanInit(world, one, own, mpi.Sum), one, sumTo(last)},
		{world.BarrierInit(), own, size},
	}
	clear(layout.Counts) // they have their own copies
	for i, c := range cases {
		for _, x := range []int{1, 10} {
			own[0], one[0], all[0] = x*(rank+1), 0, 0
			for r := range src {
				src[r] = own[0]
			}
			require.NoError(t, wait(c.p.Start()), i)
			if rank == last {
				require.Equal(t, x*c.want, c.got[0], i)
			}
		}
	}
}

func TestBufferedReadyAndPairedSends(t *testing.T) {
	world, rank, _, left, right := place()
	const n = 1 << 16 // too long for any library to send unasked
	data, got := series(rank, n), make([]int32, n)
	require.NoError(t, mpi.Bsend(world, data, right, 0))
	require.NoError(t, wait(mpi.Ibsend(world, data, right, 0)))
	clear(data)
	for range 2 {
		get(mpi.Recv(world, got, left, 0))
		require.Equal(t, series(left, n), got)
	}

	first, second := get(mpi.Irecv(world, got[:1], left, 1)), get(mpi.Irecv(world, got[1:], left, 1))
	must(world.Barrier())
	require.NoError(t, mpi.Rsend(world, []int32{5}, right, 1))
	require.NoError(t, wait(mpi.Irsend(world, []int32{6}, right, 1)))
	get(mpi.WaitAll(first, second))
	require.Equal(t, []int32{5, 6}, got[:2])

	data = series(rank, n)
	require.Equal(t, mpi.Status{Source: left, Tag: 2, Count: n}, get(get(mpi.Isendrecv(world, data, left, 2, data, right, 2)).Wait()))
	require.Equal(t, series(left, n), data)
	require.ErrorIs(t, wait(mpi.Isendrecv(world, got[:1], left, 3, data[:2], right, 3)), mpi.ErrTruncated)
}

func TestWaitSomeAndOwnRequests(t *testing.T) {
	own, complete := mpi.NewRequest()
	requests := []*request{nil, get(mpi.Irecv(mpi.Self(), []int{0}, 0, 1)), own, get(mpi.Irecv(mpi.Self(), []int{0}, 0, 3))}
	some, _, done, err := mpi.TestSome(requests...)
	require.True(t, err == nil && !done && some == nil)
	require.NoError(t, mpi.Send(mpi.Self(), []int{1}, 0, 3))
	some, statuses, err := mpi.WaitSome(requests...)
	require.NoError(t, err)
	require.Equal(t, []int{3}, some)
	require.Equal(t, []mpi.Status{{Tag: 3, Count: 1}}, statuses)

	require.NoError(t, mpi.Send(mpi.Self(), []int{1}, 0, 1))
	get(requests[1].Wait())
	go complete(mpi.Status{Count: 9}, io.EOF)
	some, statuses, err = mpi.WaitSome(requests...)
	require.ErrorIs(t, err, io.EOF)
	require.Equal(t, []int{2}, some)
	require.Equal(t, 9, statuses[0].Count)
	some, _, err = mpi.WaitSome(requests...)
	require.True(t, err == nil && some == nil)
	require.Equal(t, mpi.Status{Source: mpi.AnySource, Tag: mpi.AnyTag}, get(requests[0].Wait()))
}
