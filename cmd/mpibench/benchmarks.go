package main

import (
	"fmt"
	"slices"
	"strings"
)

// A benchmark describes a call: its buffers, and what must be in dst afterwards.
// A size is that of the longer buffer, as in nccl-tests.
type benchmark struct {
	name      string
	dst, src  extent
	reduces   bool
	rooted    bool
	pair      bool // it runs between ranks 0 and 1
	roundTrip bool // a call is there and back, and half of it is reported
	bus       func(ranks float64) float64
	// from says where block b of a rank's dst comes from.
	from func(at position, b int) origin
}

// An extent is the length of a buffer.
type extent int

const (
	absent   extent = iota // without a src, the call is in place
	oneBlock               // count elements
	perRank                // a block for each rank
)

func (e extent) blocks(ranks int) int { return [...]int{0, 1, ranks}[e] }

type position struct{ rank, ranks, root int }

// An origin is a block of a rank's input.
type origin struct{ rank, block int }

// Ranks of an origin that are not ranks.
const (
	everyone = -1 // the reduction of that block of all
	nobody   = -2 // the call does not define the block
	upToThis = -3 // the reduction of that block of ranks 0 to this one
)

func once(float64) float64              { return 1 }
func bothWays(float64) float64          { return 2 }
func others(n float64) float64          { return (n - 1) / n }
func twice(n float64) float64           { return 2 * others(n) }
func ownBlock(_ position, b int) origin { return origin{b, 0} }
func myBlock(at position, b int) origin { return origin{b, at.rank} }

func fromPartner(at position, _ int) origin { return only(at.rank < 2, origin{1 - at.rank, 0}) }

// only returns o if the condition holds.
func only(condition bool, o origin) origin {
	if !condition {
		o.rank = nobody
	}
	return o
}

var benchmarks = []*benchmark{
	{name: "allreduce", dst: oneBlock, reduces: true, bus: twice,
		from: func(position, int) origin { return origin{everyone, 0} }},
	{name: "broadcast", dst: oneBlock, rooted: true, bus: once,
		from: func(at position, _ int) origin { return origin{at.root, 0} }},
	{name: "reduce", dst: oneBlock, reduces: true, rooted: true, bus: once,
		from: func(at position, _ int) origin { return only(at.rank == at.root, origin{everyone, 0}) }},
	{name: "scan", dst: oneBlock, reduces: true, bus: once,
		from: func(position, int) origin { return origin{upToThis, 0} }},
	{name: "allgather", dst: perRank, src: oneBlock, bus: others, from: ownBlock},
	{name: "allgatherv", dst: perRank, src: oneBlock, bus: others, from: ownBlock},
	{name: "reducescatter", dst: oneBlock, src: perRank, reduces: true, bus: others,
		from: func(at position, _ int) origin { return origin{everyone, at.rank} }},
	{name: "gather", dst: perRank, src: oneBlock, rooted: true, bus: others,
		from: func(at position, b int) origin { return only(at.rank == at.root, origin{b, 0}) }},
	{name: "scatter", dst: oneBlock, src: perRank, rooted: true, bus: others,
		from: func(at position, _ int) origin { return origin{at.root, at.rank} }},
	{name: "alltoall", dst: perRank, src: perRank, bus: others, from: myBlock},
	{name: "alltoallv", dst: perRank, src: perRank, bus: others, from: myBlock},
	{name: "sendrecv", dst: oneBlock, src: oneBlock, bus: once,
		from: func(at position, _ int) origin { return origin{at.previous(), 0} }},
	{name: "barrier", bus: once},
	{name: "latency", dst: oneBlock, src: oneBlock, pair: true, roundTrip: true, bus: once, from: fromPartner},
	{name: "tagged", dst: oneBlock, src: oneBlock, pair: true, roundTrip: true, bus: once, from: fromPartner},
	{name: "bandwidth", dst: oneBlock, src: oneBlock, pair: true, bus: once,
		from: func(at position, _ int) origin { return only(at.rank == 1, origin{0, 0}) }},
	{name: "bibw", dst: oneBlock, src: oneBlock, pair: true, bus: bothWays, from: fromPartner},
}

func (at position) next() int     { return (at.rank + 1) % at.ranks }
func (at position) previous() int { return (at.rank + at.ranks - 1) % at.ranks }

// count returns the elements of a block for a size in bytes: at least one, so that
// every call moves something.
func (b *benchmark) count(size, elementSize, ranks int) int {
	if b.dst == absent {
		return 0
	}
	return max(size/elementSize/b.blocks(ranks), 1)
}

// blocks returns those of the longer buffer.
func (b *benchmark) blocks(ranks int) int { return max(b.dst.blocks(ranks), b.src.blocks(ranks)) }

var aliases = map[string]string{"bcast": "broadcast", "pingpong": "latency", "bw": "bandwidth"}

// findBenchmark also knows the spellings of nccl-tests and OSU, such as
// all_reduce_perf and osu_bw.
func findBenchmark(name string) (*benchmark, error) {
	plain := strings.NewReplacer("osu_", "", "_perf", "", "_", "", "-", "").Replace(strings.ToLower(name))
	i := slices.IndexFunc(benchmarks, func(b *benchmark) bool { return b.name == plain || b.name == aliases[plain] })
	if i < 0 {
		return nil, fmt.Errorf("there is no benchmark %q; the first argument must be %s", name, commands())
	}
	return benchmarks[i], nil
}

func commands() string {
	var names []string
	for _, b := range benchmarks {
		names = append(names, b.name)
	}
	return strings.Join(names, ", ") + ", all, compare or plot"
}
