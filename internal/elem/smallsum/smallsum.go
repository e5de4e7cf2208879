// Package smallsum adds short rows of floats in Go assembly.
//
// A cgo call costs more than the whole of such a sum, which is the commonest small
// reduction. It is a package of its own because one with cgo may not hold assembly.
package smallsum

import "golang.org/x/sys/cpu"

// Available reports whether this CPU can run the functions.
var Available = cpu.X86.HasAVX2

// Args describe a sum of Count rows of Size bytes each, in order. Row i starts
// Stride×i bytes after Data, except that row OwnIndex starts at Own. Dst may be a
// row. Every NaN result is the same quiet NaN. Nothing is checked.
type Args struct {
	Dst, Data, Own                *byte
	Size, Stride, Count, OwnIndex int
}
