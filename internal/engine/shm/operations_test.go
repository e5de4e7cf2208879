package shm

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"unsafe"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
)

var kinds = []func(args) operation{average, broadcast, allToAll, reduceScatter, gather, many, scatter, reduce, gatherUneven, barrier, shift}

// args are what an operation is made from. The seed also picks its root, and whether it is in place.
type args struct {
	seed      uint64
	ranks, n  int // n is about the number of elements in the longest buffer
	placement placement
}

// A placement is where the ranks keep their sources.
type placement int

const (
	ordinary  placement = iota
	shared              // at one offset in the first region
	staggered           // at an offset of each rank's own
	mixed               // shared, except on one rank
	apart               // in two regions
)

func (a args) root() int     { return int(a.seed % uint64(a.ranks)) }
func (a args) inPlace() bool { return a.seed>>4&1 == 1 }

// place returns a copy of values in the rank's placement.
func (a args) place(p *member, values []float32) []float32 {
	region, offset := 0, int(a.seed%7)
	switch {
	case a.placement == ordinary, a.placement == mixed && p.rank == int(a.seed>>2%uint64(a.ranks)):
		return slices.Clone(values)
	case a.placement == staggered:
		offset += p.rank
	case a.placement == apart:
		region = p.rank % 2
	}
	mem := p.regions[region].Bytes()
	all := unsafe.Slice((*float32)(unsafe.Pointer(&mem[0])), len(mem)/4) // it is page-aligned
	return append(all[offset:offset], values...)
}

// inputs returns n numbers for each rank.
func (a args) inputs(n int) [][]float32 {
	all := make([][]float32, a.ranks)
	for rank := range all {
		all[rank] = numbers(a.seed, rank, n)
	}
	return all
}

func numbers(seed uint64, rank, n int) []float32 {
	rng, s := rand.New(rand.NewPCG(seed, uint64(rank))), make([]float32, n)
	for i := range s {
		s[i] = rng.Float32() - 0.5
	}
	return s
}

func mean(inputs [][]float32) []float32 {
	sum := slices.Clone(inputs[0])
	for i := range sum {
		for _, input := range inputs[1:] {
			sum[i] += input[i]
		}
		sum[i] /= float32(len(inputs))
	}
	return sum
}

func bytesOf(s []float32) []byte { return elem.Bytes(elem.Slice(s)) }

var errWrong = errors.New("wrong result")

// expect checks a result, and then overwrites the source as a caller may.
func expect(err error, want, got, src []float32) error {
	if err == nil && !slices.Equal(want, got) {
		return fmt.Errorf("%w of %d elements", errWrong, len(want))
	}
	clear(src)
	return err
}

func barrier(args) operation { return operation{control.Barrier, (*member).Barrier} }

func average(a args) operation {
	in := a.inputs(a.n)
	want := mean(in)
	return operation{control.AllReduce, func(p *member) error {
		buf := a.place(p, in[p.rank])
		return expect(p.Reduce(bytesOf(buf), elem.Float32, elem.Avg, engine.Everyone), want, buf, buf)
	}}
}

func reduce(a args) operation {
	in := a.inputs(a.n)
	want := slices.Clone(in)
	want[a.root()] = mean(in)
	return operation{control.Reduce, func(p *member) error {
		buf := a.place(p, in[p.rank])
		return expect(p.Reduce(bytesOf(buf), elem.Float32, elem.Avg, a.root()), want[p.rank], buf, buf)
	}}
}

// many has each rank cut its buffer in its own way, into pieces with memory of their own.
func many(a args) operation {
	in := a.inputs(a.n)
	want := mean(in)
	return operation{control.AllReduceMany, func(p *member) error {
		rng := rand.New(rand.NewPCG(a.seed, uint64(p.rank)))
		var parts [][]float32
		var pieces [][]byte
		for rest, most := in[p.rank], 4<<rng.IntN(8); len(rest) > 0; {
			part := slices.Clone(rest[:min(rng.IntN(most), len(rest))])
			parts, pieces, rest = append(parts, part), append(pieces, bytesOf(part)), rest[len(part):]
		}
		err := p.ReduceMany(pieces, elem.Float32, elem.Avg)
		return expect(err, want, slices.Concat(parts...), nil)
	}}
}

