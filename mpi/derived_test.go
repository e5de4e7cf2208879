package mpi_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/mpi"
)

type datatype = mpi.Datatype[int32]

func indices(n int) []int32 { return series(-1, n) }

// picks returns the indices that d picks.
func picks(d *datatype) []int32 {
	packed := make([]int32, d.Len())
	must(d.Pack(packed, indices(4096)))
	return packed
}

// decoded is picks by way of Runs. It also checks that no run continues the one before.
func decoded(t *testing.T, d *datatype) []int32 {
	picked := []int32{}
	for offset, length := range d.Runs() {
		require.Positive(t, length)
		require.False(t, len(picked) > 0 && int(picked[len(picked)-1])+1 == offset)
		picked = append(picked, indices(offset + length)[offset:]...)
	}
	return picked
}

// randomType returns a datatype, and by a plain loop what it picks.
func randomType(random *rand.Rand, depth int) (d *datatype, want []int32) {
	want = []int32{}
	if depth == 0 {
		lengths, offsets := []int{}, []int{}
		for range random.IntN(4) {
			length, offset := random.IntN(3), random.IntN(9)
			lengths, offsets, want = append(lengths, length), append(offsets, offset), append(want, indices(12)[offset:][:length]...)
		}
		return get(mpi.Indexed[int32](lengths, offsets)), want
	}
	var blocks []mpi.Block[int32]
	for range 1 + random.IntN(2) {
		inner, picked := randomType(random, depth-1)
		if random.IntN(2) == 0 {
			inner = get(inner.Resized(1 + random.IntN(5)))
		}
		b := mpi.Block[int32]{Type: inner, Count: random.IntN(3), Offset: random.IntN(5)}
		for i := range b.Count {
			for _, x := range picked {
				want = append(want, x+int32(b.Offset+i*inner.Extent()))
			}
		}
		blocks = append(blocks, b)
	}
	return get(mpi.Struct(blocks...)), want
}

func TestRandomDatatypes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 300 {
		d, want := randomType(random, i%3)
		require.Equal(t, want, picks(d), i)
		require.Equal(t, want, decoded(t, d), i)
		if len(want) > 0 {
			first, extent := d.TrueExtent()
			require.Equal(t, []int32{slices.Min(want), slices.Max(want)}, []int32{int32(first), int32(first + extent - 1)}, i)
			span := int(slices.Max(want)) + 1
			require.NoError(t, d.Pack(want, indices(span)))
			require.ErrorContains(t, d.Pack(want, indices(span-1)), "spans")
		}
		require.NoError(t, d.Free())
	}
}

func TestDatatypeConstructors(t *testing.T) {
	require.Equal(t, []int32{0, 1, 2}, picks(get(mpi.Contiguous[int32](3))))
	column := get(get(mpi.Vector[int32](2, 1, 3)).Resized(1))
	require.Equal(t, []int32{0, 3, 1, 4, 2, 5}, picks(get(column.Repeat(3))))
	require.Equal(t, []int32{}, picks(get(mpi.Darray[int32]([]int{1}, nil, []int{2}, 1))))
	require.Equal(t, []int32{16, 18, 21, 23}, picks(get(mpi.Darray[int32]([]int{5, 5}, []int{0, 1}, []int{2, 2}, 3))))
	require.Equal(t, []int32{0, 1, 4}, picks(get(mpi.Darray[int32]([]int{5}, []int{2}, []int{2}, 0))))

	twice := get(mpi.Indexed[int32](nil, []int{2, 0, 2}))
	require.Equal(t, []int32{2, 0, 2}, picks(twice))
	require.ErrorContains(t, twice.Unpack(indices(3), indices(3)), "twice")
	_, err := twice.Irecv(mpi.Self(), indices(3), 0, 0)
	require.ErrorContains(t, err, "twice")
	_, err = mpi.Indexed[int32]([]int{1}, []int{-1})
	require.ErrorContains(t, err, "negative")
	_, err = column.Repeat(1 << 62)
	require.ErrorContains(t, err, "out of range")
	require.NoError(t, column.Free())
	_, err = mpi.Struct(mpi.Block[int32]{Type: column, Count: 1})
	require.ErrorIs(t, err, mpi.ErrFreed)
}

