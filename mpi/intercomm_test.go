package mpi_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/mpi"
)

// halves joins every third rank of the world with the rest. It returns the world's ranks in each group.
func halves(t *testing.T) (inter *mpi.Comm, ours, theirs []int) {
	world, rank, size, _, _ := place()
	if size == 1 {
		_, err := world.IntercommCreate(0, world, 0, 0)
		require.ErrorContains(t, err, "not another rank")
		return nil, nil, nil
	}
	for r := range size {
		if (r%3 == 1) == (rank%3 == 1) {
			ours = append(ours, r)
		} else {
			theirs = append(theirs, r)
		}
	}
	local := get(world.Split(ours[0], 0))
	inter = get(local.IntercommCreate(0, world, theirs[0], 99))
	require.NoError(t, local.Free())
	t.Cleanup(func() { require.NoError(t, inter.Free()) })
	return inter, ours, theirs
}

// rootOf returns what to pass for the root to be the last rank of the group that has the world's rank 0.
func rootOf(inter *mpi.Comm, ours []int) int {
	switch {
	case ours[0] != 0:
		return inter.RemoteSize() - 1
	case inter.Rank() == inter.Size()-1:
		return mpi.Root
	}
	return mpi.ProcNull
}

func TestIntercomm(t *testing.T) {
	inter, ours, theirs := halves(t)
	if inter == nil {
		return
	}
	world, rank, size, _, _ := place()
	require.Equal(t, []int{len(ours), len(theirs), 0}, []int{inter.Size(), inter.RemoteSize(), world.RemoteSize()})
	require.Equal(t, []int{mpi.ProcNull, theirs[0]}, get(get(inter.RemoteGroup()).TranslateRanks([]int{mpi.ProcNull, 0}, get(world.Group()))))
	dup, r, err := inter.Idup()
	require.NoError(t, wait(r, err))
	for dest := range theirs {
		require.NoError(t, mpi.Bsend(dup, []int{rank}, dest, 0))
	}
	for source, want := range theirs {
		got := []int{-1}
		get(mpi.Recv(dup, got, source, 0))
		require.Equal(t, want, got[0])
	}
	require.ErrorContains(t, mpi.Send(dup, []int{0}, len(theirs), 0), "not a rank")
	require.NoError(t, dup.Free())

	merged := get(inter.Merge(ours[0] == 0))
	require.Equal(t, size, merged.Size())
	require.Equal(t, 1, get(mpi.BcastValue(merged, rank, 0)))
	require.NoError(t, merged.Free())
	leaders := get(inter.Split(min(inter.Rank(), 1)*mpi.Undefined, 0))
	require.Equal(t, inter.Rank() == 0, leaders.RemoteSize() == 1)
	require.NoError(t, leaders.Free())

	root := rootOf(inter, ours)
	require.Equal(t, theirs, get(mpi.AllgatherValues(inter, rank)))
	told, gathered, dealt := get(mpi.BcastValue(inter, rank, root)), get(mpi.GatherValues(inter, rank, root)), get(mpi.ScatterValues(inter, theirs, root))
	if root >= 0 {
		require.Equal(t, []int{theirs[root], rank}, []int{told, dealt})
	}
	require.Equal(t, root == mpi.Root, len(gathered) == len(theirs))

	x := []int{1}
	require.ErrorContains(t, mpi.Allreduce(inter, x, x, mpi.Sum), "in place")
	require.ErrorContains(t, mpi.Scan(inter, []int{0}, x, mpi.Sum), "Merge first")
	_, err = mpi.WinAllocate[int](inter, 1, nil)
	require.ErrorContains(t, err, "Merge first")
	_, err = world.Merge(true)
	require.ErrorContains(t, err, "no intercommunicator")
}

