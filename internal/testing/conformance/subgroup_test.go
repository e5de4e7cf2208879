package conformance

import (
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
)

// requireMembers checks g against the world ranks that it should have.
func requireMembers(t *testing.T, g *dist.Group, want []int) {
	t.Helper()
	require.Equal(t, want, g.Ranks())
	require.Equal(t, len(want), g.Size())
	require.Equal(t, slices.Index(want, dist.Rank()), g.Rank())
	if g.Rank() >= 0 {
		got, err := dist.AllGatherConcat(ctx, g, []int{dist.Rank()})
		require.NoError(t, err)
		require.Equal(t, want, got)
		floats[float32]().allReduce(t, g, dist.Sum, 100_000)
	}
}

func TestNewGroupKeepsTheOrder(t *testing.T) {
	world := fresh(t)
	var ranks []int // such as [3, 1]
	for rank := world.Size() - 1; rank >= 0; rank -= 2 {
		ranks = append(ranks, rank)
	}
	g, err := world.NewGroup(ctx, ranks)
	require.NoError(t, err)
	requireMembers(t, g, ranks)

	// The list of a nested group counts within its parent.
	last := len(ranks) - 1
	inner, err := g.NewGroup(ctx, slices.Compact([]int{last, 0}))
	require.NoError(t, err)
	if g.Rank() >= 0 {
		requireMembers(t, inner, slices.Compact([]int{ranks[last], ranks[0]}))
	} else {
		require.Equal(t, -1, inner.Rank())
	}
	require.NoError(t, g.Close())
	require.NoError(t, inner.Barrier(ctx), "a group outlives its parent")
	require.NoError(t, inner.Close())
	require.NoError(t, inner.Close())
	require.ErrorContains(t, inner.Barrier(ctx), "after Close")
}

func TestSplit(t *testing.T) {
	world := fresh(t)
	g, err := world.Split(ctx, world.Rank()%3, -world.Rank()/2)
	require.NoError(t, err)
	var want []int
	for rank := world.Rank() % 3; rank < world.Size(); rank += 3 {
		want = slices.Insert(want, 0, rank)
	}
	requireMembers(t, g, want)
	require.NoError(t, g.Close())

	tied, err := world.Split(ctx, 0, 5)
	require.NoError(t, err)
	require.Equal(t, world.Ranks(), tied.Ranks(), "equal keys keep the order")
	require.NoError(t, tied.Close())
}

func TestNonMember(t *testing.T) {
	world := fresh(t)
	g, err := world.Split(ctx, -1, 0)
	require.NoError(t, err)
	if world.Rank() > 0 {
		g, err = world.NewGroup(ctx, []int{0})
	} else {
		_, err = world.NewGroup(ctx, []int{0})
	}
	require.NoError(t, err)
	require.Equal(t, -1, g.Rank())
	require.Equal(t, -1, g.LocalRank())

	x, y := []int{1, 2}, []int{3, 4}
	a, b := dist.Slice(x), dist.Slice(y)
	for i, err := range []error{
		g.Barrier(ctx), on(t, g).Broadcast(ctx, a, 0), on(t, g).AllReduce(ctx, a, dist.Sum), on(t, g).Reduce(ctx, a, dist.Sum, 0),
		on(t, g).AllGather(ctx, a, b), on(t, g).ReduceScatter(ctx, a, b, dist.Sum), on(t, g).Gather(ctx, a, b, 0), on(t, g).Scatter(ctx, a, b, 0),
		on(t, g).AllToAll(ctx, a, b), on(t, g).AllGatherV(ctx, a, []int{2}, b), on(t, g).AllToAllV(ctx, a, []int{2}, b, []int{2}),
	} {
		require.NoError(t, err, i)
	}
	require.Equal(t, []int{1, 2, 3, 4}, slices.Concat(x, y))
	require.ErrorContains(t, on(t, g).Send(ctx, a, 0), "not a member")

	require.Equal(t, x, must(dist.AllGatherConcat(ctx, g, x)))
	require.Equal(t, x, must(dist.GatherConcat(ctx, g, x, 0)))
	require.Equal(t, [][]int{x, y}, must(dist.AllGatherLists(ctx, g, [][]int{x, y})))
	require.Equal(t, []string{"mine"}, must(dist.AllGatherObjects(ctx, g, "mine")))
	require.Equal(t, "mine", must(dist.BroadcastObject(ctx, g, "mine", 0)))
	require.Equal(t, 7, must(dist.AllReduceScalar(ctx, g, 7, dist.Sum)))
	require.NoError(t, g.Close())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestGroupsWorkSideBySide(t *testing.T) {
	var wg sync.WaitGroup
	for _, g := range []*dist.Group{fresh(t), fresh(t), fresh(t)} {
		m, _ := floats[float32]().within(g, dist.Sum)
		wg.Go(func() {
			for _, n := range []int{1, 100_000, 1000, 1, 100_000} {
				buf := m.input(g.Rank(), n)
				assert.NoError(t, on(t, g).AllReduce(ctx, dist.Slice(buf), dist.Sum))
				assert.True(t, slices.Equal(m.result(g.Size(), dist.Sum, 0, n), buf))
			}
		})
	}
	wg.Wait()
}