func TestRunsOfEveryConstructor(t *testing.T) {
	vector := get(mpi.Vector[int32](3, 2, 5))
	for i, d := range []*datatype{
		vector, get(mpi.Vector[int32](3, 2, 2)), get(mpi.Vector[int32](0, 2, 2)), get(get(vector.Resized(1)).Repeat(2)),
		get(mpi.Subarray[int32]([]int{3, 4, 5}, []int{2, 2, 3}, []int{1, 2, 1})), get(mpi.Subarray[int32]([]int{3, 4}, []int{2, 4}, []int{1, 0})),
		get(mpi.Darray[int32]([]int{5, 7}, []int{0, 2}, []int{2, 2}, 3)), get(mpi.Struct(mpi.Block[int32]{Count: 2, Offset: 7}, mpi.Block[int32]{Count: 3})),
	} {
		require.Equal(t, picks(d), decoded(t, d), i)
	}
	for offset, length := range vector.Runs() {
		require.Equal(t, []int{0, 2}, []int{offset, length})
		break
	}
	require.Empty(t, decoded(t, nil))
}

func TestEmptyVector(t *testing.T) {
	world, _, _, left, right := place()
	empty := get(mpi.Vector[int32](0, 1, 4))
	r := get(empty.Irecv(world, nil, left, 0))
	require.NoError(t, empty.Send(world, nil, right, 0))
	require.Equal(t, mpi.Status{Source: left}, get(r.Wait()))
	r = get(empty.Isend(world, nil, right, 0))
	require.Equal(t, mpi.Status{Source: left}, get(empty.Recv(world, nil, left, 0)))
	get(r.Wait())
	require.Equal(t, mpi.Status{Source: left}, get(empty.Sendrecv(world, nil, left, 0, nil, right, 0)))
}

func TestFields(t *testing.T) {
	type particle struct {
		Alive bool
		Pos   [2]float64
		Cell  struct{ Row, Column int16 }
	}
	world, rank, _, left, right := place()
	of := func(rank int) []particle {
		p := []particle{{Pos: [2]float64{1, float64(rank)}}, {Alive: true}}
		p[1].Cell.Row, p[1].Cell.Column = int16(rank), int16(rank+1)
		return p
	}
	d := get(mpi.Fields[particle](2, "Pos", "Cell.Column"))
	got, want := make([]particle, 2), of(left)
	want[1].Alive, want[1].Cell.Row = false, 0
	get(d.Sendrecv(world, mpi.Bytes(got), left, 0, mpi.Bytes(of(rank)), right, 0))
	require.Equal(t, want, got)
	_, err := mpi.Fields[particle](1, "Pos.X")
	require.ErrorContains(t, err, `no field "X"`)
	require.Nil(t, mpi.Bytes([]string{""}))
}

func TestSendrecvTypedInPlace(t *testing.T) {
	world, rank, _, left, right := place()
	row, column := get(mpi.Contiguous[int32](3)), get(mpi.Vector[int32](3, 1, 3))
	a, want := series(rank, 9), series(rank, 9)
	want[0], want[3], want[6] = series(left, 3)[0], series(left, 3)[1], series(left, 3)[2]
	require.Equal(t, 3, get(mpi.SendrecvTyped(world, a, column, left, 0, a, row, right, 0)).Count)
	require.Equal(t, want, a)
	got := make([]int32, 3)
	get(mpi.SendrecvTyped(world, got, nil, right, 0, a, column, left, 0))
	require.Equal(t, series(rank, 3), got)
}

