package mpi_test

import (
	"io"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/mpi"
)

func newFile(t *testing.T) (f *mpi.File, path string) {
	path = sharedDir(t) + "/data"
	return get(mpi.OpenFile(mpi.World(), path, os.O_RDWR|os.O_CREATE, nil)), path
}

// contents returns what is in f, on all ranks before any goes on.
func contents(f *mpi.File) []int32 {
	must(f.Sync())
	all := make([]int32, get(f.Size())/4)
	get(mpi.ReadAt(f, all, 0))
	must(mpi.World().Barrier())
	return all
}

func TestNonblockingFileAccess(t *testing.T) {
	_, rank, size, _, right := place()
	for _, collective := range []bool{true, false} {
		write, read := mpi.IwriteAtAll[int32], mpi.IreadAtAll[int32]
		if !collective {
			write, read = mpi.IwriteAt[int32], mpi.IreadAt[int32]
			mpi.ShrinkPieces(t, 8)
		}
		f, _ := newFile(t)
		r := get(write(f, series(rank, 5), int64(20*rank)))
		require.ErrorContains(t, f.Close(), "under way")
		require.Equal(t, 5, get(r.Wait()).Count)
		require.Equal(t, blocks(func(r int) []int32 { return series(r, 5) }), contents(f))
		got := make([]int32, 5)
		require.Equal(t, 5, get(get(read(f, got, int64(20*right))).Wait()).Count)
		require.Equal(t, series(right, 5), got)
		require.Equal(t, min(rank, 5), get(get(read(f, got, int64(20*size-4*rank))).Wait()).Count)
		require.NoError(t, f.Close())
	}
}

func TestOwnFilePointer(t *testing.T) {
	_, rank, size, _, _ := place()
	f, _ := newFile(t)
	require.NoError(t, mpi.SetView(f, int64(4*rank), get(get(mpi.Contiguous[int32](1)).Resized(size))))
	require.NoError(t, mpi.Write(f, series(rank, 3)[:1]))
	require.NoError(t, mpi.WriteAll(f, series(rank, 3)[1:]))
	require.NoError(t, f.Sync())
	require.EqualValues(t, 12, get(f.Seek(0, io.SeekCurrent)))
	require.EqualValues(t, 0, get(f.Seek(-12, io.SeekEnd)))
	got := make([]int32, 4)
	require.Equal(t, 1, get(mpi.ReadAll(f, got[:1])))
	n, err := mpi.Read(f, got[1:])
	require.ErrorIs(t, err, io.EOF)
	require.Equal(t, series(rank, 3), got[:1+n])
	require.EqualValues(t, 12, get(f.Seek(0, io.SeekCurrent)))
	_, err = f.Seek(-13, io.SeekCurrent)
	require.ErrorContains(t, err, "out of range")
	require.NoError(t, f.Close())
}

func TestNonblockingAccessAtTheFilePointer(t *testing.T) {
	_, rank, size, _, _ := place()
	f, _ := newFile(t)
	require.NoError(t, mpi.SetView(f, int64(4*rank), get(get(mpi.Contiguous[int32](1)).Resized(size))))
	first := get(mpi.Iwrite(f, series(rank, 3)[:1]))
	require.EqualValues(t, 4, get(f.Seek(0, io.SeekCurrent)), "before the wait")
	get(first.Wait())
	require.NoError(t, wait(mpi.IwriteAll(f, series(rank, 3)[1:])))
	require.NoError(t, f.Sync())
	get(f.Seek(0, io.SeekStart))
	got := make([]int32, 4)
	require.Equal(t, 1, get(get(mpi.IreadAll(f, got[:1])).Wait()).Count)
	require.Equal(t, 2, get(get(mpi.Iread(f, got[1:])).Wait()).Count)
	require.Equal(t, series(rank, 3), got[:3])
	require.EqualValues(t, 12, get(f.Seek(0, io.SeekCurrent)))
	require.NoError(t, f.Close())
	require.Error(t, wait(mpi.Iread(f, got)))
}

func TestSharedFilePointerAndAppend(t *testing.T) {
	world, rank, size, _, _ := place()
	f, path := newFile(t)
	ordered := blocks(func(r int) []int32 { return series(r, r+1) })
	require.NoError(t, mpi.WriteOrdered(f, series(rank, rank+1)))
	require.EqualValues(t, 4*len(ordered), get(f.PositionShared()))
	require.NoError(t, f.Close())

	f = get(mpi.OpenFile(world, path, os.O_RDWR|os.O_APPEND, nil))
	require.EqualValues(t, 4*len(ordered), get(f.Seek(0, io.SeekCurrent)))
	require.NoError(t, mpi.WriteShared(f, []int32{int32(rank)}))
	all := contents(f)
	require.Equal(t, ordered, all[:len(ordered)])
	require.ElementsMatch(t, indices(size), all[len(ordered):])

	require.Zero(t, get(f.SeekShared(0, io.SeekStart)))
	got := make([]int32, rank+1)
	get(mpi.ReadOrdered(f, got))
	require.Equal(t, series(rank, rank+1), got)
	require.Equal(t, 1, get(mpi.ReadShared(f, got[:1])))
	require.ElementsMatch(t, indices(size), get(mpi.AllgatherValues(world, got[0])))
	n, err := mpi.ReadShared(f, got[:1])
	require.ErrorIs(t, err, io.EOF)
	require.Zero(t, n)
	require.NoError(t, f.Close())
}

