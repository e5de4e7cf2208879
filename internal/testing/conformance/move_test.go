package conformance

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/engine"
)

func common(l engine.Limits) []int   { return []int{l.SameForAll} }
func personal(l engine.Limits) []int { return []int{l.PerReceiver} }

func TestBarrier(t *testing.T) {
	g := fresh(t)
	if g.Rank() == g.Size()-1 {
		time.Sleep(30 * time.Millisecond) // long enough for the others to fall asleep
	}
	entered := time.Now().UnixNano()
	require.NoError(t, g.Barrier(ctx))
	left := time.Now().UnixNano()
	lastEntered, err := dist.AllReduceScalar(ctx, g, entered, dist.Max)
	require.NoError(t, err)
	require.GreaterOrEqual(t, left, lastEntered)
}

func TestBroadcast(t *testing.T) {
	g := fresh(t)
	for i, n := range boundaries(g, func(l engine.Limits) []int { return []int{l.Broadcast} }) {
		root := i % g.Size()
		buf, check := guarded(t, n)
		copy(buf, words(g.Rank(), 0, n))
		require.NoError(t, on(t, g).Broadcast(ctx, dist.Slice(buf), root))
		same(t, words(root, 0, n), buf, "Broadcast")
		check()
	}
}

func TestAllGather(t *testing.T) {
	g := fresh(t)
	for i, n := range boundaries(g, common) {
		src := words(g.Rank(), 0, n)
		dst, check := guarded(t, g.Size()*n)
		if i%2 == 0 {
			src = append(dst[g.Rank()*n:][:0], src...)
		}
		require.NoError(t, on(t, g).AllGather(ctx, dist.Slice(dst), dist.Slice(src)))
		same(t, joined(g.Size(), func(rank int) []uint32 { return words(rank, 0, n) }), dst, "AllGather")
		check()
	}
}

func TestGather(t *testing.T) {
	g := fresh(t)
	for i, n := range boundaries(g, common) {
		root, src := i%g.Size(), dist.Slice(words(g.Rank(), 0, n))
		if g.Rank() != root {
			require.NoError(t, on(t, g).Gather(ctx, dist.Buffer{}, src, root))
			continue
		}
		dst, check := guarded(t, g.Size()*n)
		require.NoError(t, on(t, g).Gather(ctx, dist.Slice(dst), src, root))
		same(t, joined(g.Size(), func(rank int) []uint32 { return words(rank, 0, n) }), dst, "Gather")
		check()
	}
}

func TestScatter(t *testing.T) {
	g := fresh(t)
	for i, n := range boundaries(g, personal) {
		root, src := i%g.Size(), dist.Buffer{}
		if g.Rank() == root {
			src = dist.Slice(joined(g.Size(), func(rank int) []uint32 { return words(root, rank, n) }))
		}
		dst, check := guarded(t, n)
		require.NoError(t, on(t, g).Scatter(ctx, dist.Slice(dst), src, root))
		same(t, words(root, g.Rank(), n), dst, "Scatter")
		check()
	}
}

func TestAllToAll(t *testing.T) {
	g := fresh(t)
	for _, n := range boundaries(g, personal) {
		src := joined(g.Size(), func(rank int) []uint32 { return words(g.Rank(), rank, n) })
		dst, check := guarded(t, len(src))
		require.NoError(t, on(t, g).AllToAll(ctx, dist.Slice(dst), dist.Slice(src)))
		same(t, joined(g.Size(), func(rank int) []uint32 { return words(rank, g.Rank(), n) }), dst, "AllToAll")
		check()
	}
}

// uneven is n for some pairs, and less, down to nothing, for the others.
func uneven(n, from, to int) int { return []int{n, 0, n / 3, min(n, 1)}[(from+2*to+n)%4] }

func TestAllGatherV(t *testing.T) {
	g := fresh(t)
	for i, n := range boundaries(g, common) {
		counts := series(0, g.Size(), func(rank int) int { return uneven(n, rank, 0) })
		want := joined(g.Size(), func(rank int) []uint32 { return words(rank, 0, counts[rank]) })
		src := words(g.Rank(), 0, counts[g.Rank()])
		dst, check := guarded(t, len(want))
		if i%2 == 0 {
			first := 0
			for _, count := range counts[:g.Rank()] {
				first += count
			}
			src = append(dst[first:][:0], src...)
		}
		require.NoError(t, on(t, g).AllGatherV(ctx, dist.Slice(dst), counts, dist.Slice(src)))
		same(t, want, dst, "AllGatherV")
		check()
	}
}

func TestAllToAllV(t *testing.T) {
	g := fresh(t)
	me := g.Rank()
	for _, n := range boundaries(g, personal) {
		srcCounts := series(0, g.Size(), func(to int) int { return uneven(n, me, to) })
		dstCounts := series(0, g.Size(), func(from int) int { return uneven(n, from, me) })
		src := joined(g.Size(), func(to int) []uint32 { return words(me, to, srcCounts[to]) })
		want := joined(g.Size(), func(from int) []uint32 { return words(from, me, dstCounts[from]) })
		dst, check := guarded(t, len(want))
		given := slices.Clone(src)
		require.NoError(t, on(t, g).AllToAllV(ctx, dist.Slice(dst), dstCounts, dist.Slice(given), srcCounts))
		same(t, want, dst, "AllToAllV")
		same(t, src, given, "AllToAllV's src")
		check()
	}
}

func TestAllToAllVWithAnIdleRank(t *testing.T) {
	g := fresh(t)
	counts := series(0, g.Size(), func(peer int) int { return min(peer, g.Rank(), 1) })
	if g.Rank() == 0 {
		require.NoError(t, on(t, g).AllToAllV(ctx, dist.Buffer{}, counts, dist.Buffer{}, counts))
		return
	}
	dst, src := make([]int, g.Size()-1), slices.Repeat([]int{g.Rank()}, g.Size()-1)
	require.NoError(t, on(t, g).AllToAllV(ctx, dist.Slice(dst), counts, dist.Slice(src), counts))
	require.Equal(t, g.Ranks()[1:], dst)
}