// The matrix has a column for each rank.
func TestDatatypesInCollectives(t *testing.T) {
	world, rank, size, _, _ := place()
	eachVariant(t, func(t *testing.T, v variant) {
		if v.inPlace {
			return
		}
		d, root := get(get(mpi.Vector[int32](v.n, 1, size)).Resized(1)), size-1
		matrixOf := func(column func(rank int) []int32) []int32 {
			m := make([]int32, v.n*size)
			for i := range m {
				m[i] = column(i % size)[i/size]
			}
			return m
		}
		own, want := series(rank, v.n), matrixOf(func(r int) []int32 { return series(r, v.n) })
		matrix, got := make([]int32, len(want)), make([]int32, v.n)
		v.run(t, func() error { return d.Gather(world, matrix, own, root) }, func() (*request, error) { return d.Igather(world, matrix, own, root) })
		if rank == root {
			require.Equal(t, want, matrix)
		}
		v.run(t, func() error { return d.Scatter(world, got, matrix, root) }, func() (*request, error) { return d.Iscatter(world, got, matrix, root) })
		require.Equal(t, own, got)
		clear(matrix)
		v.run(t, func() error { return d.Allgather(world, matrix, own) }, func() (*request, error) { return d.Iallgather(world, matrix, own) })
		require.Equal(t, want, matrix)

		src, dst := matrixOf(func(r int) []int32 { return series(rank*size+r, v.n) }), make([]int32, len(want))
		v.run(t, func() error { return d.Alltoall(world, dst, src) }, func() (*request, error) { return d.Ialltoall(world, dst, src) })
		require.Equal(t, blocks(func(r int) []int32 { return series(r*size+rank, v.n) }), dst)

		var columns []mpi.Block[int32]
		for r := range size {
			columns = append(columns, mpi.Block[int32]{Type: d, Count: 1, Offset: r})
		}
		v.run(t, func() error { return mpi.Alltoallw(world, src, columns, src, columns) },
			func() (*request, error) { return mpi.Ialltoallw(world, src, columns, src, columns) })
		require.Equal(t, matrixOf(func(r int) []int32 { return series(r*size+rank, v.n) }), src)

		switch {
		case v.n == 37:
			require.ErrorContains(t, d.Bcast(world, matrix, 0), "several smaller")
		case rank == 0:
			v.run(t, func() error { return d.Bcast(world, matrix, 0) }, func() (*request, error) { return d.Ibcast(world, matrix, 0) })
		default:
			v.run(t, func() error { return mpi.Bcast(world, got, 0) }, func() (*request, error) { return mpi.Ibcast(world, got, 0) })
			require.Equal(t, series(0, v.n), got)
		}
	})
}

func TestExternal32(t *testing.T) {
	type particle struct {
		ID   int16
		Mass float32
	}
	odd := get(mpi.Indexed[particle](nil, []int{2, 0}))
	data := get(odd.PackExternal([]particle{{1, 1}, {2, 2}, {0x0304, -2}}))
	require.Equal(t, []byte{3, 4, 0xc0, 0, 0, 0, 0, 1, 0x3f, 0x80, 0, 0}, data)
	got := make([]particle, 3)
	require.NoError(t, odd.UnpackExternal(got, data))
	require.Equal(t, []particle{{1, 1}, {}, {0x0304, -2}}, got)
	require.ErrorContains(t, odd.UnpackExternal(got, data[1:]), "there are 11 bytes")

	ints := get(mpi.Contiguous[int](1))
	_, err := ints.PackExternal([]int{1})
	require.ErrorContains(t, err, "not fixed-sized")
	require.ErrorContains(t, ints.UnpackExternal([]int{1}, data[:8]), "such as int64")
	type hidden struct{ x [2]int32 }
	require.ErrorContains(t, get(mpi.Contiguous[hidden](1)).UnpackExternal([]hidden{{x: [2]int32{}}}, data[:8]), "export all fields")
}
