package mpi_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
	"github.com/lockstep/lockstep/mpi"
)

func TestPostStartCompleteWait(t *testing.T) {
	_, rank, size, left, right := place()
	for _, w := range windows[int32](t, 3) {
		require.Equal(t, size, get(w.Group()).Size())
		require.NoError(t, w.SetInfo(mpi.Info{"accumulate_ordering": "none"}))
		get(w.Info())
		require.ErrorContains(t, w.Wait(), "not called Post")
		require.ErrorContains(t, w.Complete(), "not called Start")
		for round := range 2 {
			require.NoError(t, w.Post([]int{left}))
			require.NoError(t, w.Start([]int{right}))
			require.NoError(t, w.Put(series(rank+round, 3), right, 0))
			if left != right {
				require.ErrorContains(t, w.Put([]int32{0}, left, 0), "no epoch")
			}
			require.ErrorContains(t, w.Fence(), "end that first")
			require.NoError(t, w.Complete())
			require.ErrorContains(t, w.Free(), "Wait first")
			if round == 0 {
				require.NoError(t, w.Wait())
			}
			for round == 1 && !get(w.Test()) {
				continue
			}
			require.Equal(t, series(left+round, 3), w.Local())
		}
		require.NoError(t, w.Post(nil))
		require.NoError(t, w.Start(nil))
		require.NoError(t, w.Complete())
		require.NoError(t, w.Wait())
		require.NoError(t, w.Free())
	}
}

func TestAccessesWithRequests(t *testing.T) {
	_, rank, _, _, right := place()
	mpi.ShrinkPieces(t, 8)
	for _, w := range windows[int32](t, 5) {
		_, err := w.Rput(series(rank, 5), right, 0)
		require.ErrorContains(t, err, "holds no such lock")
		require.NoError(t, w.LockAll())
		require.NoError(t, wait(w.Rput(series(rank, 5), right, 0)))
		require.NoError(t, w.Flush(right))
		got := make([]int32, 5)
		require.NoError(t, wait(w.Rget(got, right, 0)))
		require.Equal(t, series(rank, 5), got)
		require.NoError(t, wait(mpi.Raccumulate(w, indices(5), right, 0, mpi.Replace)))
		require.NoError(t, wait(mpi.RgetAccumulate(w, got, indices(5), right, 0, mpi.Sum)))
		require.Equal(t, indices(5), got)
		require.NoError(t, w.Flush(right))
		require.NoError(t, w.Get(got, right, 0))
		require.NoError(t, w.FlushLocal(right))
		require.Equal(t, []int32{0, 2, 4, 6, 8}, got)
		require.NoError(t, w.FlushLocalAll())
		require.NoError(t, wait(w.Rget(got, mpi.ProcNull, 0)))
		require.Zero(t, get(mpi.FetchAndOp(w, 7, mpi.ProcNull, 0, mpi.Sum)))
		require.Zero(t, get(mpi.CompareAndSwap(w, 1, 7, mpi.ProcNull, 0)))
		require.NoError(t, w.UnlockAll())
		require.NoError(t, w.Free())
	}
}

func TestDatatypesInWindows(t *testing.T) {
	_, _, _, _, right := place()
	column, backwards := get(mpi.Vector[int32](3, 1, 2)), get(mpi.Indexed[int32](nil, []int{2, 1, 0}))
	for _, w := range windows[int32](t, 6) {
		require.NoError(t, w.Fence())
		require.NoError(t, w.PutTyped([]int32{1, 2, 3}, nil, right, 1, column))
		require.ErrorContains(t, w.PutTyped([]int32{1, 2, 3}, nil, right, 2, column), "do not lie within")
		require.ErrorContains(t, w.PutTyped([]int32{1, 2}, nil, right, 0, column), "picks 3")
		require.NoError(t, w.Fence())
		require.NoError(t, mpi.AccumulateTyped(w, []int32{10, 20, 30}, backwards, right, 1, column, mpi.Sum))
		require.NoError(t, w.Fence())
		require.Equal(t, []int32{0, 31, 0, 22, 0, 13}, w.Local())
		got := make([]int32, 5)
		require.NoError(t, w.GetTyped(got, column, right, 1, nil))
		require.NoError(t, w.Fence())
		require.Equal(t, []int32{31, 0, 0, 0, 22}, got)
		require.NoError(t, w.Free())
	}
}

func TestDynamicWindow(t *testing.T) {
	world, rank, _, left, right := place()
	w, err := mpi.WinCreateDynamic[int32](world, nil)
	if err != nil {
		require.ErrorContains(t, err, "for a single rank, so use WinAllocate")
		return
	}
	buf := make([]int32, 4)
	addresses := get(mpi.AllgatherValues(world, get(w.Attach(buf))))
	get(w.Attach(make([]int32, 4096))) // for Free to detach
	_, err = w.Attach(buf[1:])
	require.ErrorContains(t, err, "overlaps")
	require.NoError(t, w.Fence())
	require.ErrorContains(t, w.Put(buf, right, 0), "no address")
	require.NoError(t, w.Put(series(rank, 3), right, addresses[right]+4))
	require.NoError(t, w.Fence())
	require.Equal(t, append([]int32{0}, series(left, 3)...), buf)
	require.NoError(t, w.Detach(buf))
	require.ErrorContains(t, w.Detach(buf), "does not start")
	require.NoError(t, w.Free())
}

func TestJobFinalizeEndsOpenEpochsAndPersistentRequests(t *testing.T) {
	testjob.OnRanksOfEach(t, testjob.Self(t, 2), func() {
		must(mpi.Init())
		world, _, _, left, right := place()
		w := get(mpi.WinCreateDynamic[int32](world, nil))
		get(w.Attach(make([]int32, 4)))
		must(w.Post([]int{left}))
		must(w.Start([]int{right}))
		get(get(mpi.RecvInit(world, make([]int32, 5000), left, 0)).Start())
		get(mpi.SendInit(get(world.Dup()), []int{1}, right, 0))
		must(mpi.Finalize())
		runtime.GC() // which would find a pin that was lost
	})
}
