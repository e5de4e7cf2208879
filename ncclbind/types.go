package ncclbind

import (
	"fmt"

	"github.com/lockstep/lockstep/internal/elem"
)

// Element is every type that a [Buffer] can hold, as in package dist. All can be
// moved. NCCL reduces the integers of 8, 32 and 64 bits, float32, float64,
// [BFloat16], Float16 of github.com/x448/float16, and the two 8-bit floats.
type Element = elem.Element

// BFloat16 is dist.BFloat16.
type BFloat16 = elem.BFloat16

// Float8E4M3 is the bits of an 8-bit float with 4 of exponent. Reducing it takes NCCL
// 2.24, and a GPU of compute capability 9.0.
type Float8E4M3 uint8

// Float8E5M2 is like [Float8E4M3], with 5 bits of exponent.
type Float8E5M2 uint8

// An Op says how a reduction combines elements. It is dist.Op.
type Op = elem.Op

// NCCL's operations. Avg of integers rounds towards zero.
const (
	Sum  = elem.Sum
	Prod = elem.Prod
	Min  = elem.Min
	Max  = elem.Max
	Avg  = elem.Avg
)

var (
	ncclOps   = map[Op]ncclRedOp{Sum: ncclSum, Prod: ncclProd, Min: ncclMin, Max: ncclMax, Avg: ncclAvg}
	ncclTypes = map[elem.Type]ncclDataType{
		elem.Int8: ncclInt8, elem.Int32: ncclInt32, elem.Int64: ncclInt64,
		elem.Uint8: ncclUint8, elem.Uint32: ncclUint32, elem.Uint64: ncclUint64,
		elem.Half: ncclFloat16, elem.Brain: ncclBfloat16, elem.Float32: ncclFloat32, elem.Float64: ncclFloat64,
	}
)

// A reduction is a type and an operation, in NCCL's terms.
type reduction struct {
	typ ncclDataType
	op  ncclRedOp
}

func reductionOf[T Element](op Op) (r reduction, err error) {
	var known bool
	r.op, known = ncclOps[op]
	if !known {
		return r, fmt.Errorf("ncclbind: NCCL has no operation %v; use Sum, Prod, Min, Max or Avg, or package dist", op)
	}
	switch any((*T)(nil)).(type) {
	case *Float8E4M3:
		r.typ = ncclFloat8e4m3
	case *Float8E5M2:
		r.typ = ncclFloat8e5m2
	default:
		r.typ, known = ncclTypes[elem.TypeOf[T]()]
		if !known {
			return r, fmt.Errorf("ncclbind: NCCL cannot reduce %v; use a wider type, or package dist", elem.TypeOf[T]())
		}
	}
	return r, nil
}

func sizeOf[T Element]() int { return elem.TypeOf[T]().Size() }