func reduceScatter(a args) operation {
	n := a.n / a.ranks
	in := a.inputs(a.ranks * n)
	want := mean(in)
	return operation{control.ReduceScatter, func(p *member) error {
		dst, src := make([]float32, n), a.place(p, in[p.rank])
		if a.inPlace() && p.rank != a.root() {
			dst = src[p.rank*n:][:n]
		}
		return expect(p.ReduceScatter(bytesOf(dst), bytesOf(src), elem.Float32, elem.Avg), want[p.rank*n:][:n], dst, src)
	}}
}

func broadcast(a args) operation {
	in := a.inputs(a.n)
	return operation{control.Broadcast, func(p *member) error {
		buf := a.place(p, in[p.rank])
		return expect(p.Broadcast(bytesOf(buf), a.root()), in[a.root()], buf, buf)
	}}
}

// gather is an all-gather, except for one seed in three.
func gather(a args) operation {
	n, root := a.n/a.ranks, engine.Everyone
	if a.seed%3 == 2 {
		root = a.root()
	}
	in := a.inputs(n)
	want := slices.Concat(in...)
	return operation{control.Gather, func(p *member) error {
		dst, src := make([]float32, len(want)), a.place(p, in[p.rank])
		if root != engine.Everyone && root != p.rank {
			return expect(p.Gather(engine.Equal(nil, 4*n), bytesOf(src), 4*n, root), nil, nil, src)
		}
		if a.inPlace() {
			copy(dst[p.rank*n:], src)
			dst = a.place(p, dst)
			src = dst[p.rank*n:][:n]
		}
		return expect(p.Gather(engine.Equal(bytesOf(dst), 4*n), bytesOf(src), 4*n, root), want, dst, src)
	}}
}

func gatherUneven(a args) operation {
	in, bounds := a.inputs(a.n/4*2), []int{0}
	longest := 0
	for rank := range in {
		in[rank] = in[rank][:a.n/4*int((a.seed+uint64(rank))%3)]
		bounds, longest = append(bounds, bounds[rank]+4*len(in[rank])), max(longest, 4*len(in[rank]))
	}
	want := slices.Concat(in...)
	return operation{control.AllGatherV, func(p *member) error {
		dst, src := make([]float32, len(want)), a.place(p, in[p.rank])
		return expect(p.Gather(engine.Uneven(bytesOf(dst), bounds), bytesOf(src), longest, engine.Everyone), want, dst, src)
	}}
}

func scatter(a args) operation {
	n := a.n / a.ranks
	all := numbers(a.seed, 0, a.ranks*n)
	return operation{control.Scatter, func(p *member) error {
		dst, src := make([]float32, n), []float32(nil)
		if p.rank == a.root() {
			src = a.place(p, all)
		}
		return expect(p.Scatter(bytesOf(dst), bytesOf(src), a.root()), all[p.rank*n:][:n], dst, src)
	}}
}

func allToAll(a args) operation {
	n := a.n / a.ranks
	in := a.inputs(a.ranks * n)
	return operation{control.AllToAll, func(p *member) error {
		var want []float32
		for _, input := range in {
			want = append(want, input[p.rank*n:][:n]...)
		}
		dst, src := make([]float32, len(want)), a.place(p, in[p.rank])
		return expect(p.AllToAll(engine.Equal(bytesOf(dst), 4*n), engine.Equal(bytesOf(src), 4*n), 4*n), want, dst, src)
	}}
}

// shift sends to the next two ranks, which in a group of two or three coincide with
// the previous ones.
func shift(a args) operation {
	seed, ranks, n := a.seed, a.ranks, a.n/2
	return operation{control.Exchange, func(p *member) error {
		var transfers []engine.Transfer
		var want []float32
		got := make([]float32, 2*n)
		for k := range 2 {
			distance := 1 + k%(ranks-1)
			from := (p.rank + ranks - distance) % ranks
			want = append(want, numbers(seed+uint64(k), from, n)...)
			transfers = append(transfers,
				engine.Transfer{Peer: (p.rank + distance) % ranks, Send: true, Data: bytesOf(numbers(seed+uint64(k), p.rank, n))},
				engine.Transfer{Peer: from, Data: bytesOf(got[k*n:][:n])})
		}
		return expect(p.Exchange(transfers), want, got, nil)
	}}
}
