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

// Has reports whether elements of type t can be combined with op.
func (t Type) Has(op Op) bool {
	switch op {
	case Sum, Prod:
		return t != Bool
	case Min, Max:
		return t != Bool && !t.isComplex()
	case Avg:
		return t != Bool && !t.isInteger()
	case And, Or, Xor:
		return !t.isFloat() && !t.isComplex()
	}
	return false
}

// Check returns an error that lists the alternatives if t lacks op.
func (t Type) Check(op Op) error {
	if t.Has(op) {
		return nil
	}
	var names []string
	for other := Sum; other < numOps; other++ {
		if t.Has(other) {
			names = append(names, other.String())
		}
	}
	return fmt.Errorf("operation %v is not defined on %v; use one of %s", op, t, strings.Join(names, ", "))
}
