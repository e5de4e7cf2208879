package elem

import (
	"math"
	"unsafe"

	"github.com/x448/float16"
)

// The portable kernel defines the results. It also serves the payloads that are
// too small for a cgo call, what follows the last whole vector, and in a build without
// cgo all but the sums and averages of floats.

// foldPortable folds dst[from:].
func (r Reduction) foldPortable(dst []byte, rows *Rows, from int) {
	switch r.Type {
	case Int8:
		foldIntegers[int8](r.Op, dst, rows, from)
	case Int16:
		foldIntegers[int16](r.Op, dst, rows, from)
	case Int32:
		foldIntegers[int32](r.Op, dst, rows, from)
	case Int64:
		foldIntegers[int64](r.Op, dst, rows, from)
	case Bool, Uint8:
		foldIntegers[uint8](r.Op, dst, rows, from)
	case Uint16:
		foldIntegers[uint16](r.Op, dst, rows, from)
	case Uint32:
		foldIntegers[uint32](r.Op, dst, rows, from)
	case Uint64:
		foldIntegers[uint64](r.Op, dst, rows, from)
	case Half:
		foldWidened(r, dst, rows, from, float16.Float16.Float32, float16.Fromfloat32)
	case Brain:
		foldWidened(r, dst, rows, from, BFloat16.Float32, ToBFloat16)
	case Float32:
		foldFloats(r, dst, rows, from, quietNaN32)
	case Float64:
		foldFloats(r, dst, rows, from, quietNaN64)
	case Complex64:
		multiplyComplex(dst, rows, from, quietNaN32)
	case Complex128:
		multiplyComplex(dst, rows, from, quietNaN64)
	}
}

var (
	quietNaN32 = math.Float32frombits(0x7fc00000)
	quietNaN64 = math.Float64frombits(0x7ff8000000000000)
)

type integer interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
}

type float interface{ float32 | float64 }

// at returns the element that starts at b[offset]. Callers step by whole
// elements within bounds that foldWith has checked, and both architectures allow
// unaligned access.
func at[T any](b []byte, offset int) *T {
	return (*T)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(b)), offset))
}

// operand returns the element at offset in row i.
func operand[T any](r *Rows, i, offset int) T {
	if i == r.OwnIndex && r.Own != nil {
		return *at[T](r.Own, offset)
	}
	return *at[T](r.Data, i*r.Stride+offset)
}

func foldIntegers[T integer](op Op, dst []byte, rows *Rows, from int) {
	for p := from; p < len(dst); p += int(unsafe.Sizeof(T(0))) {
		acc := operand[T](rows, 0, p)
		for i := 1; i < rows.Count; i++ {
			switch x := operand[T](rows, i, p); op {
			case Sum:
				acc += x
			case Prod:
				acc *= x
			case Min:
				acc = min(acc, x)
			case Max:
				acc = max(acc, x)
			case And:
				acc &= x
			case Or:
				acc |= x
			case Xor:
				acc ^= x
			}
		}
		*at[T](dst, p) = acc
	}
}

func combine[T float](op Op, a, b T) T {
	switch op {
	case Prod:
		return a * b
	case Min:
		return min(a, b)
	case Max:
		return max(a, b)
	}
	return a + b
}

func finish[T float](r Reduction, acc, nan T) T {
	if r.Op == Avg {
		acc /= T(r.Ranks)
	}
	if acc != acc {
		return nan
	}
	return acc
}

func foldFloats[T float](r Reduction, dst []byte, rows *Rows, from int, nan T) {
	for p := from; p < len(dst); p += int(unsafe.Sizeof(nan)) {
		acc := operand[T](rows, 0, p)
		for i := 1; i < rows.Count; i++ {
			acc = combine(r.Op, acc, operand[T](rows, i, p))
		}
		*at[T](dst, p) = finish(r, acc, nan)
	}
}

func foldWidened[T float16.Float16 | BFloat16](r Reduction, dst []byte, rows *Rows, from int, widen func(T) float32, narrow func(float32) T) {
	for p := from; p < len(dst); p += 2 {
		acc := widen(operand[T](rows, 0, p))
		for i := 1; i < rows.Count; i++ {
			acc = combine(r.Op, acc, widen(operand[T](rows, i, p)))
		}
		*at[T](dst, p) = narrow(finish(r, acc, quietNaN32))
	}
}

// multiplyComplex works in float64 for both widths, as Go's own product does.
func multiplyComplex[T float](dst []byte, rows *Rows, from int, nan T) {
	for p := from; p < len(dst); p += 2 * int(unsafe.Sizeof(nan)) {
		acc := operand[[2]T](rows, 0, p)
		for i := 1; i < rows.Count; i++ {
			x := operand[[2]T](rows, i, p)
			a, b, c, d := float64(acc[0]), float64(acc[1]), float64(x[0]), float64(x[1])
			// The conversions forbid the fused multiply-add that arm64 would use.
			acc = [2]T{T(float64(a*c) - float64(b*d)), T(float64(a*d) + float64(b*c))}
		}
		*at[[2]T](dst, p) = [2]T{finish(Reduction{}, acc[0], nan), finish(Reduction{}, acc[1], nan)}
	}
}
