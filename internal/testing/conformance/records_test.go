package conformance

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/engine"
)

// A particle has 20 bytes, which divide no chunk.
type particle struct {
	position [3]float32
	id       uint32
	from, to uint16
}

func particles(from, to, n int) []particle {
	all := make([]particle, n)
	for i := range all {
		all[i] = particle{[3]float32{float32(i), 1, -2}, uint32(noise(from<<10+to, i)), uint16(from), uint16(to)}
	}
	return all
}

func particlesOfAll(g *dist.Group, part func(rank int) []particle) (all []particle) {
	for rank := range g.Size() {
		all = append(all, part(rank)...)
	}
	return all
}

func sameParticles(t *testing.T, want, got []particle, what string) {
	t.Helper()
	require.True(t, slices.Equal(want, got), "rank %d, %s of %d records", dist.Rank(), what, len(want))
}

func TestRecordsInEveryCallThatMovesData(t *testing.T) {
	g := fresh(t)
	me, size, root := g.Rank(), g.Size(), g.Size()/2
	for _, n := range []int{0, 1, 301, 9001} {
		buf := particles(me, 0, n)
		require.NoError(t, g.Broadcast(ctx, dist.Records(buf), root))
		sameParticles(t, particles(root, 0, n), buf, "Broadcast")

		own, want := particles(me, 0, n), particlesOfAll(g, func(rank int) []particle { return particles(rank, 0, n) })
		all := make([]particle, size*n)
		copy(all[me*n:], own)
		require.NoError(t, g.AllGather(ctx, dist.Records(all), dist.Records(all).Sub(me*n, me*n+n)))
		sameParticles(t, want, all, "AllGather")

		require.NoError(t, g.Scatter(ctx, dist.Records(buf), dist.Records(all), root))
		sameParticles(t, own, buf, "Scatter")
		clear(all)
		require.NoError(t, g.Gather(ctx, dist.Records(all), dist.Records(own), root))
		if me == root {
			sameParticles(t, want, all, "Gather")
		}

		src := particlesOfAll(g, func(to int) []particle { return particles(me, to, n) })
		require.NoError(t, g.AllToAll(ctx, dist.Records(all), dist.Records(src)))
		sameParticles(t, particlesOfAll(g, func(from int) []particle { return particles(from, me, n) }), all, "AllToAll")

		srcCounts := series(0, size, func(to int) int { return uneven(n, me, to) })
		dstCounts := series(0, size, func(from int) int { return uneven(n, from, me) })
		src = particlesOfAll(g, func(to int) []particle { return particles(me, to, srcCounts[to]) })
		want = particlesOfAll(g, func(from int) []particle { return particles(from, me, dstCounts[from]) })
		all = make([]particle, len(want))
		require.NoError(t, g.AllToAllV(ctx, dist.Records(all), dstCounts, dist.Records(src), srcCounts))
		sameParticles(t, want, all, "AllToAllV")

		counts := series(0, size, func(rank int) int { return uneven(n, rank, 0) })
		want = particlesOfAll(g, func(rank int) []particle { return particles(rank, 0, counts[rank]) })
		all, part := make([]particle, len(want)), make([]particle, counts[me])
		require.NoError(t, g.AllGatherV(ctx, dist.Records(all), counts, dist.Records(own[:counts[me]])))
		sameParticles(t, want, all, "AllGatherV")
		require.NoError(t, g.ScatterV(ctx, dist.Records(part), dist.Records(all), counts, root))
		sameParticles(t, own[:counts[me]], part, "ScatterV")
		clear(all)
		require.NoError(t, g.GatherV(ctx, dist.Records(all), counts, dist.Records(part), root))
		if me == root {
			sameParticles(t, want, all, "GatherV")
		}

		left, right := (me+size-1)%size, (me+1)%size
		require.NoError(t, g.Exchange(ctx, dist.To(right, dist.Records(own)), dist.From(left, dist.Records(buf))))
		sameParticles(t, particles(left, 0, n), buf, "Exchange")
	}
}

func TestBadRecords(t *testing.T) {
	g := fresh(t)
	type named struct{ Tags [2]struct{ Name string } }
	require.ErrorContains(t, g.Broadcast(ctx, dist.Records([]named{{}}), 0), "named.Tags[0].Name is a string")
	require.ErrorContains(t, dist.AllReduceFunc(ctx, g, []*int{nil}, func(a, _ *int) *int { return a }), "no pointers")
	require.ErrorContains(t, dist.AllReduceFunc(ctx, g, []int{1}, nil), "combine is nil")
	require.ErrorContains(t, g.AllReduce(ctx, dist.Records(particles(0, 0, 1)), dist.Sum), "use AllReduceFunc")
	require.ErrorContains(t, g.AllGather(ctx, dist.Records(make([][2]int8, g.Size())), dist.Records(particles(0, 0, 1))),
		"dst holds 2-byte record but src holds 20-byte record")

	sum := []float32{1}
	require.NoError(t, g.AllReduce(ctx, dist.Records(sum), dist.Sum))
	require.EqualValues(t, g.Size(), sum[0])
}

// A path shows the order and the grouping in which it was combined.
type path struct {
	hash  uint64
	ranks [3]uint8
}

func TestAllReduceFunc(t *testing.T) {
	g := fresh(t)
	combine := func(a, b path) path {
		return path{a.hash*31 + b.hash*b.hash, [3]uint8{a.ranks[0], a.ranks[2], b.ranks[2]}}
	}
	input := func(rank, i int) path { return path{noise(rank, i), [3]uint8{uint8(rank), 0, uint8(rank)}} }
	for _, n := range []int{0, 1, 3, 256 / g.Size(), 256/g.Size() + 1, 10_007, engine.NetworkChunk(g.Size())/16 + 1} {
		buf, want := make([]path, n), make([]path, n)
		for i := range buf {
			buf[i], want[i] = input(g.Rank(), i), input(0, i)
			for rank := 1; rank < g.Size(); rank++ {
				want[i] = combine(want[i], input(rank, i))
			}
		}
		require.NoError(t, dist.AllReduceFunc(ctx, g, buf, combine))
		require.True(t, slices.Equal(want, buf), "%d elements", n)
	}
}
