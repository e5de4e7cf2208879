package elem

import (
	"fmt"
	"unsafe"
)

// A Buffer is a typed view of memory. It is a small value, and making one
// allocates nothing. The zero Buffer is empty and has no type.
type Buffer struct {
	data unsafe.Pointer
	n    int
	typ  Type
	bad  *boundsError // set by a Sub that was out of range
}

type boundsError struct{ lo, hi, n int }

func (e *boundsError) Error() string {
	return fmt.Sprintf("Sub(%d, %d) is out of range for a buffer of %d elements", e.lo, e.hi, e.n)
}

// Slice returns a view of s.
func Slice[T Element](s []T) Buffer {
	// An unsafe.Pointer keeps the array alive, as s would.
	return Buffer{data: unsafe.Pointer(unsafe.SliceData(s)), n: len(s), typ: TypeOf[T]()}
}

// Len returns the number of elements.
func (b Buffer) Len() int { return b.n }

// Sub returns a view of the elements from lo up to, and not including, hi. If
// they are out of range, any call that is given the result returns an error.
func (b Buffer) Sub(lo, hi int) Buffer {
	switch {
	case b.bad != nil:
		return b
	case lo < 0 || hi < lo || hi > b.n:
		return Buffer{typ: b.typ, bad: &boundsError{lo, hi, b.n}}
	case lo == hi:
		// A pointer just past the array would keep its neighbour alive.
		return Buffer{typ: b.typ}
	}
	return Buffer{data: unsafe.Add(b.data, lo*b.typ.Size()), n: hi - lo, typ: b.typ}
}

// The rest are functions, because a method would be part of dist's API.

// TypeIn returns the type of b's elements.
func TypeIn(b Buffer) Type { return b.typ }

// Bytes returns b's memory.
func Bytes(b Buffer) []byte {
	// Elements hold no pointers, so any bytes may be read and written.
	return unsafe.Slice((*byte)(b.data), b.n*b.typ.Size())
}

// Fault returns the error of the Sub that made b, if it was out of range.
func Fault(b Buffer) error {
	if b.bad == nil {
		return nil
	}
	return b.bad
}

// Overlap reports whether a and b share memory, and if so how many bytes after
// a's start b starts.
func Overlap(a, b Buffer) (offset int, overlap bool) {
	// The addresses are only compared, never turned back into pointers.
	offset = int(uintptr(b.data) - uintptr(a.data))
	return offset, a.n > 0 && b.n > 0 && offset < a.n*a.typ.Size() && -offset < b.n*b.typ.Size()
}
