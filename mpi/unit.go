package mpi

import (
	"fmt"
	"math"
	"reflect"
	"sync"
	"unsafe"
)

// A unit is how one element of a slice travels.
type unit struct {
	size     int
	datatype *constant
	err      error // why the type cannot travel
}

var scalars = [reflect.Complex128 + 1]unit{
	reflect.Bool: {size: 1, datatype: typeBool},
	reflect.Int:  {size: 8, datatype: typeInt64}, reflect.Uint: {size: 8, datatype: typeUint64},
	reflect.Int8: {size: 1, datatype: typeInt8}, reflect.Uint8: {size: 1, datatype: typeUint8},
	reflect.Int16: {size: 2, datatype: typeInt16}, reflect.Uint16: {size: 2, datatype: typeUint16},
	reflect.Int32: {size: 4, datatype: typeInt32}, reflect.Uint32: {size: 4, datatype: typeUint32},
	reflect.Int64: {size: 8, datatype: typeInt64}, reflect.Uint64: {size: 8, datatype: typeUint64},
	reflect.Uintptr: {size: 8, datatype: typeUint64},
	reflect.Float32: {size: 4, datatype: typeFloat32}, reflect.Complex64: {size: 8, datatype: typeComplex64},
	reflect.Float64: {size: 8, datatype: typeFloat64}, reflect.Complex128: {size: 16, datatype: typeComplex128},
}

func isScalar[T any]() bool { return reflect.TypeFor[T]().Kind() <= reflect.Complex128 }

// composites maps each other type that has been used to its *unit.
var composites sync.Map

// unitOf needs a running MPI.
func unitOf(t reflect.Type) *unit {
	if kind := t.Kind(); kind <= reflect.Complex128 {
		return &scalars[kind]
	}
	if u, ok := composites.Load(t); ok {
		return u.(*unit)
	}
	u := &unit{size: int(t.Size())}
	switch part := pointerIn(t); {
	case part != nil:
		u.err = fmt.Errorf("%v cannot travel as memory, because %v holds a pointer; use SendValue and its kin, which encode it", t, part)
	case u.size == 0 || u.size > math.MaxInt32:
		u.err = fmt.Errorf("%v is %d bytes long; use an element type of 1 byte to 2 GiB", t, u.size)
	default:
		// Structs and arrays travel as bytes, padding included.
		var h handle
		u.err = mpiTypeContiguous.call(word(u.size), typeByte.arg(), ref(&h))
		if u.err == nil {
			u.err = mpiTypeCommit.call(ref(&h))
		}
		if u.err != nil {
			return u // not remembered: another try may succeed
		}
		liveTypes.Store(h, nil)
		u.datatype = &constant{value: int(h)}
	}
	first, _ := composites.LoadOrStore(t, u)
	return first.(*unit)
}

// pointerIn returns a part of t that holds a pointer, or nil.
func pointerIn(t reflect.Type) reflect.Type {
	switch kind := t.Kind(); {
	case kind <= reflect.Complex128:
		return nil
	case kind == reflect.Array:
		if t.Len() == 0 {
			return nil
		}
		return pointerIn(t.Elem())
	case kind == reflect.Struct:
		for field := range t.Fields() {
			if part := pointerIn(field.Type); part != nil {
				return part
			}
		}
		return nil
	}
	return t
}

// memory returns the bytes of s. Nothing touches them unless T has no pointers.
func memory[T any](s []T) []byte {
	var zero T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(zero)))
}

// elements is the inverse of memory, for bytes that are aligned for T.
func elements[T any](b []byte) []T {
	var zero T
	if len(b) == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&b[0])), len(b)/int(unsafe.Sizeof(zero)))
}

// distance returns how many bytes after a's start b starts. The addresses are
// only compared, and nothing between the two conversions can move a stack.
func distance(a, b []byte) int {
	return int(uintptr(unsafe.Pointer(unsafe.SliceData(b))) - uintptr(unsafe.Pointer(unsafe.SliceData(a))))
}

func overlap(a, b []byte) bool {
	d := distance(a, b)
	return len(a) > 0 && len(b) > 0 && d < len(a) && -d < len(b)
}

func same(a, b []byte) bool { return len(a) > 0 && len(a) == len(b) && &a[0] == &b[0] }
