package mpi_test

import (
	"slices"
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

func TestValuesArriveExactly(t *testing.T) {
	type config struct {
		Seed    *int
		Shuffle *bool
		Layers  []int
		Extra   map[string]any
	}
	world, _, size, left, right := place()
	for _, sent := range []*config{nil, {}, {new(0), new(false), []int{}, map[string]any{"a": []any{nil, map[string]any{}}}}} {
		r := get(mpi.IsendValue(world, sent, right, 1))
		got, _, err := mpi.RecvValue[*config](world, left, 1)
		require.NoError(t, err)
		require.Equal(t, sent, got)
		get(r.Wait())

		all := slices.Repeat([]*config{sent}, size)
		require.Equal(t, sent, get(mpi.BcastValue(world, sent, 0)))
		require.Equal(t, sent, get(mpi.ScatterValues(world, all, 0)))
		require.Equal(t, all, get(mpi.AllgatherValues(world, sent)))
		require.Equal(t, all, get(mpi.AlltoallValues(world, all)))
	}
}

func TestValueThatCannotTravelFailsOnEveryRank(t *testing.T) {
	world, rank, _, left, right := place()
	value := any(1)
	if rank == 0 {
		value = letter{}
	}
	_, err := mpi.BcastValue(world, value, 0)
	require.Regexp(t, "not registered|rank 0 sent no value", err)
	_, err = mpi.AllgatherValues(world, value)
	require.Regexp(t, "not registered|rank 0 sent no value", err)
	_, err = mpi.ScatterValues[int](world, nil, 0)
	require.Regexp(t, "0 values for|rank 0 sent no value", err)
	require.ErrorContains(t, mpi.SendValue(world, func() {}, right, 0), "cannot encode func()")

	r := get(mpi.IsendValue(world, "text", right, 0))
	_, _, err = mpi.RecvValue[int](world, left, 0)
	require.ErrorContains(t, err, "is no int")
	get(r.Wait())
}
