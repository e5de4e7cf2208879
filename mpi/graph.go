package mpi

import (
	"math"
	"slices"
)

// A Graph is a communicator in which each rank has its own neighbours, as the parts of an
// unstructured mesh do. Pass its Comm to calls that take one.
type Graph struct {
	*Comm
	sources, dests Neighbors
	edges          [][]int // of every rank, if it is from GraphCreate
	oneWay         bool    // some of those have no edge back
	private        *Comm   // for the neighbour collectives
}

// Neighbors are the ranks at the other ends of some edges. A rank may be there
// several times, and may be its own neighbour.
type Neighbors struct {
	Ranks   []int
	Weights []int // one for each, or nil for all 1; a library may go by them to reorder ranks
}

// An Edge leads from the rank that sends to the rank that receives.
type Edge struct{ Source, Dest, Weight int }

var (
	mpiGraphCreate             = declare("MPI_Graph_create")
	mpiDistGraphCreateAdjacent = declare("MPI_Dist_graph_create_adjacent")
	mpiDistGraphNeighborsCount = declare("MPI_Dist_graph_neighbors_count")
	mpiDistGraphNeighbors      = declare("MPI_Dist_graph_neighbors")
)

// GraphCreate makes a graph in which rank i has the neighbours edges[i]. Every rank gives the
// whole graph. With reorder the library may renumber the ranks. Ranks beyond the graph get
// nil. It is collective.
//
// It is MPI_Graph_create.
func (c *Comm) GraphCreate(edges [][]int, reorder bool) (*Graph, error) {
	k := begin[byte](c, "GraphCreate")
	defer k.reserve().release()
	k.needsIntra()
	if len(edges) > k.comm.size {
		k.failf("a graph of %d nodes does not fit %d ranks", len(edges), k.comm.size)
	}
	g := &Graph{}
	var ends, all []int32
	unanswered := map[[2]int]int{}
	for node, list := range edges {
		for _, other := range list {
			if other < 0 || other >= len(edges) {
				k.failf("node %d has the neighbour %d, and the graph has nodes 0 to %d", node, other, len(edges)-1)
			}
			all = append(all, int32(other))
			unanswered[[2]int{node, other}]++
			unanswered[[2]int{other, node}]--
		}
		ends = append(ends, int32(len(all)))
		g.edges = append(g.edges, slices.Clone(list))
	}
	for _, n := range unanswered {
		g.oneWay = g.oneWay || n != 0
	}
	if len(edges) == 0 {
		return nil, k.end()
	}
	var err error
	g.Comm, err = k.endComm(k.create(mpiGraphCreate, k.on(), word(len(edges)), in(ends), in(all), word(truth(reorder))))
	if g.Comm == nil {
		return nil, err
	}
	g.dests = Neighbors{g.edges[g.rank], slices.Repeat([]int{1}, len(g.edges[g.rank]))}
	g.sources = g.dests
	return g.open()
}

// DistGraphCreateAdjacent makes a graph from each rank's own edges: the ranks that it receives
// from and sends to, in the order of their blocks in a neighbourhood collective. Both ends of an
// edge must list it. With reorder the library may renumber the ranks. It is collective.
//
// It is MPI_Dist_graph_create_adjacent.
func (c *Comm) DistGraphCreateAdjacent(sources, dests Neighbors, reorder bool) (*Graph, error) {
	k := begin[byte](c, "DistGraphCreateAdjacent")
	defer k.reserve().release()
	k.needsIntra()
	return k.endAdjacent(sources, dests, reorder)
}

// DistGraphCreate makes a graph of the edges that the ranks give. Any rank may give any edge.
// Neighbours are in the order of the ranks that gave them. It is collective.
//
// It does the work of MPI_Dist_graph_create.
func (c *Comm) DistGraphCreate(edges []Edge, reorder bool) (*Graph, error) {
	k := begin[Edge](c, "DistGraphCreate")
	defer k.reserve().release()
	k.needsIntra()
	byRank := make([][]Edge, k.comm.size)
	for _, e := range edges {
		k.rank("source", e.Source)
		k.rank("destination", e.Dest)
		k.weight(e.Weight)
		if k.failed() {
			return nil, k.end()
		}
		byRank[e.Source] = append(byRank[e.Source], e)
		if e.Dest != e.Source {
			byRank[e.Dest] = append(byRank[e.Dest], e)
		}
	}
	sent, received := make([]int, k.comm.size), make([]int, k.comm.size)
	for rank, list := range byRank {
		sent[rank] = len(list)
	}
	k.do(mpiAlltoall.blocking, in(sent), word(1), typeInt64.arg(), out(received), word(1), typeInt64.arg(), k.on())
	own := make([]Edge, sum(received))
	k.alltoallv(memory(own), Layout{Counts: received}, memory(slices.Concat(byRank...)), Layout{Counts: sent})
	var sources, dests Neighbors
	for _, e := range own {
		if e.Dest == k.comm.rank {
			sources = Neighbors{append(sources.Ranks, e.Source), append(sources.Weights, e.Weight)}
		}
		if e.Source == k.comm.rank {
			dests = Neighbors{append(dests.Ranks, e.Dest), append(dests.Weights, e.Weight)}
		}
	}
	return k.endAdjacent(sources, dests, reorder)
}

