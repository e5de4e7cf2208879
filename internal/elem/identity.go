package elem

import (
	"math"
	"unsafe"

	"github.com/x448/float16"
)

// FillIdentity fills b with the element that op leaves any other unchanged with. Avg has none.
func FillIdentity(b Buffer, op Op) {
	switch TypeIn(b) {
	case Bool:
		fillIdentity(b, op, true, false, true, true)
	case Int8:
		fillIdentity[int8](b, op, 1, math.MinInt8, math.MaxInt8, -1)
	case Int16:
		fillIdentity[int16](b, op, 1, math.MinInt16, math.MaxInt16, -1)
	case Int32:
		fillIdentity[int32](b, op, 1, math.MinInt32, math.MaxInt32, -1)
	case Int64:
		fillIdentity[int64](b, op, 1, math.MinInt64, math.MaxInt64, -1)
	case Uint8:
		fillIdentity[uint8](b, op, 1, 0, math.MaxUint8, math.MaxUint8)
	case Uint16:
		fillIdentity[uint16](b, op, 1, 0, math.MaxUint16, math.MaxUint16)
	case Uint32:
		fillIdentity[uint32](b, op, 1, 0, math.MaxUint32, math.MaxUint32)
	case Uint64:
		fillIdentity[uint64](b, op, 1, 0, math.MaxUint64, math.MaxUint64)
	case Half:
		fillFloatIdentity(b, op, float16.Fromfloat32)
	case Brain:
		fillFloatIdentity(b, op, ToBFloat16)
	case Float32:
		fillFloatIdentity(b, op, func(x float32) float32 { return x })
	case Float64:
		fillFloatIdentity(b, op, func(x float32) float64 { return float64(x) })
	case Complex64:
		fillIdentity[complex64](b, op, 1, 0, 0, 0)
	case Complex128:
		fillIdentity[complex128](b, op, 1, 0, 0, 0)
	}
}

func fillFloatIdentity[T Element](b Buffer, op Op, from func(float32) T) {
	infinity := float32(math.Inf(1))
	fillIdentity(b, op, from(1), from(-infinity), from(infinity), from(0))
}

func fillIdentity[T Element](b Buffer, op Op, one, least, greatest, allBits T) {
	var identity T
	switch op {
	case Prod:
		identity = one
	case Min:
		identity = greatest
	case Max:
		identity = least
	case And:
		identity = allBits
	}
	// T is the representation of b's elements.
	elements := unsafe.Slice((*T)(b.data), b.Len())
	for i := range elements {
		elements[i] = identity
	}
}
