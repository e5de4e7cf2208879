// Package floatsum adds rows of floats in Go assembly.
//
// Every build uses it for short sums, where a cgo call would cost more than the work. A
// build without cgo uses it for all sums and averages of floats. It is a package of its
// own because one with cgo may not hold assembly.
//
// It gives the same bits as the portable kernel of package elem: 16-bit floats are summed as
// float32 and rounded once, and every NaN result is the same quiet NaN. It checks nothing.
package floatsum

//go:generate go run ./internal/generate
