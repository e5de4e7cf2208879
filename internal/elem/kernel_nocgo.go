//go:build !cgo || !linux

package elem

import (
	"unsafe"

	"github.com/lockstep/lockstep/internal/elem/floatsum"
	"github.com/lockstep/lockstep/internal/mem/memcopy"
)

// A kernel is the Go assembly for one instruction set.
type kernel struct {
	name string
	isa  floatsum.ISA
}

func findKernels() (all []*kernel, first *kernel) {
	for _, isa := range floatsum.Supported() {
		all = append(all, &kernel{isa.Name, isa})
		first = all[0]
	}
	return all, first
}

// has reports whether k, which may be nil, has code for r.
func (k *kernel) has(r Reduction) bool {
	return k != nil && (r.Op == Sum || r.Op == Avg) && Half <= r.Type && r.Type <= Float64
}

var floatTypes = [...]floatsum.Type{Half: floatsum.Half, Brain: floatsum.Brain, Float32: floatsum.Float32, Float64: floatsum.Float64}

func (r Reduction) divisor() int {
	if r.Op == Avg {
		return r.Ranks
	}
	return 0
}

// whole rounds size down to whole vectors.
func (k *kernel) whole(size int) int { return size &^ (k.isa.Width - 1) }

// fold folds the whole vectors of dst, and returns their size in bytes.
func (k *kernel) fold(r Reduction, dst, dst2 []byte, rows *Rows) int {
	sum := floatsum.Rows{Type: floatTypes[r.Type], Divisor: r.divisor(), Dst: &dst[0], Size: k.whole(len(dst))}
	if dst2 != nil {
		sum.Dst2 = &dst2[:len(dst)][0]
	}
	rows.describe(&sum)
	k.isa.Sum(&sum)
	return sum.Size
}

// pair is fold for FoldPair.
func (k *kernel) pair(r Reduction, own, shared []byte, refill Refill) int {
	pair := floatsum.Pair{
		Type: floatTypes[r.Type], Divisor: r.divisor(), Size: k.whole(len(own)), Own: &own[0], Shared: &shared[0],
		Buffer: unsafe.SliceData(refill.Buffer), Out: unsafe.SliceData(refill.Out), In: unsafe.SliceData(refill.In),
	}
	k.isa.SumPair(&pair)
	return pair.Size
}

// A run is a pair's memory, in whole vectors.
type run = floatsum.Pair

func setRun(r *run, size int, own, shared, out, buffer, in []byte) {
	r.Own, r.Shared, r.Size = &own[0], &shared[0], size
	r.Out, r.Buffer, r.In = unsafe.SliceData(out), unsafe.SliceData(buffer), unsafe.SliceData(in)
}

// pairs is pair for several runs.
func (k *kernel) pairs(r Reduction, runs []run, _ int) {
	for i := range runs {
		if i+1 < len(runs) {
			prefetch(&runs[i+1])
		}
		runs[i].Type, runs[i].Divisor = floatTypes[r.Type], r.divisor()
		k.isa.SumPair(&runs[i])
	}
	clear(runs) // so that they keep nothing alive
}

// prefetch asks for the caller's memory. Short runs end before the CPU's own prefetcher has found them.
func prefetch(r *run) {
	// setRun took the pointers from slices of at least r.Size bytes.
	memcopy.Prefetch(unsafe.Slice(r.Own, r.Size))
	if r.Buffer != nil {
		memcopy.Prefetch(unsafe.Slice(r.In, r.Size))
		memcopy.Prefetch(unsafe.Slice(r.Out, r.Size))
	}
}
