package elem

import (
	"fmt"
	"reflect"
	"sync"
	"unsafe"

	"github.com/x448/float16"
)

// Records returns a view of s, whose elements may be of any type without pointers. If that
// is an Element, the view is that of Slice.
func Records[T any](s []T) Buffer {
	t, err := TypeOfRecord[T]()
	if err != nil {
		return faulty(Record, "%v", err)
	}
	// As in Slice.
	b := Buffer{data: unsafe.Pointer(unsafe.SliceData(s)), shape: uint64(len(s))<<lengthShift | uint64(t)}
	if t == Record {
		b.address = unsafe.Sizeof(*new(T))
	}
	return b
}

// RecordSize returns the size of b's elements if they are records, and otherwise 0.
func RecordSize(b Buffer) uint32 {
	if TypeIn(b) != Record {
		return 0
	}
	return uint32(b.address)
}

// ElementSize returns the size of one of b's elements in bytes.
func ElementSize(b Buffer) int {
	if TypeIn(b) == Record {
		return int(b.address)
	}
	return TypeIn(b).Size()
}

// Name names a type, which has the given size if it is Record.
func (t Type) Name(recordSize uint32) string {
	if t != Record {
		return t.String()
	}
	return fmt.Sprintf("%d-byte record", recordSize)
}

type verdict struct {
	typ Type
	err error
}

var verdicts sync.Map // by reflect.Type

// TypeOfRecord returns the representation of T, or why it cannot travel.
func TypeOfRecord[T any]() (Type, error) {
	t := reflect.TypeFor[T]()
	known, ok := verdicts.Load(t)
	if !ok {
		known, _ = verdicts.LoadOrStore(t, classify(t))
	}
	return known.(verdict).typ, known.(verdict).err
}

func classify(t reflect.Type) verdict {
	const maxRecord = 1<<32 - 1
	path, part := findPointer(t)
	switch {
	case part != nil:
		return verdict{Record, fmt.Errorf("a record must hold no pointers, but %v%s is a %v; use numbers, arrays and structs, or send Go values with AllGatherObjects", t, path, part)}
	case t.Size() > maxRecord:
		return verdict{Record, fmt.Errorf("a record must be smaller than 4 GiB, but %v has %d bytes; send its parts", t, t.Size())}
	case t == reflect.TypeFor[float16.Float16]():
		return verdict{typ: Half}
	case t == reflect.TypeFor[BFloat16]():
		return verdict{typ: Brain}
	case t.Kind() == reflect.Struct, t.Kind() == reflect.Array:
		return verdict{typ: Record}
	}
	return verdict{typ: typeOfKind[t.Kind()]}
}

// findPointer returns the first part of t that holds a pointer and the way to it, or nil.
func findPointer(t reflect.Type) (path string, part reflect.Type) {
	switch t.Kind() {
	case reflect.Array:
		path, part = findPointer(t.Elem())
		return "[0]" + path, part
	case reflect.Struct:
		for field := range t.Fields() {
			if path, part = findPointer(field.Type); part != nil {
				return "." + field.Name + path, part
			}
		}
		return "", nil
	case reflect.Chan, reflect.Func, reflect.Interface, reflect.Map, reflect.Pointer, reflect.Slice, reflect.String, reflect.UnsafePointer:
		return "", t
	}
	return "", nil
}
