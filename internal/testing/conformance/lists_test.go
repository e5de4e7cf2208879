package conformance

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
)

func TestConcat(t *testing.T) {
	g := fresh(t)
	for i, n := range []int{0, 1, 5, 300_000} {
		part := func(rank int) []uint32 { return words(rank, 0, uneven(n, rank, 0)) }
		want := joined(g.Size(), part)
		got, err := dist.AllGatherConcat(ctx, g, part(g.Rank()))
		require.NoError(t, err)
		same(t, want, got, "AllGatherConcat")

		root := i % g.Size()
		got, err = dist.GatherConcat(ctx, g, part(g.Rank()), root)
		require.NoError(t, err)
		if g.Rank() != root {
			want = nil
		}
		same(t, want, got, "GatherConcat")
	}
}

func TestAllGatherLists(t *testing.T) {
	g := fresh(t)
	lists := func(rank int) [][]int16 {
		r := int16(rank)
		return [][]int16{{r, 0, 0}, {}, nil, {0}, {1, 2, 3, 4, r}}[:(rank+4)%6]
	}
	var want [][]int16
	for rank := range g.Size() {
		want = append(want, lists(rank)...)
	}
	got, err := dist.AllGatherLists(ctx, g, lists(g.Rank()))
	require.NoError(t, err)
	require.Equal(t, want, got)
	got[0] = append(got[0], 9)
	require.Equal(t, want[1:], got[1:], "an append must not reach the next list")

	got, err = dist.AllGatherLists[int16](ctx, g, nil)
	require.NoError(t, err)
	require.Empty(t, got)
}

func TestOneHugeListAmongManyShort(t *testing.T) {
	const short, huge = 2000, 1 << 20 // padded to one length they would take 2 GiB a rank
	g, lists := fresh(t), make([][]byte, short)
	for i := range lists {
		lists[i] = []byte{byte(i)}
	}
	if g.Rank() == 0 {
		lists[7] = make([]byte, huge)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got, err := dist.AllGatherLists(ctx, g, lists)
	runtime.ReadMemStats(&after)
	require.NoError(t, err)
	require.Len(t, got, short*g.Size())
	require.Len(t, got[7], huge)
	require.Equal(t, lists[short-1], got[len(got)-1])
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(32*huge))
}

func TestObjects(t *testing.T) {
	type record struct {
		Name   string
		Scores map[int]float64
	}
	g := fresh(t)
	of := func(rank int) *record {
		if rank%3 == 1 {
			return nil
		}
		return &record{string(make([]byte, 1+rank*1000)), map[int]float64{rank: 0.5}}
	}
	all, err := dist.AllGatherObjects(ctx, g, of(g.Rank()))
	require.NoError(t, err)
	require.Len(t, all, g.Size())
	for rank := range min(g.Size(), 4) {
		one, err := dist.BroadcastObject(ctx, g, of(g.Rank()), rank)
		require.NoError(t, err)
		require.Equal(t, of(rank), one)
	}
	for rank, r := range all {
		require.Equal(t, of(rank), r)
	}
}

func TestObjectsArriveExactly(t *testing.T) {
	type config struct {
		Seed    *int
		Shuffle *bool
		Layers  []int
		Extra   map[string]any
	}
	g := fresh(t)
	sent := config{new(0), new(false), []int{}, map[string]any{"a": []any{nil, map[string]any{}}}}
	require.Equal(t, sent, must(dist.BroadcastObject(ctx, g, sent, 0)))
	for _, got := range must(dist.AllGatherObjects(ctx, g, sent)) {
		require.Equal(t, sent, got)
	}
}
