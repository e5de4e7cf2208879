package elem

import (
	"fmt"
	"strings"
)

// An Op combines two elements. The zero Op is no operation.
type Op uint8

// The operations. kernel.h repeats their values.
const (
	Sum Op = iota + 1
	Prod
	Min
	Max
	Avg
	And
	Or
	Xor
	numOps
)

var opNames = [numOps]string{Sum: "Sum", Prod: "Prod", Min: "Min", Max: "Max", Avg: "Avg", And: "And", Or: "Or", Xor: "Xor"}

func (op Op) String() string {
	if op == 0 || op >= numOps {
		return fmt.Sprintf("Op(%d)", uint8(op))
	}
	return opNames[op]
}

// opsOf has a bit for each operation of a type. An empty buffer with no type has all.
var opsOf = func() (ops [numTypes]uint16) {
	const arithmetic, order, bits = 1<<Sum | 1<<Prod, 1<<Min | 1<<Max, 1<<And | 1<<Or | 1<<Xor
	for t := range numTypes {
		switch {
		case t == None:
			ops[t] = arithmetic | order | bits | 1<<Avg
		case t == Record:
		case t == Bool:
			ops[t] = bits
		case t <= Uint64:
			ops[t] = arithmetic | order | bits
		case t.isComplex():
			ops[t] = arithmetic | 1<<Avg
		default:
			ops[t] = arithmetic | order | 1<<Avg
		}
	}
	return ops
}()

// Has reports whether elements of type t can be combined with op.
func (t Type) Has(op Op) bool { return opsOf[t]>>op&1 != 0 }

// Check returns an error that lists the alternatives if t lacks op.
func (t Type) Check(op Op) error {
	if t.Has(op) {
		return nil
	}
	return t.lacks(op)
}

func (t Type) lacks(op Op) error {
	if t == Record {
		return fmt.Errorf("operation %v is not defined on records; use AllReduceFunc", op)
	}
	var names []string
	for other := Sum; other < numOps; other++ {
		if t.Has(other) {
			names = append(names, other.String())
		}
	}
	return fmt.Errorf("operation %v is not defined on %v; use one of %s", op, t, strings.Join(names, ", "))
}
