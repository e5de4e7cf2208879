package mpi_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/mpi"
)

// mesh has rank r send to r+1 twice and to rank 0 once, so degrees differ and edges repeat.
func mesh(size int) (edges []mpi.Edge) {
	for r := range size {
		for _, dest := range []int{(r + 1) % size, 0, (r + 1) % size} {
			edges = append(edges, mpi.Edge{Source: r, Dest: dest, Weight: len(edges)})
		}
	}
	return edges
}

// ends returns a rank's neighbours in edges.
func ends(edges []mpi.Edge, rank int) (sources, dests mpi.Neighbors) {
	for _, e := range edges {
		if e.Dest == rank {
			sources = mpi.Neighbors{Ranks: append(sources.Ranks, e.Source), Weights: append(sources.Weights, e.Weight)}
		}
		if e.Source == rank {
			dests = mpi.Neighbors{Ranks: append(dests.Ranks, e.Dest), Weights: append(dests.Weights, e.Weight)}
		}
	}
	return sources, dests
}

// each joins a block for each of list, and returns their layout.
func each(list []int, block func(int) []int32) (all []int32, layout mpi.Layout) {
	all = []int32{}
	for _, x := range list {
		all, layout.Counts = append(all, block(x)...), append(layout.Counts, len(block(x)))
	}
	return all, layout
}

// inThreeForms runs a collective as blocking, nonblocking and twice as persistent, and checks dst each time.
func inThreeForms(t *testing.T, want, dst []int32, blocking func() error, started func() (*request, error), p *mpi.Persistent) {
	t.Helper()
	again := func() error { return wait(p.Start()) }
	for _, run := range []func() error{blocking, func() error { return wait(started()) }, again, again} {
		clear(dst)
		require.NoError(t, run())
		require.Equal(t, want, dst)
	}
	require.NoError(t, p.Free())
}

func TestDistGraph(t *testing.T) {
	world, rank, size, _, _ := place()
	edges := mesh(size)
	sources, dests := ends(edges, rank)
	for i, g := range []*mpi.Graph{
		get(world.DistGraphCreateAdjacent(sources, dests, false)),
		get(world.DistGraphCreate(edges[3*rank:][:3], false)),
		get(world.DistGraphCreateAdjacent(sources, dests, true)),
	} {
		if i == 1 {
			mpi.ShrinkPieces(t, 8)
		}
		sources, dests := ends(edges, g.Rank())
		gotSources, gotDests := g.Neighbors()
		require.Equal(t, []mpi.Neighbors{sources, dests}, []mpi.Neighbors{gotSources, gotDests})
		checkGraphCollectives(t, g, sources, dests)
		require.NoError(t, g.Free())
		require.ErrorIs(t, mpi.GraphAllgather[int](g, nil, nil), mpi.ErrFreed)
	}

	alone := get(world.DistGraphCreate(nil, false))
	require.NoError(t, mpi.GraphAlltoall[int](alone, nil, nil))
	require.ErrorContains(t, mpi.NeighborAllgatherv(alone, []int{0}, mpi.Layout{Counts: []int{1}}, nil), "each of the 0 neighbours")
	require.NoError(t, alone.Free())
	require.ErrorContains(t, mpi.NeighborAllgatherv[int](nil, nil, mpi.Layout{}, nil), "nil")
	_, err := world.DistGraphCreate([]mpi.Edge{{Dest: size}}, false)
	require.ErrorContains(t, err, "not a rank")
	_, err = world.DistGraphCreateAdjacent(mpi.Neighbors{Weights: []int{1}}, dests, false)
	require.ErrorContains(t, err, "1 weights for 0 sources")
}

