package mpi_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/mpi"
)

func TestDimsCreate(t *testing.T) {
	require.Equal(t, []int{3, 2}, get(mpi.DimsCreate(6, []int{0, 0})))
	require.Equal(t, []int{2, 3, 2}, get(mpi.DimsCreate(12, []int{0, 3, 0})))
	require.Equal(t, []int{9, 8}, get(mpi.DimsCreate(72, []int{0, 0})))
	require.Equal(t, []int{5, 3, 2, 2, 1}, get(mpi.DimsCreate(60, make([]int, 5))))
	require.Equal(t, []int{1<<31 - 1, 1}, get(mpi.DimsCreate(1<<31-1, []int{0, 0})))
	for _, dims := range [][]int{{4, 0}, {2, 2}, {-1}, {}, {1 << 40, 1 << 40}} {
		_, err := mpi.DimsCreate(6, dims)
		require.ErrorContains(t, err, "6 ranks", dims)
	}
}

func TestCart(t *testing.T) {
	world, rank, size, _, _ := place()
	dims := get(mpi.DimsCreate(size, []int{0, 0}))
	cart := get(world.CartCreate(dims, []bool{false, true}, false))
	row, column := rank/dims[1], rank%dims[1]
	require.Equal(t, []int{row, column}, get(cart.Coords(rank)))
	require.Equal(t, rank, get(cart.RankAt([]int{row, column - 3*dims[1]})))
	require.Equal(t, mpi.ProcNull, get(cart.RankAt([]int{-1, 0})))

	sides := []int{rank - dims[1], rank + dims[1], rank - column + (column+dims[1]-1)%dims[1], rank - column + (column+1)%dims[1]}
	for i, side := range sides {
		if side < 0 || side >= size {
			sides[i] = mpi.ProcNull
		}
	}
	for dim := range 2 {
		source, dest, err := cart.Shift(dim, 1)
		require.NoError(t, err)
		require.Equal(t, sides[2*dim:][:2], []int{source, dest})
	}
	_, _, err := cart.Shift(2, 1)
	require.ErrorContains(t, err, "dimensions 0 to 1")

	for _, v := range []variant{{}, {started: true}} {
		gathered, swapped := slices.Repeat([]int{mpi.ProcNull}, 4), slices.Repeat([]int{mpi.ProcNull}, 4)
		own, each := []int{rank}, []int{10 * rank, 10*rank + 1, 10*rank + 2, 10*rank + 3}
		v.run(t, func() error { return mpi.NeighborAllgather(cart, gathered, own) },
			func() (*request, error) { return mpi.IneighborAllgather(cart, gathered, own) })
		v.run(t, func() error { return mpi.NeighborAlltoall(cart, swapped, each) },
			func() (*request, error) { return mpi.IneighborAlltoall(cart, swapped, each) })
		require.Equal(t, sides, gathered)
		for i, side := range sides {
			if side != mpi.ProcNull {
				side = 10*side + (i ^ 1)
			}
			require.Equal(t, side, swapped[i])
		}
	}

	line := get(cart.Sub([]bool{false, true}))
	require.Equal(t, dims[1:], line.Dims())
	require.Equal(t, []bool{true}, line.Periodic())
	require.Equal(t, column, line.Rank())
	require.NoError(t, line.Free())
	require.NoError(t, cart.Free())

	corner := get(world.CartCreate([]int{1}, nil, false))
	require.Equal(t, rank == 0, corner != nil)
	require.Equal(t, rank == 0, corner.Rank() != mpi.Undefined)
	require.Equal(t, rank == 0, corner.Size() == 1)
	require.NoError(t, corner.Free())
	_, err = world.CartCreate([]int{size + 1}, nil, false)
	require.ErrorContains(t, err, "does not fit")
}
