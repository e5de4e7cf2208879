package elem

import (
	"unsafe"

	"github.com/lockstep/lockstep/internal/elem/floatsum"
)

// Rows are the operands of a fold, one for each rank, in rank order. Row i
// starts at Data[i*Stride], except that row OwnIndex is Own if that is not nil.
// The exception spares a rank from copying its own operand next to the others.
type Rows struct {
	Data     []byte
	Stride   int
	Count    int
	Own      []byte
	OwnIndex int
}

// Row returns the first size bytes of row i.
func (r *Rows) Row(i, size int) []byte {
	if i == r.OwnIndex && r.Own != nil {
		return r.Own[:size]
	}
	return r.Data[i*r.Stride:][:size]
}

// from returns the rows without their first offset bytes.
func (r *Rows) from(offset int) Rows {
	rest := *r
	rest.Data = r.Data[min(offset, len(r.Data)):] // it is empty if Own is the only row
	if r.Own != nil {
		rest.Own = r.Own[offset:]
	}
	return rest
}

// describe makes r the operands of sum.
func (r *Rows) describe(sum *floatsum.Rows) {
	// Callers have run check, so the assembly stays within the slices.
	sum.Data, sum.Own = unsafe.SliceData(r.Data), unsafe.SliceData(r.Own)
	sum.Stride, sum.Count, sum.OwnIndex = r.Stride, r.Count, r.OwnIndex
	if r.Own == nil {
		sum.OwnIndex = -1
	}
}

// A Reduction is an operation on a type that has it.
type Reduction struct {
	Type  Type
	Op    Op
	Ranks int // what Avg divides by
}

// check panics unless all rows have size bytes, for the kernels check no bounds.
func (r *Rows) check(size int) {
	last := r.Count - 1
	if r.Own != nil {
		_ = r.Own[size-1]
		if r.OwnIndex == last {
			last--
		}
	}
	if last >= 0 {
		_ = r.Data[last*r.Stride+size-1]
	}
}

const (
	// minVectorWork is the number of elements, over all rows, from which the vector
	// kernel is worth the cost of a cgo call, against the portable one.
	minVectorWork = 32
	// maxSmallSum is the number of bytes, over all rows, up to which it is not,
	// against floatsum.SumShort.
	maxSmallSum = 16 << 10
	// widestVector is a multiple of every kernel's width, in bytes.
	widestVector = 64
)

// Fold combines the rows element by element, strictly from the first row to the
// last, and writes the result to dst, and to dst2 unless that is nil. The length
// of dst decides how much is read. dst and dst2 may each be one of the rows, but
// must not overlap one in any other way.
//
// The bits of a result depend only on its operands: not on the kernel, the
// length or the alignment. For that, every NaN result is the same quiet NaN.
func (r Reduction) Fold(dst, dst2 []byte, rows *Rows) {
	work := len(dst) * rows.Count
	if r.Op == Sum && (r.Type == Float32 || r.Type == Float64) && 0 < work && work <= maxSmallSum && dst2 == nil && hasShortSum {
		rows.check(len(dst))
		sum := floatsum.Rows{Type: floatsum.Float32, Dst: &dst[0], Size: len(dst)}
		if r.Type == Float64 {
			sum.Type = floatsum.Float64
		}
		rows.describe(&sum)
		floatsum.SumShort(&sum)
		return
	}
	k := best
	if work < minVectorWork*r.Type.Size() {
		k = nil
	}
	r.foldWith(k, dst, dst2, rows)
}

// byParts treats complex numbers as pairs of floats where op allows. What remains
// complex has no vector kernel.
func (r Reduction) byParts() Reduction {
	if r.Type.isComplex() && r.Op != Prod {
		r.Type -= Complex64 - Float32
	}
	return r
}

// foldWith gives whole vectors to k, if it has code for r, and the rest to the
// portable kernel.
func (r Reduction) foldWith(k *kernel, dst, dst2 []byte, rows *Rows) {
	if len(dst) == 0 {
		return
	}
	r = r.byParts()
	rows.check(len(dst))

	if !k.has(r) {
		r.foldRest(dst, dst2, rows, 0)
		return
	}
	tail := len(dst) % widestVector
	if len(dst) < widestVector || tail*rows.Count < minVectorWork*r.Type.Size() {
		r.foldRest(dst, dst2, rows, k.fold(r, dst, dst2, rows))
		return
	}
	// With many rows the portable kernel would take longer for the tail than k for all else.
	// So k folds the last whole vector too. That comes first, since dst may be a row.
	var last [widestVector]byte
	lastAt := len(dst) - widestVector
	lastRows := rows.from(lastAt)
	k.fold(r, last[:], nil, &lastRows)
	k.fold(r, dst, dst2, rows)
	copy(dst[lastAt:], last[:])
	if dst2 != nil {
		copy(dst2[lastAt:], last[:])
	}
}

// foldRest gives what follows the first done bytes to the portable kernel.
func (r Reduction) foldRest(dst, dst2 []byte, rows *Rows, done int) {
	if done < len(dst) {
		r.foldPortable(dst, rows, done)
		if dst2 != nil {
			copy(dst2[done:len(dst)], dst[done:])
		}
	}
}
