package mpi

import (
	"errors"
	"slices"
)

// A Topology is a [*Cart] or a [*Graph]. In a grid, the sources and the destinations are both the
// lower and then the upper neighbour along dimension 0, and so on; a block beyond an edge is
// neither sent nor changed. In a graph they are those of [Graph.Neighbors].
type Topology interface {
	neighborhood() neighborhood
}

// A neighborhood is what the collectives need of a topology. As in neighbor.go, they are
// built from messages. Those along several edges between two ranks of a graph match in order.
type neighborhood struct {
	comm, private  *Comm
	sources, dests []int
	grid           bool // messages are tagged by direction
	oneWay         bool
}

func (c *Cart) neighborhood() neighborhood {
	if c == nil {
		return neighborhood{}
	}
	return neighborhood{comm: c.Comm, private: c.private, sources: c.sides, dests: c.sides, grid: true}
}

func (g *Graph) neighborhood() neighborhood {
	if g == nil {
		return neighborhood{}
	}
	return neighborhood{comm: g.Comm, private: g.private, sources: g.sources.Ranks, dests: g.dests.Ranks, oneWay: g.oneWay}
}

// GraphAllgather is [NeighborAllgather] on a graph: it sends src to each destination, and dst has
// a block for each source. All blocks have the same length on all ranks.
//
// It does the work of MPI_Neighbor_allgather.
func GraphAllgather[T any](g *Graph, dst, src []T) error {
	return await(graphAllgather("GraphAllgather", g, dst, src))
}

// IgraphAllgather starts a [GraphAllgather].
func IgraphAllgather[T any](g *Graph, dst, src []T) (*Request, error) {
	return graphAllgather("IgraphAllgather", g, dst, src)
}

func graphAllgather[T any](name string, g *Graph, dst, src []T) (*Request, error) {
	return startNeighbors(name, g, dst, src, func(k *call, n neighborhood) (into, from []part) {
		k.apart(memory(dst), memory(src), "pass separate slices")
		return k.equalParts("dst", memory(dst), len(n.sources), len(src)), k.sameParts(memory(src), len(n.dests))
	})
}

// GraphAlltoall is a [GraphAllgather] in which src has a block for each destination.
//
// It does the work of MPI_Neighbor_alltoall.
func GraphAlltoall[T any](g *Graph, dst, src []T) error {
	return await(graphAlltoall("GraphAlltoall", g, dst, src))
}

// IgraphAlltoall starts a [GraphAlltoall].
func IgraphAlltoall[T any](g *Graph, dst, src []T) (*Request, error) {
	return graphAlltoall("IgraphAlltoall", g, dst, src)
}

func graphAlltoall[T any](name string, g *Graph, dst, src []T) (*Request, error) {
	return startNeighbors(name, g, dst, src, func(k *call, n neighborhood) (into, from []part) {
		k.apart(memory(dst), memory(src), "pass separate slices")
		count := len(dst) / max(1, len(n.sources))
		if len(n.dests) > 0 {
			count = len(src) / len(n.dests)
		}
		return k.equalParts("dst", memory(dst), len(n.sources), count), k.equalParts("src", memory(src), len(n.dests), count)
	})
}

// NeighborAllgatherv sends src to each destination, and receives a block of dst from each
// source. The layout has an entry for each source. If dst and src overlap, src is copied first.
//
// It does the work of MPI_Neighbor_allgatherv.
func NeighborAllgatherv[T any](t Topology, dst []T, layout Layout, src []T) error {
	return await(neighborAllgatherv("NeighborAllgatherv", t, dst, layout, src))
}

// IneighborAllgatherv starts a [NeighborAllgatherv].
func IneighborAllgatherv[T any](t Topology, dst []T, layout Layout, src []T) (*Request, error) {
	return neighborAllgatherv("IneighborAllgatherv", t, dst, layout, src)
}

func neighborAllgatherv[T any](name string, t Topology, dst []T, layout Layout, src []T) (*Request, error) {
	return startNeighbors(name, t, dst, src, func(k *call, n neighborhood) (into, from []part) {
		k.fitsApartAmong(memory(dst), layout, len(n.sources), "neighbour")
		return k.layoutParts(memory(dst), layout), k.sameParts(k.copyIfOverlapping(memory(dst), memory(src)), len(n.dests))
	})
}

// NeighborAlltoallv sends a block of src to each destination, and receives a block of dst from
// each source. The layouts have an entry for each of those. If dst and src overlap, src is
// copied first.
//
// It does the work of MPI_Neighbor_alltoallv.
func NeighborAlltoallv[T any](t Topology, dst []T, dstLayout Layout, src []T, srcLayout Layout) error {
	return await(neighborAlltoallv("NeighborAlltoallv", t, dst, dstLayout, src, srcLayout))
}

