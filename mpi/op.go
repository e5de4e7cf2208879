package mpi

import (
	"cmp"
	"strconv"

	"github.com/lockstep/lockstep/internal/elem"
)

// Number is every type that an [Op] can combine: Go's integers, floats, complex
// numbers and bool, types named after them, [BFloat16], and Float16 of
// github.com/x448/float16.
type Number = elem.Element

// BFloat16 is the upper 16 bits of a float32. Its method Float32 widens it.
type BFloat16 = elem.BFloat16

// ToBFloat16 rounds x to the nearest BFloat16.
func ToBFloat16(x float32) BFloat16 { return elem.ToBFloat16(x) }

// An Op is a predefined way to combine two numbers. For any other, see
// [AllreduceFunc]. Integers wrap as in Go, and 16-bit floats accumulate in float32.
type Op int

// The operations.
const (
	Sum        Op = iota + 1 // integers, floats and complex numbers
	Prod                     // likewise
	Min                      // integers and floats
	Max                      // likewise
	And                      // the bits of integers, and bool
	Or                       // likewise
	Xor                      // likewise
	LogicalAnd               // bool, and integers, of which all but 0 are true
	LogicalOr                // likewise
	LogicalXor               // likewise
	Replace                  // on a window only: store the new value
	NoOp                     // on a window only: keep the old value
)

var ops = [...]struct {
	name            string
	handle, forBool *constant
	kernel          elem.Op // ours; for a logical operation, one that the same types have
}{
	Sum:        {"Sum", opSum, nil, elem.Sum},
	Prod:       {"Prod", opProd, nil, elem.Prod},
	Min:        {"Min", opMin, nil, elem.Min},
	Max:        {"Max", opMax, nil, elem.Max},
	And:        {"And", opAnd, opLogicalAnd, elem.And},
	Or:         {"Or", opOr, opLogicalOr, elem.Or},
	Xor:        {"Xor", opXor, opLogicalXor, elem.Xor},
	LogicalAnd: {"LogicalAnd", opLogicalAnd, opLogicalAnd, elem.And},
	LogicalOr:  {"LogicalOr", opLogicalOr, opLogicalOr, elem.Or},
	LogicalXor: {"LogicalXor", opLogicalXor, opLogicalXor, elem.Xor},
	Replace:    {"Replace", opReplace, opReplace, 0},
	NoOp:       {"NoOp", opNoOp, opNoOp, 0},
}

func (op Op) String() string {
	if op < Sum || op > NoOp {
		return "Op(" + strconv.Itoa(int(op)) + ")"
	}
	return ops[op].name
}

// A reducer is how a call combines elements. Exactly one way is set.
type reducer struct {
	library *constant
	kernel  elem.Reduction
	custom  func(acc, next []byte) // folds next into acc
}

// reducer checks that t has op, and decides who does the arithmetic. That depends
// on nothing but the two, so all ranks decide alike.
func (k *call) reducer(t elem.Type, op Op) reducer {
	if c := k.checked; c != nil {
		c.op, c.operand = op, t
	}
	switch {
	case op < Sum || op > LogicalXor:
		k.failf("%v is no reduction; use Sum, Prod, Min, Max, or a bitwise or logical operation", op)
	case t == elem.Bool && ops[op].forBool != nil:
		return reducer{library: ops[op].forBool}
	case t == elem.Bool || !t.Has(ops[op].kernel):
		k.failf("%v is not defined for %v; see Op for what is, or use AllreduceFunc", op, t)
	case distrusted(t, op):
		return reducer{kernel: elem.Reduction{Type: t, Op: ops[op].kernel}}
	}
	return reducer{library: ops[min(max(op, Sum), NoOp)].handle}
}

// distrusted lists the reductions that some library lacks or gets wrong:
//   - None has 16-bit floats.
//   - Open MPI 4.1 and MPICH 4.0 compare some unsigned integers as signed.
//   - Open MPI's AVX code saturates sums of 8- and 16-bit integers.
func distrusted(t elem.Type, op Op) bool {
	switch t {
	case elem.Half, elem.Brain:
		return true
	case elem.Uint8, elem.Uint16:
		return op <= Max
	case elem.Int8, elem.Int16:
		return op == Sum || op == Prod
	case elem.Uint32, elem.Uint64:
		return op == Min || op == Max
	}
	return false
}

// A Located is a value and where it was found, such as a rank or an index.
type Located[T cmp.Ordered] struct {
	Value T
	Index int
}

// MinLoc returns the one with the smaller value, or if they are equal the smaller
// index. NaN wins, as in Go's min. Give it to [AllreduceFunc] and its kin.
//
// It stands for MPI_MINLOC.
func MinLoc[T cmp.Ordered](a, b Located[T]) Located[T] { return choose(a, b, b.Value < a.Value) }

// MaxLoc is like [MinLoc] for the larger value.
//
// It stands for MPI_MAXLOC.
func MaxLoc[T cmp.Ordered](a, b Located[T]) Located[T] { return choose(a, b, b.Value > a.Value) }

func choose[T cmp.Ordered](a, b Located[T], bWins bool) Located[T] {
	if cmp.Compare(a.Value, b.Value) == 0 {
		bWins = b.Index < a.Index
	} else if b.Value != b.Value {
		bWins = true
	}
	if bWins {
		return b
	}
	return a
}