// checkGraphCollectives takes an edge's weight as its number.
func checkGraphCollectives(t *testing.T, g *mpi.Graph, sources, dests mpi.Neighbors) {
	three, ragged := func(x int) []int32 { return series(x, 3) }, func(x int) []int32 { return series(x, x%4) }

	want, _ := each(sources.Ranks, three)
	dst, src := make([]int32, len(want)), three(g.Rank())
	inThreeForms(t, want, dst, func() error { return mpi.GraphAllgather(g, dst, src) },
		func() (*request, error) { return mpi.IgraphAllgather(g, dst, src) }, mpi.GraphAllgatherInit(g, dst, src))

	want, _ = each(sources.Weights, three)
	src, _ = each(dests.Weights, three)
	inThreeForms(t, want, dst, func() error { return mpi.GraphAlltoall(g, dst, src) },
		func() (*request, error) { return mpi.IgraphAlltoall(g, dst, src) }, mpi.GraphAlltoallInit(g, dst, src))

	want, into := each(sources.Ranks, ragged)
	dst, src = make([]int32, len(want)), ragged(g.Rank())
	inThreeForms(t, want, dst, func() error { return mpi.NeighborAllgatherv(g, dst, into, src) },
		func() (*request, error) { return mpi.IneighborAllgatherv(g, dst, into, src) }, mpi.NeighborAllgathervInit(g, dst, into, src))

	want, into = each(sources.Weights, ragged)
	src, from := each(dests.Weights, ragged)
	dst = make([]int32, len(want))
	inThreeForms(t, want, dst, func() error { return mpi.NeighborAlltoallv(g, dst, into, src, from) },
		func() (*request, error) { return mpi.IneighborAlltoallv(g, dst, into, src, from) }, mpi.NeighborAlltoallvInit(g, dst, into, src, from))
}

func TestGraph(t *testing.T) {
	world, rank, size, left, right := place()
	var ring [][]int
	for r := range size {
		ring = append(ring, []int{(r + size - 1) % size, (r + 1) % size})
	}
	g := get(world.GraphCreate(ring, false))
	require.Equal(t, ring, g.Edges())
	got := make([]int, 2)
	require.NoError(t, mpi.GraphAllgather(g, got, []int{rank}))
	require.Equal(t, []int{left, right}, got)
	require.NoError(t, g.Free())

	require.Nil(t, get(world.GraphCreate(nil, false)))
	_, err := world.GraphCreate([][]int{{1}}, false)
	require.ErrorContains(t, err, "nodes 0 to 0")
	if size > 1 {
		g = get(world.GraphCreate([][]int{{1}, {}}, false))
		require.Equal(t, rank < 2, g != nil)
		if g != nil {
			require.ErrorContains(t, mpi.GraphAllgather[int](g, nil, nil), "none back")
		}
		require.NoError(t, g.Free())
	}
}

// A periodic dimension of one or two ranks has the same rank on both sides.
func TestHaloExchangeWithinOneArray(t *testing.T) {
	world, _, size, _, _ := place()
	column := get(mpi.Vector[int32](2, 1, 4)) // of 2 rows of 4
	at := func(lower, upper int) []mpi.Block[int32] {
		return []mpi.Block[int32]{{Type: column, Count: 1, Offset: lower}, {Type: column, Count: 1, Offset: upper}}
	}
	for _, n := range []int{1, min(2, size), size} {
		for _, periodic := range []bool{false, true} {
			cart := get(world.CartCreate([]int{n}, []bool{periodic}, false))
			if cart == nil {
				continue
			}
			rank := cart.Rank()
			want := series(rank, 8)
			if periodic || rank > 0 {
				theirs := series((rank+n-1)%n, 8)
				want[0], want[4] = theirs[2], theirs[6]
			}
			if periodic || rank < n-1 {
				theirs := series((rank+1)%n, 8)
				want[3], want[7] = theirs[1], theirs[5]
			}
			a, b := series(rank, 8), series(rank, 8)
			require.NoError(t, mpi.NeighborAlltoallw(cart, a, at(0, 3), a, at(1, 2)))
			require.NoError(t, wait(mpi.NeighborAlltoallwInit(cart, b, at(0, 3), b, at(1, 2)).Start()))
			require.Equal(t, slices.Concat(want, want), slices.Concat(a, b))
			require.NoError(t, cart.Free())
		}
	}
}

func TestGridOfNoDimensions(t *testing.T) {
	world, rank, size, _, _ := place()
	point := get(world.CartCreate(nil, nil, false))
	require.Equal(t, rank == 0, point != nil)
	require.NoError(t, point.Free())

	line := get(world.CartCreate([]int{size}, nil, false))
	point = get(line.Sub([]bool{false}))
	require.Equal(t, 1, point.Size())
	require.Empty(t, get(point.Coords(0)))
	require.Zero(t, get(point.RankAt(nil)))
	require.NoError(t, mpi.NeighborAllgather(point, nil, []int{1}))
	require.NoError(t, mpi.NeighborAlltoall[int](point, nil, nil))
	require.NoError(t, point.Free())
	require.NoError(t, line.Free())
}
