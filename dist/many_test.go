package dist_test

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// The checks of this file are part of TestCallsForTraining.

func manyEqualsEach(t *testing.T, _, g *dist.Group) {
	common, own := rand.New(rand.NewPCG(2, 2)), rand.New(rand.NewPCG(3, uint64(g.Rank())))
	for _, shape := range []struct{ buffers, longest int }{{0, 1}, {1, 1}, {3, 4}, {40, 20}, {1000, 300}, {5, 100_000}} {
		var lists [][]float32
		var bufs []dist.Buffer
		for range shape.buffers {
			list := make([]float32, common.IntN(shape.longest+1))
			for i := range list {
				list[i] = own.Float32()
			}
			lists = append(lists, list)
		}
		common.Shuffle(len(lists), func(i, j int) { lists[i], lists[j] = lists[j], lists[i] })
		for _, list := range lists {
			bufs = append(bufs, dist.Slice(list))
		}
		want := slices.Concat(lists...)
		require.NoError(t, g.AllReduce(ctx, dist.Slice(want), dist.Avg))
		require.NoError(t, g.AllReduceMany(ctx, append(bufs, dist.Buffer{}), dist.Avg))
		require.True(t, slices.Equal(want, slices.Concat(lists...)), shape)
	}
}

func manyAllocatesNothing(t *testing.T, _, g *dist.Group) {
	if g.Backend() != "shm" {
		return
	}
	bufs := []dist.Buffer{floats(256), floats(20_000), floats(1)}
	var err error
	require.Zero(t, testjob.Allocations(50, func() { err = cmp.Or(err, g.AllReduceMany(ctx, bufs, dist.Sum)) }))
	require.NoError(t, err)
}

func manyChecksItsList(t *testing.T, _, g *dist.Group) {
	b := floats(10)
	for _, c := range []struct {
		want string
		bufs []dist.Buffer
	}{
		{"buffers 0 and 2 overlap", []dist.Buffer{b.Sub(4, 6), b.Sub(8, 10), b.Sub(0, 5)}},
		{"buffers 0 and 2 overlap", []dist.Buffer{b, b.Sub(3, 3), b}},
		{"buffer 1 holds int64 but an earlier one holds float32", []dist.Buffer{b, dist.Slice([]int{1})}},
		{"buffer 1: Sub(5, 11) is out of range", []dist.Buffer{floats(1), b.Sub(5, 11)}},
		{"Sum is not defined on bool", []dist.Buffer{dist.Slice([]bool{true})}},
	} {
		require.ErrorContains(t, g.AllReduceMany(ctx, c.bufs, dist.Sum), c.want)
	}
	require.NoError(t, g.AllReduceMany(ctx, []dist.Buffer{b.Sub(5, 10), b.Sub(7, 7), b.Sub(0, 5)}, dist.Sum))
}

func manyCatchesOtherLengths(t *testing.T, _, g *dist.Group) {
	bufs := []dist.Buffer{floats(3), floats(5)}
	if g.Rank() == 1 {
		slices.Reverse(bufs)
	}
	err := g.AllReduceMany(ctx, bufs, dist.Sum)
	require.ErrorAs(t, err, new(*dist.MismatchError))
	require.ErrorContains(t, err, "AllReduceMany(float32×8, Sum, lengths with checksum")
}
