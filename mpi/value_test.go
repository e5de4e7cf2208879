package mpi_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/mpi"
)

type letter struct {
	Text   string
	Counts map[string]int
}

func letterOf(n int) letter { return letter{strings.Repeat("x", 100*n), map[string]int{"n": n}} }

func TestValues(t *testing.T) {
	world, rank, size, left, right := place()
	r := get(mpi.IsendValue(world, new(letterOf(rank)), right, 1))
	got, status, err := mpi.RecvValue[letter](world, mpi.AnySource, 1)
	require.NoError(t, err)
	require.Equal(t, letterOf(left), got)
	require.Equal(t, left, status.Source)
	get(r.Wait())

	var all []letter
	var to, from []string
	for r := range size {
		all, to, from = append(all, letterOf(r)), append(to, strconv.Itoa(10*rank+r)), append(from, strconv.Itoa(10*r+rank))
	}
	require.Equal(t, all[size-1], get(mpi.BcastValue(world, all[rank], size-1)))
	require.Equal(t, all, get(mpi.AllgatherValues(world, all[rank])))
	gathered := get(mpi.GatherValues(world, all[rank], 0))
	require.Equal(t, rank == 0, gathered != nil)
	require.Equal(t, all[rank], get(mpi.ScatterValues(world, gathered, 0)))
	require.Equal(t, from, get(mpi.AlltoallValues(world, to)))
	require.Equal(t, any(7), get(mpi.BcastValue[any](world, 7, 0)))
}

func TestValueThatCannotTravelFailsOnEveryRank(t *testing.T) {
	world, rank, _, left, right := place()
	value := new(1)
	if rank == 0 {
		value = nil
	}
	_, err := mpi.BcastValue(world, value, 0)
	require.Regexp(t, "cannot encode a nil|rank 0 sent no value", err)
	_, err = mpi.AllgatherValues(world, value)
	require.Regexp(t, "cannot encode a nil|rank 0 sent no value", err)
	_, err = mpi.ScatterValues[int](world, nil, 0)
	require.Regexp(t, "0 values for|rank 0 sent no value", err)
	require.ErrorContains(t, mpi.SendValue(world, new(*int), right, 0), "cannot encode a nil *int")
	require.ErrorContains(t, mpi.SendValue(world, func() {}, right, 0), "cannot encode func()")

	r := get(mpi.IsendValue(world, "text", right, 0))
	_, _, err = mpi.RecvValue[int](world, left, 0)
	require.ErrorContains(t, err, "is no int")
	get(r.Wait())
}