func TestNonblockingAccessAtTheSharedPointer(t *testing.T) {
	world, rank, size, _, _ := place()
	f, _ := newFile(t)
	ordered := blocks(func(r int) []int32 { return series(r, r+1) })
	require.NoError(t, wait(mpi.IwriteOrdered(f, series(rank, rank+1))))
	require.Equal(t, 1, get(get(mpi.IwriteShared(f, []int32{int32(rank)})).Wait()).Count)
	require.NoError(t, wait(mpi.IwriteShared[int32](f, nil)))
	all := contents(f)
	require.Equal(t, ordered, all[:len(ordered)])
	require.ElementsMatch(t, indices(size), all[len(ordered):])

	get(f.SeekShared(0, io.SeekStart))
	got := make([]int32, rank+1)
	require.Equal(t, rank+1, get(get(mpi.IreadOrdered(f, got)).Wait()).Count)
	require.Equal(t, series(rank, rank+1), got)
	require.Equal(t, 1, get(get(mpi.IreadShared(f, got[:1])).Wait()).Count)
	require.ElementsMatch(t, indices(size), get(mpi.AllgatherValues(world, got[0])))

	get(f.SeekShared(-6, io.SeekEnd))
	counts := get(mpi.AllgatherValues(world, get(get(mpi.IreadShared(f, make([]int32, 3))).Wait()).Count))
	require.ElementsMatch(t, append(make([]int, size-1), 1), counts, "one rank gets the whole element that is left")
	require.NoError(t, f.Close())
	require.ErrorIs(t, wait(mpi.IreadShared(f, got)), os.ErrClosed)
	require.ErrorIs(t, wait(mpi.IwriteOrdered(f, got)), os.ErrClosed)
}

func TestDatatypeOnTheMemorySideOfAFile(t *testing.T) {
	_, rank, size, _, _ := place()
	f, _ := newFile(t)
	inner := get(mpi.Subarray[int32]([]int{4}, []int{2}, []int{1}))
	require.NoError(t, inner.WriteAtAll(f, series(rank, 4), int64(8*rank)))
	require.Equal(t, blocks(func(r int) []int32 { return series(r, 4)[1:3] }), contents(f))
	require.NoError(t, inner.WriteAt(f, indices(4), int64(8*rank)))
	require.Equal(t, slices.Repeat([]int32{1, 2}, size), contents(f))
	got := []int32{9, 9, 9, 9}
	n, err := inner.ReadAt(f, got, int64(8*size-4))
	require.ErrorIs(t, err, io.EOF)
	require.Equal(t, 1, n)
	require.Equal(t, []int32{9, 2, 9, 9}, got)
	require.Equal(t, 2, get(inner.ReadAtAll(f, got, 0)))
	require.Equal(t, []int32{9, 1, 2, 9}, got)

	// All ranks but the first have no share.
	share := get(mpi.Darray[int32]([]int{2}, []int{2}, []int{size}, rank))
	require.NoError(t, mpi.SetView(f, 0, share))
	require.NoError(t, mpi.WriteAtAll(f, indices(share.Len()), 0))
	require.NoError(t, mpi.SetView[int32](f, 0, nil))
	require.Equal(t, indices(2), contents(f)[:2])
	require.NoError(t, f.Close())
}

func TestFileSettings(t *testing.T) {
	f, _ := newFile(t)
	require.NoError(t, f.Preallocate(100))
	require.EqualValues(t, 100, get(f.Size()))
	require.NoError(t, f.SetAtomicity(true))
	require.True(t, get(f.Atomicity()))
	require.NoError(t, f.SetInfo(mpi.Info{"cb_nodes": "1"}))
	require.NotZero(t, get(f.FortranHandle()))
	require.Equal(t, os.O_RDWR|os.O_CREATE, f.Flag())
	require.Equal(t, mpi.World().Size(), get(f.Group()).Size())
	require.NoError(t, mpi.SetView(f, 8, get(get(mpi.Contiguous[int32](1)).Resized(3))))
	require.EqualValues(t, 8+2*12, get(f.ByteOffset(8)))
	require.NoError(t, f.Close())
}

func TestSharedReadAtTheEndOfAView(t *testing.T) {
	f, _ := newFile(t)
	require.NoError(t, mpi.WriteAt(f, indices(5), 0))
	require.NoError(t, f.Sync())
	started := func(f *mpi.File, buf []int32) (int, error) {
		status, err := get(mpi.IreadShared(f, buf)).Wait()
		if err == nil && status.Count < len(buf) {
			err = io.EOF
		}
		return status.Count, err
	}
	for _, read := range []func(*mpi.File, []int32) (int, error){mpi.ReadShared[int32], started} {
		require.NoError(t, mpi.SetView(f, 0, get(get(mpi.Contiguous[int32](1)).Resized(2))))
		if mpi.World().Rank() == 0 {
			got := make([]int32, 6)
			require.Equal(t, 1, get(read(f, got[:1])))
			n, err := read(f, got)
			if get(mpi.Library()).ABI == "Open MPI" {
				require.ErrorIs(t, err, io.EOF)
				require.Equal(t, []int32{2, 4}, got[:n])
			} else {
				require.ErrorContains(t, err, "use ReadOrdered")
			}
		}
		require.NoError(t, mpi.World().Barrier())
	}
	require.NoError(t, f.Close())
}

func TestViewMustRise(t *testing.T) {
	f, _ := newFile(t)
	row := func(i int) mpi.Block[int32] {
		return mpi.Block[int32]{Type: get(mpi.Subarray[int32]([]int{3, 3}, []int{1, 2}, []int{i, 1})), Count: 1}
	}
	for _, d := range []*datatype{
		get(mpi.Indexed[int32](nil, []int{1, 0})), get(get(mpi.Vector[int32](2, 1, 3)).Resized(1)), get(mpi.Struct(row(1), row(0))),
	} {
		require.ErrorContains(t, mpi.SetView(f, 0, d), "rising order")
	}
	require.NoError(t, mpi.SetView(f, 0, get(mpi.Struct(row(0), row(1)))))
	require.NoError(t, f.Close())
}
