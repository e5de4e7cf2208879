package mpi_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/mpi"
)

type request = mpi.Request

// blocks joins block(rank) for every rank.
func blocks(block func(rank int) []int32) []int32 {
	all := []int32{}
	for rank := range mpi.World().Size() {
		all = append(all, block(rank)...)
	}
	return all
}

// ragged lays out blocks of different lengths, one of them empty, backwards and
// with gaps, and returns a buffer that holds block(rank, count) in each.
func ragged(n, shift int, block func(rank, count int) []int32) (mpi.Layout, []int32) {
	size := mpi.World().Size()
	layout := mpi.Layout{Counts: make([]int, size), Offsets: make([]int, size)}
	buf := []int32{}
	for rank := size - 1; rank >= 0; rank-- {
		layout.Counts[rank], layout.Offsets[rank] = n*((rank+shift+1)%3), len(buf)
		buf = append(append(buf, block(rank, layout.Counts[rank])...), 0)
	}
	return layout, buf
}

func TestBcast(t *testing.T) {
	world, rank, size, _, _ := place()
	eachVariant(t, func(t *testing.T, v variant) {
		buf, root := series(rank, v.n), v.n%size
		v.run(t, func() error { return mpi.Bcast(world, buf, root) }, func() (*request, error) { return mpi.Ibcast(world, buf, root) })
		require.Equal(t, series(root, v.n), buf)
	})
	require.NoError(t, mpi.Bcast[int](world, nil, 0))
}

func TestGatherAndScatter(t *testing.T) {
	world, rank, size, _, _ := place()
	eachVariant(t, func(t *testing.T, v variant) {
		want, root := blocks(func(r int) []int32 { return series(r, v.n) }), v.n%size
		whole, part := make([]int32, size*v.n), series(rank, v.n)
		if v.inPlace && rank == root {
			copy(whole[rank*v.n:], part)
			part = whole
		}
		v.run(t, func() error { return mpi.Gather(world, whole, part, root) },
			func() (*request, error) { return mpi.Igather(world, whole, part, root) })
		if rank == root {
			require.Equal(t, want, whole)
		}

		part = make([]int32, v.n)
		if v.inPlace && rank == root {
			part = whole[rank*v.n:][:v.n]
		}
		v.run(t, func() error { return mpi.Scatter(world, part, whole, root) },
			func() (*request, error) { return mpi.Iscatter(world, part, whole, root) })
		require.Equal(t, series(rank, v.n), part)

		whole = make([]int32, size*v.n)
		if v.inPlace {
			copy(whole[rank*v.n:], part)
			part = whole
		}
		v.run(t, func() error { return mpi.Allgather(world, whole, part) }, func() (*request, error) { return mpi.Iallgather(world, whole, part) })
		require.Equal(t, want, whole)
	})
}

func TestGathervAndScatterv(t *testing.T) {
	world, rank, size, _, _ := place()
	eachVariant(t, func(t *testing.T, v variant) {
		layout, want := ragged(v.n, 1, series)
		root, count := v.n%size, layout.Counts[rank]
		var whole, part []int32
		prepare := func(inPlace bool) {
			whole, part = make([]int32, len(want)), series(rank, count)
			if inPlace {
				part = whole[layout.Offsets[rank]:][:copy(whole[layout.Offsets[rank]:], part)]
			}
		}
		prepare(v.inPlace && rank == root)
		v.run(t, func() error { return mpi.Gatherv(world, whole, layout, part, root) },
			func() (*request, error) { return mpi.Igatherv(world, whole, layout, part, root) })
		if rank == root {
			require.Equal(t, want, whole)
		}
		if !v.inPlace || rank != root {
			clear(part)
		}
		v.run(t, func() error { return mpi.Scatterv(world, part, whole, layout, root) },
			func() (*request, error) { return mpi.Iscatterv(world, part, whole, layout, root) })
		require.Equal(t, series(rank, count), part)

		prepare(v.inPlace)
		v.run(t, func() error { return mpi.Allgatherv(world, whole, layout, part) },
			func() (*request, error) { return mpi.Iallgatherv(world, whole, layout, part) })
		require.Equal(t, want, whole)
	})
}

// Only rank 0 has offsets that count as large, so the others cannot adapt.
func TestAllgathervWithFarOffsetsOnOneRank(t *testing.T) {
	world, rank, size, _, _ := place()
	mpi.ShrinkPieces(t, 4*size)
	layout := mpi.Layout{Counts: slices.Repeat([]int{1}, size), Offsets: make([]int, size)}
	gap := 1
	if rank == 0 {
		gap = 50
	}
	want := make([]int32, gap*size)
	for r := range size {
		layout.Offsets[r], want[r*gap] = r*gap, int32(r+1)
	}
	for _, v := range []variant{{}, {started: true}} {
		dst, src := make([]int32, len(want)), []int32{int32(rank + 1)}
		v.run(t, func() error { return mpi.Allgatherv(world, dst, layout, src) },
			func() (*request, error) { return mpi.Iallgatherv(world, dst, layout, src) })
		require.Equal(t, want, dst)
	}
}

func TestAlltoall(t *testing.T) {
	world, rank, size, _, _ := place()
	eachVariant(t, func(t *testing.T, v variant) {
		dst, src := make([]int32, size*v.n), blocks(func(to int) []int32 { return series(rank*size+to, v.n) })
		if v.inPlace {
			dst = src
		}
		v.run(t, func() error { return mpi.Alltoall(world, dst, src) }, func() (*request, error) { return mpi.Ialltoall(world, dst, src) })
		require.Equal(t, blocks(func(from int) []int32 { return series(from*size+rank, v.n) }), dst)

		layout, src := ragged(v.n, rank, func(to, count int) []int32 { return series(rank*size+to, count) })
		_, want := ragged(v.n, rank, func(from, count int) []int32 { return series(from*size+rank, count) })
		dst = make([]int32, len(want))
		if v.inPlace {
			dst = src
		}
		v.run(t, func() error { return mpi.Alltoallv(world, dst, layout, src, layout) },
			func() (*request, error) { return mpi.Ialltoallv(world, dst, layout, src, layout) })
		require.Equal(t, want, dst)
	})
}

func TestAlltoallvSourceBlocksMayOverlap(t *testing.T) {
	world, rank, size, _, _ := place()
	counts, dst := slices.Repeat([]int{2}, size), make([]int32, 2*size)
	require.NoError(t, wait(mpi.Ialltoallv(world, dst, mpi.Layout{Counts: counts}, series(rank, 2), mpi.Layout{Counts: counts, Offsets: make([]int, size)})))
	require.Equal(t, blocks(func(r int) []int32 { return series(r, 2) }), dst)
}