func (k *call) weight(w int) int32 {
	if w < 0 || w > math.MaxInt32 {
		k.failf("weight %d is not from 0 to %d", w, math.MaxInt32)
	}
	return int32(w)
}

// adjacent checks n, and returns it as C's arrays.
func (k *call) adjacent(role string, n Neighbors) (ranks, weights []int32) {
	if n.Weights != nil && len(n.Weights) != len(n.Ranks) {
		k.failf("there are %d weights for %d %ss; give one for each, or nil", len(n.Weights), len(n.Ranks), role)
		return nil, nil
	}
	weights = slices.Repeat([]int32{1}, len(n.Ranks))
	for i, w := range n.Weights {
		weights[i] = k.weight(w)
	}
	for _, rank := range n.Ranks {
		k.rank(role, rank)
	}
	return convert[int32](n.Ranks), weights
}

func convert[To, From int | int32](list []From) (converted []To) {
	for _, x := range list {
		converted = append(converted, To(x))
	}
	return converted
}

func (k *call) endAdjacent(sources, dests Neighbors, reorder bool) (*Graph, error) {
	from, fromWeights := k.adjacent("source", sources)
	to, toWeights := k.adjacent("destination", dests)
	k.noteEdges(sources.Ranks, dests.Ranks)
	h := k.create(mpiDistGraphCreateAdjacent, k.on(), word(len(from)), in(from), in(fromWeights),
		word(len(to)), in(to), in(toWeights), infoNull.arg(), word(truth(reorder)))
	if reorder {
		var ins, outs, weighted int32
		k.do(mpiDistGraphNeighborsCount, word(h), ref(&ins), ref(&outs), ref(&weighted))
		from, fromWeights, to, toWeights = make([]int32, ins), make([]int32, ins), make([]int32, outs), make([]int32, outs)
		k.do(mpiDistGraphNeighbors, word(h), word(ins), out(from), out(fromWeights), word(outs), out(to), out(toWeights))
	}
	c, err := k.endComm(h)
	if c == nil {
		return nil, err
	}
	g := &Graph{
		Comm:    c,
		sources: Neighbors{convert[int](from), convert[int](fromWeights)},
		dests:   Neighbors{convert[int](to), convert[int](toWeights)},
	}
	return g.open()
}

func (g *Graph) open() (_ *Graph, err error) {
	if g.private, err = g.Dup(); err != nil {
		return nil, err
	}
	return g, nil
}

func (g *Graph) comm() *Comm {
	if g == nil {
		return nil
	}
	return g.Comm
}

// Rank is [Comm.Rank], and like it gives [Undefined] for nil.
func (g *Graph) Rank() int { return g.comm().Rank() }

// Size is [Comm.Size], and like it gives 0 for nil.
func (g *Graph) Size() int { return g.comm().Size() }

// Free is [Comm.Free], and like it does nothing for nil.
func (g *Graph) Free() error {
	if err := g.comm().Free(); err != nil || g == nil {
		return err
	}
	return g.private.Free()
}

// Neighbors returns the ranks that this one receives from and sends to, in the order of
// their blocks in a neighbourhood collective.
//
// It stands for MPI_Dist_graph_neighbors and MPI_Graph_neighbors.
func (g *Graph) Neighbors() (sources, dests Neighbors) {
	if g == nil {
		return sources, dests
	}
	return Neighbors{slices.Clone(g.sources.Ranks), slices.Clone(g.sources.Weights)},
		Neighbors{slices.Clone(g.dests.Ranks), slices.Clone(g.dests.Weights)}
}

// Edges returns every rank's neighbours in a graph from [Comm.GraphCreate], and otherwise nil.
//
// It stands for MPI_Graph_get.
func (g *Graph) Edges() (edges [][]int) {
	if g == nil {
		return nil
	}
	for _, list := range g.edges {
		edges = append(edges, slices.Clone(list))
	}
	return edges
}
