package dist

import (
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
)

// Element is every type that a collective can carry: Go's integer, float and
// complex types and bool, named types over them, [BFloat16], and Float16 of
// github.com/x448/float16.
type Element = elem.Element

// A Buffer is a typed view of host or device memory. It is a small value, and making
// one allocates nothing. A rank passes Buffer{} for a buffer that it does not use.
//
// Len returns its number of elements. Sub(lo, hi) returns a view of a part, as
// slicing does; if that is out of range, the call that is given the result
// returns an error. OnStream(stream) returns a view with which a call follows the
// work that is on that CUDA stream.
type Buffer = elem.Buffer

// Slice returns a view of s.
func Slice[T Element](s []T) Buffer { return elem.Slice(s) }

// Records returns a view of s, whose elements may be of any type without pointers, such as a
// struct or an array of numbers. It is for the calls that only move data. Ranks check that
// their records have the same size. If T is an [Element], Records is [Slice].
func Records[T any](s []T) Buffer { return elem.Records(s) }

// DeviceSlice returns a view of n elements at a CUDA address on this rank's [Device].
// A call on it follows the default stream, unless OnStream names another, and returns
// when its result is complete.
func DeviceSlice[T Element](ptr uintptr, n int) Buffer { return elem.DeviceSlice[T](ptr, n) }

// BFloat16 is a brain floating-point number: the upper 16 bits of a float32. It
// is a struct so that no conversion truncates silently. Its method Float32
// returns its value.
type BFloat16 = elem.BFloat16

// ToBFloat16 rounds x to the nearest BFloat16, ties to even.
func ToBFloat16(x float32) BFloat16 { return elem.ToBFloat16(x) }

// An Op says how a reduction combines elements. Integers wrap, as in Go. 16-bit
// floats accumulate in float32 and are rounded once. An operation that a type
// lacks is an error.
type Op = elem.Op

// The operations.
const (
	Sum  = elem.Sum  // numbers
	Prod = elem.Prod // numbers
	Min  = elem.Min  // integers and floats; NaN wins, as in Go's min
	Max  = elem.Max  // integers and floats; NaN wins, as in Go's max
	Avg  = elem.Avg  // floats and complex numbers: the sum divided by the group's size
	And  = elem.And  // integers, bit by bit, and bool
	Or   = elem.Or   // integers, bit by bit, and bool
	Xor  = elem.Xor  // integers, bit by bit, and bool
)

// A MismatchError means that ranks made calls that do not belong together. Its
// text shows who called what. Its field Ranks lists the world ranks that differ
// from the most common call, or the two that disagree about a message.
type MismatchError = control.MismatchError

// A TimeoutError means that a call outlasted its group's timeout or its
// context's deadline; it matches context.DeadlineExceeded. Its field Missing lists
// the world ranks that are known to have held the call up.
type TimeoutError = control.TimeoutError

// A PeerLostError means that a rank that the call needs has ended, finalized or
// closed the group. Its field Rank is that world rank.
type PeerLostError = control.PeerLostError
