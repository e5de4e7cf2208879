//go:build cgo && linux

package elem

/*
#cgo CFLAGS: -O2
#cgo noescape lockstep_fold
#cgo nocallback lockstep_fold
#cgo noescape lockstep_pair
#cgo nocallback lockstep_pair
#cgo noescape lockstep_pairs
#cgo nocallback lockstep_pairs
#include "kernel.h"
*/
import "C"

import (
	"unsafe"

	"github.com/lockstep/lockstep/internal/native/pace"
)

// These compile only while kernel.h ends its lists on the same values as Go.
var (
	_ = [1]struct{}{}[C.ELEM_FLOAT64-Float64]
	_ = [1]struct{}{}[C.OP_XOR-Xor]
)

// A kernel is the vector code for one instruction set.
type kernel struct {
	name string
	isa  C.int
}

func findKernels() (all []*kernel, first *kernel) {
	for _, k := range []*kernel{{"avx512", C.ISA_AVX512}, {"avx2", C.ISA_AVX2}, {"neon", C.ISA_NEON}} {
		if C.lockstep_has_isa(k.isa) != 0 {
			all = append(all, k)
			first = all[0]
		}
	}
	return all, first
}

// has reports whether k, which may be nil, has code for r.
func (k *kernel) has(r Reduction) bool { return k != nil && !r.Type.isComplex() }

// fold folds the whole vectors of dst, and returns their size in bytes.
func (k *kernel) fold(r Reduction, dst, dst2 []byte, rows *Rows) int {
	if dst2 != nil {
		dst2 = dst2[:len(dst)]
	}
	pace.Call(len(dst) * rows.Count)
	return int(C.lockstep_fold(k.isa, C.int(r.Type), C.int(r.Op), C.int(r.Ranks), start(dst), start(dst2), C.size_t(len(dst)),
		start(rows.Data), C.size_t(rows.Stride), C.int(rows.Count), start(rows.Own), C.int(rows.OwnIndex)))
}

// pair is fold for FoldPair.
func (k *kernel) pair(r Reduction, own, shared []byte, refill Refill) int {
	pace.Call(4 * len(own))
	return int(C.lockstep_pair(k.isa, C.int(r.Type), C.int(r.Op), start(own), start(shared), C.size_t(len(own)),
		start(refill.Buffer), start(refill.Out), start(refill.In)))
}

// A run is a pair's memory, in whole vectors. It keeps nothing alive.
type run = C.struct_run

func setRun(r *run, size int, own, shared, out, buffer, in []byte) {
	// PairBatch.Add says why the addresses stay good.
	address := func(b []byte) C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(start(b)))) }
	r.own, r.shared, r.size = address(own), address(shared), C.size_t(size)
	r.out, r.buffer, r.in = address(out), address(buffer), address(in)
}

// pairs is pair for several runs, of size bytes in all.
func (k *kernel) pairs(r Reduction, runs []run, size int) {
	pace.Call(4 * size)
	C.lockstep_pairs(k.isa, C.int(r.Type), C.int(r.Op), &runs[0], C.int(len(runs)))
}

// start returns b's address, or nil for nil. As a pointer to bytes it is exempt
// from cgo's search for Go pointers, which would cover the whole allocation.
func start(b []byte) *C.uchar { return (*C.uchar)(unsafe.SliceData(b)) }
