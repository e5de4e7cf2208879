package mpi_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/mpi"
)

// sharedDir returns rank 0's temporary folder, which goes when its test ends.
func sharedDir(t *testing.T) string { return get(mpi.BcastValue(mpi.World(), t.TempDir(), 0)) }

func TestFileAtExplicitOffsets(t *testing.T) {
	world, rank, _, _, right := place()
	path := sharedDir(t) + "/data"
	mpi.ShrinkPieces(t, 12) // ranks then need different numbers of rounds
	offset := func(rank int) int64 { return int64(4 * rank * (rank - 1)) }
	want := blocks(func(r int) []int32 { return series(r, 2*r) })
	for _, collective := range []bool{true, false} {
		write, read := mpi.WriteAt[int32], mpi.ReadAt[int32]
		if collective {
			write, read = mpi.WriteAtAll[int32], mpi.ReadAtAll[int32]
		}
		f := get(mpi.OpenFile(world, path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, mpi.Info{"cb_nodes": "1"}))
		require.Zero(t, get(f.Size()))
		must(world.Barrier())
		require.NoError(t, write(f, series(rank, 2*rank), offset(rank)))
		require.NoError(t, f.Sync())
		require.Equal(t, get(binary.Append([]byte{}, binary.LittleEndian, want)), get(os.ReadFile(path)))

		got := make([]int32, 2*right)
		require.Equal(t, len(got), get(read(f, got, offset(right))))
		require.Equal(t, series(right, 2*right), got)
		got = make([]int32, len(want)+3)
		n, err := read(f, got, 0)
		require.Equal(t, io.EOF, err)
		require.Equal(t, want, got[:n])

		require.NoError(t, f.Truncate(5))
		require.EqualValues(t, 5, get(f.Size()))
		require.NotNil(t, get(f.Info()))
		require.NoError(t, f.Close())
		require.ErrorIs(t, f.Close(), fs.ErrClosed)
	}
}

func TestFileView(t *testing.T) {
	world, rank, size, _, _ := place()
	path := sharedDir(t) + "/columns"
	column := get(mpi.Subarray[int32]([]int{3, size}, []int{3, 1}, []int{0, rank}))
	f := get(mpi.OpenFile(world, path, os.O_RDWR|os.O_CREATE, nil))
	require.NoError(t, mpi.SetView(f, 8, column))
	require.NoError(t, column.Free())
	require.NoError(t, mpi.WriteAtAll(f, series(rank, 3), 0))
	require.NoError(t, f.Sync())
	got := make([]int32, 5)
	n, err := mpi.ReadAtAll(f, got, 4)
	require.Equal(t, io.EOF, err)
	require.Equal(t, series(rank, 3)[1:], got[:n])

	require.NoError(t, mpi.SetView[int32](f, 8, nil))
	got = make([]int32, size)
	get(mpi.ReadAt(f, got, 0))
	require.Equal(t, blocks(func(r int) []int32 { return series(r, 1) }), got)
	require.NoError(t, f.Close())
}

func TestFileErrors(t *testing.T) {
	world := mpi.World()
	path := sharedDir(t) + "/file"
	_, err := mpi.OpenFile(world, path, os.O_RDONLY, nil)
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.ErrorContains(t, err, path)
	_, err = mpi.OpenFile(world, path, os.O_WRONLY|os.O_SYNC, nil)
	require.ErrorContains(t, err, "flag")

	const exclusive = os.O_WRONLY | os.O_CREATE | os.O_EXCL
	must(world.Barrier())
	f := get(mpi.OpenFile(world, path, exclusive, nil))
	_, err = mpi.ReadAt(f, []byte{0}, 0)
	require.ErrorIs(t, err, fs.ErrPermission)
	require.ErrorContains(t, mpi.WriteAt(f, []byte{0}, -1), "offset -1")
	require.NoError(t, f.Close())
	_, err = mpi.OpenFile(world, path, exclusive, nil)
	require.ErrorIs(t, err, fs.ErrExist)
	must(world.Barrier())
}

func TestAwkwardFileNameWorksOrIsExplained(t *testing.T) {
	dir := sharedDir(t)
	deep := dir + strings.Repeat("/"+strings.Repeat("d", 99), 3)
	must(os.MkdirAll(deep, 0o700))
	for path, remedy := range map[string]string{deep + "/file": "use a relative path", dir + "/12:30": "such as ufs:"} {
		f, err := mpi.OpenFile(mpi.Self(), fmt.Sprint(path, mpi.World().Rank()), os.O_RDWR|os.O_CREATE, nil)
		if err != nil {
			require.ErrorContains(t, err, remedy)
		} else {
			require.NoError(t, f.Close())
		}
	}
	must(mpi.World().Barrier())
}

func TestOffsetInsideAnElementGetsAWarning(t *testing.T) {
	world, rank, _, _, _ := place()
	path := sharedDir(t) + "/data"
	var out strings.Builder
	log.SetOutput(&out)
	defer log.SetOutput(os.Stderr)
	f, start := get(mpi.OpenFile(world, path, os.O_RDWR|os.O_CREATE, nil)), int64(16*rank)
	require.NoError(t, mpi.WriteAtAll(f, []float64{1}, start+3))
	require.NoError(t, mpi.SetView[float64](f, start, nil))
	require.NoError(t, mpi.WriteAtAll(f, []float64{2}, 8))
	require.Empty(t, out.String(), "any offset suits a file with no view")

	for range 2 {
		require.NoError(t, mpi.WriteAtAll(f, []float64{3}, 3))
	}
	require.Equal(t, 1, strings.Count(out.String(), "WriteAtAll: offset 3 is inside one of the view's 8-byte elements"), out.String())
	require.Contains(t, out.String(), "element 3 is at offset 24")
	require.NoError(t, f.Sync())
	require.Equal(t, get(binary.Append(nil, binary.LittleEndian, 3.0)), get(os.ReadFile(path))[start+3:][:8], "offsets still count bytes")

	require.NoError(t, mpi.SetView[int32](f, start, nil))
	get(mpi.ReadAt(f, []int32{0}, 1))
	require.Contains(t, out.String(), "ReadAt: offset 1 is inside one of the view's 4-byte elements")
	require.NoError(t, f.Close())
}
