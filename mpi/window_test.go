package mpi_test

import (
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/mpi"
)

// windows returns one of each kind, with Go memory at a different alignment on each rank.
func windows[T any](t *testing.T, n int) []*mpi.Win[T] {
	world := mpi.World()
	all := []*mpi.Win[T]{get(mpi.WinAllocate[T](world, n, nil))}
	w, err := mpi.WinCreate(world, make([]T, 64+n)[(world.Rank()+1)%64:][:n], nil)
	if err != nil {
		require.ErrorContains(t, err, "for a single rank, so use WinAllocate")
		return all
	}
	return append(all, w)
}

func TestPutGetAndAccumulateBetweenFences(t *testing.T) {
	_, rank, size, left, right := place()
	mpi.ShrinkPieces(t, 8)
	for _, w := range windows[int32](t, 7) {
		require.ErrorContains(t, w.Put([]int32{1}, right, 0), "no epoch is open")
		require.NoError(t, w.Fence())
		require.NoError(t, w.Put(series(rank, 5), right, 1)) // only the window holds this slice
		require.NoError(t, w.Put(nil, right, 7))
		require.NoError(t, w.Put([]int32{1}, mpi.ProcNull, 0))
		require.NoError(t, mpi.Accumulate(w, []int32{int32(rank + 1)}, 0, 6, mpi.Sum))
		require.ErrorContains(t, w.Put(series(0, 2), right, 6), "do not lie within the 7")
		require.ErrorContains(t, w.Free(), "under way")
		runtime.GC()
		require.NoError(t, w.Fence())
		require.Equal(t, append([]int32{0}, series(left, 5)...), w.Local()[:6])

		require.NoError(t, w.Fence()) // that load comes before the next stores
		total, former := make([]int32, 1), make([]int32, 3)
		require.NoError(t, w.Get(total, 0, 6))
		require.NoError(t, mpi.GetAccumulate(w, former, []int32{7, 8, 9}, right, 1, mpi.Replace))
		require.NoError(t, w.Fence())
		require.EqualValues(t, size*(size+1)/2, total[0])
		require.Equal(t, series(rank, 3), former)
		require.Equal(t, []int32{7, 8, 9}, w.Local()[1:4])

		require.NoError(t, w.Free())
		require.ErrorIs(t, w.Fence(), mpi.ErrFreed)
		require.Nil(t, w.Local())
	}
}

func TestAtomicsUnderLocks(t *testing.T) {
	world, rank, size, _, _ := place()
	n := 0
	if rank == size-1 {
		n = 3
	}
	w, home := get(mpi.WinAllocate[int64](world, n, nil)), size-1
	_, err := mpi.FetchAndOp(w, 1, home, 0, mpi.Sum)
	require.ErrorContains(t, err, "holds no such lock")
	require.ErrorContains(t, w.Unlock(home), "holds no such lock")

	require.NoError(t, w.LockAll())
	require.ErrorContains(t, w.Lock(home, mpi.LockShared), "already holds a lock")
	ticket := get(mpi.FetchAndOp(w, 1, home, 0, mpi.Sum))
	former := get(mpi.CompareAndSwap(w, 0, int64(rank+1), home, 1))
	require.NoError(t, w.FlushAll())
	require.NoError(t, w.UnlockAll())
	tickets := get(mpi.AllgatherValues(world, ticket))
	for i, ticket := range slices.Sorted(slices.Values(tickets)) {
		require.EqualValues(t, i, ticket)
	}
	formers := get(mpi.AllgatherValues(world, former))
	winner := slices.Index(formers, 0)
	require.Equal(t, slices.Repeat([]int64{int64(winner + 1)}, size-1), slices.Delete(formers, winner, winner+1))

	// An exclusive lock makes a read and a write one step.
	cell := make([]int64, 1)
	require.NoError(t, w.Lock(home, mpi.LockExclusive))
	require.NoError(t, w.Get(cell, home, 2))
	require.NoError(t, w.Flush(home))
	cell[0] += 10
	require.NoError(t, w.Put(cell, home, 2))
	require.NoError(t, w.Unlock(home))
	must(world.Barrier())
	require.NoError(t, w.Lock(home, mpi.LockShared))
	require.EqualValues(t, 10*size, get(mpi.FetchAndOp(w, 0, home, 2, mpi.NoOp)))
	require.NoError(t, w.Unlock(home))
	require.NoError(t, w.Free())
}

func checkSwap[T mpi.Integer](t *testing.T) {
	rank := mpi.World().Rank()
	for kind, w := range windows[T](t, 1) {
		must(w.LockAll())
		w.Local()[0] = 3
		must(w.Sync())
		former, err := mpi.CompareAndSwap(w, 3, 4, rank, 0)
		must(w.UnlockAll())
		if _, wide := any(former).(int64); err != nil && wide && kind == 1 {
			require.ErrorContains(t, err, "Open MPI v4")
		} else {
			require.NoError(t, err)
			require.Equal(t, []T{3, 4}, []T{former, w.Local()[0]})
		}
		must(w.Free())
	}
}

func TestSwapInOwnMemoryIsRightOrRefused(t *testing.T) {
	checkSwap[uint8](t)
	checkSwap[int32](t)
	checkSwap[int64](t)
}

func checkAccumulate[T mpi.Integer](t *testing.T, op mpi.Op, a, b, want T) {
	world, _, _, _, right := place()
	w := get(mpi.WinAllocate[T](world, 256, nil))
	copy(w.Local(), slices.Repeat([]T{a}, 256))
	must(w.Fence())
	err := mpi.Accumulate(w, slices.Repeat([]T{b}, 256), right, 0, op)
	must(w.Fence())
	if err != nil {
		require.ErrorContains(t, err, "wrongly")
		want = a
	}
	require.Equal(t, slices.Repeat([]T{want}, 256), w.Local(), "%v of %T", op, a)
	must(w.Free())
}

func TestAccumulateIsRightOrRefused(t *testing.T) {
	checkAccumulate[uint8](t, mpi.Sum, 200, 100, 44)
	checkAccumulate[uint32](t, mpi.Max, 1, 1<<31, 1<<31)
	checkAccumulate[uint64](t, mpi.Min, 1<<63, 1, 1)
	require.ErrorContains(t, mpi.Accumulate[uint8](nil, nil, 0, 0, mpi.Sum), "the window is nil")
	w := get(mpi.WinAllocate[mpi.BFloat16](mpi.World(), 1, nil))
	require.ErrorContains(t, mpi.Accumulate(w, w.Local(), 0, 0, mpi.Sum), "no atomic operations")
	must(w.Free())
}

func TestSharedWindow(t *testing.T) {
	node := get(mpi.World().SplitShared())
	w := get(mpi.WinAllocateShared[int32](node, node.Rank(), nil))
	require.NoError(t, w.LockAll())
	copy(w.Local(), series(node.Rank(), node.Rank()))
	require.NoError(t, w.Sync())
	must(node.Barrier())
	require.NoError(t, w.Sync())
	for rank := range node.Size() {
		require.Equal(t, series(rank, rank), append([]int32{}, get(w.Shared(rank))...))
		got := make([]int32, rank)
		require.NoError(t, w.Get(got, rank, 0))
		require.NoError(t, w.Flush(rank))
		require.Equal(t, series(rank, rank), got)
	}
	require.NoError(t, w.UnlockAll())
	require.NoError(t, w.Free())
	require.NoError(t, node.Free())
}
