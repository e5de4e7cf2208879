package mpi_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/mpi"
)

func TestDupSplitAndFree(t *testing.T) {
	world, rank, size, _, _ := place()
	dup := get(world.Dup())
	require.Equal(t, mpi.Congruent, get(world.Compare(dup)))
	require.Equal(t, world, get(mpi.CommFromHandle(world.Handle())))
	require.Equal(t, mpi.Identical, get(get(mpi.CommFromHandle(dup.Handle())).Compare(dup)))
	require.NoError(t, dup.Free())
	require.ErrorIs(t, dup.Barrier(), mpi.ErrFreed)
	require.ErrorIs(t, dup.Free(), mpi.ErrFreed)
	require.Nil(t, get(mpi.CommFromHandle(dup.Handle())))

	color := mpi.Undefined
	if rank%2 == 0 {
		color = 3
	}
	even := get(world.Split(color, -rank))
	if color == mpi.Undefined {
		require.Nil(t, even)
		require.Equal(t, mpi.Undefined, even.Rank())
	} else {
		require.Equal(t, []int{(size + 1) / 2, (size - 1 - rank) / 2}, []int{even.Size(), even.Rank()})
	}
	require.NoError(t, even.Free())

	node := get(world.SplitShared())
	for _, name := range get(mpi.AllgatherValues(node, get(mpi.ProcessorName()))) {
		require.Equal(t, get(mpi.ProcessorName()), name)
	}
	require.NoError(t, node.Free())
}

func TestGroups(t *testing.T) {
	world, rank, size, _, _ := place()
	all := get(world.Group())
	last, rest := get(all.Incl([]int{size - 1})), get(all.Excl([]int{size - 1}))
	rotated, none := get(last.Union(rest)), get(last.Intersection(rest))
	require.Equal(t, (rank+1)%size, rotated.Rank())
	require.Equal(t, []int{0, mpi.Undefined}, []int{none.Size(), none.Rank()})
	require.Equal(t, mpi.Identical, get(get(all.Difference(rest)).Compare(last)))
	require.Equal(t, mpi.Unequal, get(all.Compare(rest)))
	require.Equal(t, []int{mpi.Undefined}, get(all.TranslateRanks([]int{size - 1}, rest)))
	require.Equal(t, []int{size - 1}, get(rotated.TranslateRanks([]int{0}, all)))
	require.Zero(t, get(all.Incl(nil)).Size())

	c := get(world.Create(rotated))
	require.Equal(t, rotated.Rank(), c.Rank())
	if size > 1 {
		require.Equal(t, mpi.Similar, get(c.Compare(world)))
		_, err := mpi.Self().Create(all)
		require.ErrorContains(t, err, "not in the communicator")
	}
	require.NoError(t, c.Free())
	c = get(world.CreateGroup(rest, 4))
	require.Equal(t, rest.Rank(), c.Rank())
	require.NoError(t, c.Free())

	_, err := all.Incl([]int{0, 0})
	require.ErrorContains(t, err, "listed twice")
	_, err = all.Excl([]int{size})
	require.ErrorContains(t, err, "not a rank of the group")
	for _, g := range []*mpi.Group{all, last, rest, rotated, none} {
		require.NoError(t, g.Free())
		require.ErrorIs(t, g.Free(), mpi.ErrFreed)
		require.Zero(t, g.Handle())
	}
}

func TestInfo(t *testing.T) {
	c := get(mpi.World().Dup())
	require.NoError(t, c.SetInfo(mpi.Info{"mpi_assert_allow_overtaking": "true"}))
	require.NoError(t, mpi.World().Barrier()) // Open MPI 4 can hang if c is used before all ranks have this hint
	require.Equal(t, "true", get(c.Info())["mpi_assert_allow_overtaking"])
	require.ErrorContains(t, c.SetInfo(mpi.Info{strings.Repeat("k", 300): "v"}), "takes keys of 1 to")
	require.NoError(t, c.Free())
}

func TestRequestsOutliveTheirCommunicator(t *testing.T) {
	world, _, size, left, right := place()
	c, sums := get(world.Dup()), slices.Repeat([]int{1}, 50000)
	summed := get(mpi.Iallreduce(c, sums, sums, mpi.Sum))
	received, sent := get(mpi.Irecv(c, make([]int, 1), left, 0)), get(mpi.Isend(c, make([]int, 2), right, 0))
	require.NoError(t, c.Free())
	require.ErrorIs(t, c.Barrier(), mpi.ErrFreed)
	get(mpi.WaitAll(summed, sent))
	require.Equal(t, []int{size}, slices.Compact(sums))
	_, err := received.Wait()
	require.ErrorIs(t, err, mpi.ErrTruncated)
}

func TestOneOfTwoGoroutinesFrees(t *testing.T) {
	self := mpi.Self()
	for range 50 {
		for _, free := range []func() error{get(self.Dup()).Free, get(self.Group()).Free, get(mpi.Vector[int](2, 1, 2)).Free} {
			other := make(chan error)
			go func() { other <- free() }()
			a, b := free(), <-other
			require.NotEqual(t, a == nil, b == nil)
			require.ErrorIs(t, errors.Join(a, b), mpi.ErrFreed)
		}
	}
}