// IneighborAlltoallv starts a [NeighborAlltoallv].
func IneighborAlltoallv[T any](t Topology, dst []T, dstLayout Layout, src []T, srcLayout Layout) (*Request, error) {
	return neighborAlltoallv("IneighborAlltoallv", t, dst, dstLayout, src, srcLayout)
}

func neighborAlltoallv[T any](name string, t Topology, dst []T, dstLayout Layout, src []T, srcLayout Layout) (*Request, error) {
	return startNeighbors(name, t, dst, src, func(k *call, n neighborhood) (into, from []part) {
		k.fitsApartAmong(memory(dst), dstLayout, len(n.sources), "neighbour")
		k.fitsAmong("src", memory(src), srcLayout, len(n.dests), "neighbour")
		return k.layoutParts(memory(dst), dstLayout), k.layoutParts(k.copyIfOverlapping(memory(dst), memory(src)), srcLayout)
	})
}

// NeighborAlltoallw is a [NeighborAlltoallv] in which each block has its own datatype. dst and
// src may be one array, as in a halo exchange, if no element is both sent and received.
//
// It does the work of MPI_Neighbor_alltoallw.
func NeighborAlltoallw[T any](t Topology, dst []T, dstBlocks []Block[T], src []T, srcBlocks []Block[T]) error {
	return await(neighborAlltoallw("NeighborAlltoallw", t, dst, dstBlocks, src, srcBlocks))
}

// IneighborAlltoallw starts a [NeighborAlltoallw].
func IneighborAlltoallw[T any](t Topology, dst []T, dstBlocks []Block[T], src []T, srcBlocks []Block[T]) (*Request, error) {
	return neighborAlltoallw("IneighborAlltoallw", t, dst, dstBlocks, src, srcBlocks)
}

func neighborAlltoallw[T any](name string, t Topology, dst []T, dstBlocks []Block[T], src []T, srcBlocks []Block[T]) (*Request, error) {
	return startNeighbors(name, t, dst, src, func(k *call, n neighborhood) (into, from []part) {
		return blockParts(k, "dst", dst, dstBlocks, len(n.sources)), blockParts(k, "src", src, srcBlocks, len(n.dests))
	})
}

// await makes a blocking call of a nonblocking one.
func await(r *Request, err error) error {
	if err == nil {
		_, err = r.Wait()
	}
	return err
}

// startNeighbors starts to receive and send the parts that cut returns.
func startNeighbors[T any](name string, t Topology, dst, src []T, cut func(*call, neighborhood) (into, from []part)) (*Request, error) {
	var n neighborhood
	if t != nil {
		n = t.neighborhood()
	}
	k := beginStarted(n.comm, name, dst, src)
	defer k.reserve().release()
	if n.private == nil {
		k.check(errors.New("the topology was not made by CartCreate, GraphCreate or their kin"))
	}
	if n.oneWay {
		k.check(errors.New("the graph has an edge with none back; add those, or make it with DistGraphCreate"))
	}
	if k.failed() {
		return k.endStarted()
	}
	into, from := cut(&k, n)
	if k.failed() {
		return k.endStarted()
	}
	k.noteParts(into, n.sources, from, n.dests)
	k.comm = n.private
	for i, p := range into {
		if source := n.sources[i]; source != ProcNull {
			// In a grid, what goes out on one side comes in on the opposite one.
			k.issue(mpiRecv, out(p.buf), p.count, p.datatype, word(source), n.tag(i^1), k.on())
		}
	}
	for i, p := range from {
		if dest := n.dests[i]; dest != ProcNull {
			k.issue(mpiSend, in(p.buf), p.count, p.datatype, word(dest), n.tag(i), k.on())
		}
	}
	return k.endStarted()
}

func (n neighborhood) tag(side int) arg {
	if n.grid {
		return word(side)
	}
	return word(0)
}

func (k *call) sameParts(buf []byte, n int) []part { return slices.Repeat([]part{k.whole(buf)}, n) }

func (k *call) equalParts(role string, buf []byte, n, count int) []part {
	k.length(role, buf, n*count, "an equal block for each neighbour")
	return k.layoutParts(buf, Layout{Counts: slices.Repeat([]int{count}, n)})
}

// layoutParts cuts buf by a layout that has been checked.
func (k *call) layoutParts(buf []byte, l Layout) []part {
	if k.failed() {
		return nil
	}
	parts, t := make([]part, len(l.Counts)), tiling{Layout: l}
	var c cursor
	for i := range parts {
		offset, count := t.next(&c)
		parts[i] = k.whole(buf[offset*k.unit.size:][:count*k.unit.size])
	}
	return parts
}

func (k *call) copyIfOverlapping(dst, src []byte) []byte {
	if overlap(dst, src) {
		return k.copyOf(src)
	}
	return src
}