func TestCollectivesBetweenGroups(t *testing.T) {
	c, ours, theirs := halves(t)
	if c == nil {
		return
	}
	rank, root := mpi.World().Rank(), rootOf(c, ours)
	eachVariant(t, func(t *testing.T, v variant) {
		if v.inPlace {
			return
		}
		require.NoError(t, c.Barrier())
		own := series(rank, v.n)
		want, layout := each(theirs, func(r int) []int32 { return series(r, v.n) })
		all, one := make([]int32, len(want)), series(rank, v.n)
		check := func(applies bool, want, got []int32) {
			t.Helper()
			if applies {
				require.Equal(t, want, got)
			}
			clear(got)
		}
		v.run(t, func() error { return mpi.Bcast(c, one, root) }, func() (*request, error) { return mpi.Ibcast(c, one, root) })
		check(root >= 0, want[len(want)-v.n:], one)
		v.run(t, func() error { return mpi.Gather(c, all, own, root) }, func() (*request, error) { return mpi.Igather(c, all, own, root) })
		check(root == mpi.Root, want, all)
		v.run(t, func() error { return mpi.Scatter(c, one, want, root) }, func() (*request, error) { return mpi.Iscatter(c, one, want, root) })
		check(root >= 0, own, one)
		v.run(t, func() error { return mpi.Allgatherv(c, all, layout, own) }, func() (*request, error) { return mpi.Iallgatherv(c, all, layout, own) })
		check(true, want, all)
		v.run(t, func() error { return mpi.Alltoall(c, all, want) }, func() (*request, error) { return mpi.Ialltoall(c, all, want) })
		back, _ := each(theirs, func(int) []int32 { return own })
		check(true, back, all)

		checkReductionsBetweenGroups[int64](t, v, c, root, theirs)
		checkReductionsBetweenGroups[uint16](t, v, c, root, theirs) // whose sums are ours
	})
}

func checkReductionsBetweenGroups[T int64 | uint16](t *testing.T, v variant, c *mpi.Comm, root int, theirs []int) {
	n := v.n * c.Size() * c.RemoteSize()
	src, want := make([]T, n), make([]T, n)
	for i := range src {
		src[i] = T(mpi.World().Rank() + i)
		for _, r := range theirs {
			want[i] += T(r + i)
		}
	}
	dst := make([]T, n)
	v.run(t, func() error { return mpi.Reduce(c, dst, src, mpi.Sum, root) }, func() (*request, error) { return mpi.Ireduce(c, dst, src, mpi.Sum, root) })
	if root == mpi.Root {
		require.Equal(t, want, dst)
	}
	clear(dst)
	v.run(t, func() error { return mpi.Allreduce(c, dst, src, mpi.Sum) }, func() (*request, error) { return mpi.Iallreduce(c, dst, src, mpi.Sum) })
	require.Equal(t, want, dst)
	dst = make([]T, n/c.Size())
	v.run(t, func() error { return mpi.ReduceScatter(c, dst, src, mpi.Sum) }, func() (*request, error) { return mpi.IreduceScatter(c, dst, src, mpi.Sum) })
	require.Equal(t, want[c.Rank()*len(dst):][:len(dst)], dst)
}

func TestIdupNamesAndFortranHandles(t *testing.T) {
	world := mpi.World()
	dup, r, err := world.Idup()
	require.NoError(t, err)
	require.ErrorContains(t, dup.Barrier(), "before its Idup was complete")
	get(r.Wait())
	require.Equal(t, mpi.Congruent, get(world.Compare(dup)))
	require.Equal(t, "MPI_COMM_WORLD", get(world.Name()))

	d, w := get(mpi.Contiguous[int](2)), get(mpi.WinAllocate[int](world, 1, nil))
	for _, object := range []interface {
		Name() (string, error)
		SetName(string) error
		FortranHandle() (int32, error)
	}{dup, d, w} {
		require.NoError(t, object.SetName("halo"))
		require.Equal(t, "halo", get(object.Name()))
		require.ErrorContains(t, object.SetName(strings.Repeat("x", 200)), "takes up to")
		get(object.FortranHandle())
	}
	require.Same(t, world, get(mpi.CommFromFortran(get(world.FortranHandle()))))
	require.Equal(t, dup.Handle(), get(mpi.CommFromFortran(get(dup.FortranHandle()))).Handle())
	require.NotEqual(t, get(get(world.Group()).FortranHandle()), get(get(mpi.Self().Group()).FortranHandle()))
	require.NoError(t, w.Free())
	require.NoError(t, dup.Free())
	_, err = dup.FortranHandle()
	require.ErrorIs(t, err, mpi.ErrFreed)
}
