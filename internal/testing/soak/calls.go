package main

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/dist"
)

// A draw is the random part of a call.
type draw struct{ kind, count, root, op int }

var kinds = []string{
	"Barrier", "Broadcast", "AllReduce", "Reduce", "ReduceScatter", "AllGather", "Gather", "Scatter", "AllToAll", "AllGatherConcat", "Exchange",
}

func (p *program) call(g *dist.Group) error {
	bits := []int{3, 3, 3, 7, 7, 11}[p.IntN(6)]
	if p.IntN(150) == 0 {
		bits = 18
	}
	d := draw{kind: p.IntN(len(kinds)), count: p.IntN(1 << bits), root: p.IntN(1 << 20), op: p.IntN(3)}
	check := []func(*program, *dist.Group, draw) error{checkCall[uint8], checkCall[int64], checkCall[float32]}[p.IntN(3)]
	if g.Rank() < 0 {
		return nil
	}
	p.dawdle()
	if err := check(p, g, d); err != nil {
		return fmt.Errorf("%s of %d elements on ranks %v: %w", kinds[d.kind], d.count, g.Ranks(), err)
	}
	return nil
}

// checkCall makes a call and compares its result with what serial loops give. The values
// are small integers, so float sums are exact in any order.
func checkCall[T uint8 | int64 | float32](p *program, g *dist.Group, d draw) (err error) {
	me, size, n, root := g.Rank(), g.Size(), d.count, d.root%g.Size()
	// block returns the part-th block of n values that a member brings.
	block := func(member, part int) []T {
		values := make([]T, n)
		for i := range values {
			values[i] = T(hash(p.Seed, p.step, member, part*n+i) % 251)
		}
		return values
	}
	join := func(each func(member int) []T) (all []T) {
		for member := range size {
			all = append(all, each(member)...)
		}
		return all
	}
	op := []dist.Op{dist.Sum, dist.Min, dist.Max}[d.op]
	fold := func(part int) []T {
		result := block(0, part)
		for member := 1; member < size; member++ {
			for i, x := range block(member, part) {
				result[i] = [...]T{result[i] + x, min(result[i], x), max(result[i], x)}[d.op]
			}
		}
		return result
	}
	first := func(member int) []T { return block(member, 0) }
	forEach := func(member int) []T { return block(me, member) }

	got, want := first(me), first(me)
	switch kinds[d.kind] {
	case "Barrier":
		err = g.Barrier(p.ctx)
	case "Broadcast":
		want, err = first(root), g.Broadcast(p.ctx, dist.Slice(got), root)
	case "AllReduce":
		want, err = fold(0), g.AllReduce(p.ctx, dist.Slice(got), op)
	case "Reduce":
		err = g.Reduce(p.ctx, dist.Slice(got), op, root)
		if me == root {
			want = fold(0)
		}
	case "ReduceScatter":
		want, err = fold(me), g.ReduceScatter(p.ctx, dist.Slice(got), dist.Slice(join(forEach)), op)
	case "AllGather":
		got = make([]T, size*n)
		want, err = join(first), g.AllGather(p.ctx, dist.Slice(got), dist.Slice(first(me)))
	case "Gather":
		var dst dist.Buffer
		if me == root {
			got, want = make([]T, size*n), join(first)
			dst = dist.Slice(got)
		}
		err = g.Gather(p.ctx, dst, dist.Slice(first(me)), root)
	case "Scatter":
		var src dist.Buffer
		if me == root {
			src = dist.Slice(join(forEach))
		}
		want, err = block(root, me), g.Scatter(p.ctx, dist.Slice(got), src, root)
	case "AllToAll":
		got, want = make([]T, size*n), join(func(member int) []T { return block(member, me) })
		err = g.AllToAll(p.ctx, dist.Slice(got), dist.Slice(join(forEach)))
	case "AllGatherConcat":
		uneven := func(member int) []T { return first(member)[:hash(p.Seed, p.step, member, -2)%uint64(n+1)] }
		want = join(uneven)
		got, err = dist.AllGatherConcat(p.ctx, g, uneven(me))
	case "Exchange":
		source := (me + size - root) % size
		want, err = first(source), g.Exchange(p.ctx, dist.To((me+root)%size, dist.Slice(first(me))), dist.From(source, dist.Slice(got)))
	}
	if err == nil && !slices.Equal(got, want) {
		at := 0
		for at < min(len(got), len(want)) && got[at] == want[at] {
			at++
		}
		return fmt.Errorf("a wrong value: from element %d of %d it is %v, and should be %v", at, len(want), got[at:min(at+4, len(got))], want[at:min(at+4, len(want))])
	}
	return err
}
