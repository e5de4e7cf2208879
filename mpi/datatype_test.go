package mpi_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/mpi"
)

func TestVectorAndSubarray(t *testing.T) {
	world, rank, _, left, right := place()
	matrix, theirs := series(rank, 12), series(left, 12) // 3 rows of 4
	column := get(mpi.Vector[int32](3, 1, 4))
	box := get(mpi.Subarray[int32]([]int{3, 4}, []int{2, 2}, []int{1, 1}))
	require.Equal(t, []int{3, 4}, []int{column.Len(), box.Len()})

	r := get(box.Isend(world, matrix, right, 0))
	plain := make([]int32, 4)
	get(mpi.Recv(world, plain, left, 0))
	get(r.Wait())
	require.Equal(t, []int32{theirs[5], theirs[6], theirs[9], theirs[10]}, plain)

	got := make([]int32, 12)
	r = get(box.Irecv(world, got, left, 1))
	require.NoError(t, column.Send(world, matrix[3:], right, 1))
	require.Equal(t, 3, get(r.Wait()).Count)
	require.Equal(t, []int32{0, 0, 0, 0, 0, theirs[3], theirs[7], 0, 0, theirs[11], 0, 0}, got)

	want := series(rank, 12)
	want[0], want[4], want[8] = theirs[2], theirs[6], theirs[10]
	want[1], want[5], want[9] = theirs[1], theirs[5], theirs[9]
	get(column.Sendrecv(world, matrix, left, 2, matrix[2:], right, 2))
	get(column.Sendrecv(world, matrix[1:], left, 2, matrix[1:], right, 2))
	require.Equal(t, want, matrix)

	_, err := column.Recv(world, matrix[4:], left, 0)
	require.ErrorContains(t, err, "has 8 elements, and the datatype spans 9")
	_, err = mpi.Vector[int32](2, 3, 2)
	require.ErrorContains(t, err, "stride")
	_, err = mpi.Subarray[int32]([]int{3}, []int{2}, []int{2})
	require.ErrorContains(t, err, "not inside")
	require.NoError(t, column.Free())
	require.NoError(t, box.Free())
	require.ErrorIs(t, column.Send(world, matrix, right, 0), mpi.ErrFreed)
}
