package elem

import (
	"reflect"

	"github.com/x448/float16"
)

// Element is every type that a collective can carry. float16.Float16 is among
// them as a uint16, and is the only such type that is treated as a float.
type Element interface {
	~bool |
		~int | ~int8 | ~int16 | ~int32 | ~int64 |
		~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr |
		~float32 | ~float64 | ~complex64 | ~complex128 |
		BFloat16
}

// A Type is an element's representation. The zero Type is that of no buffer.
type Type uint8

// The element types. int, uint and uintptr are 64 bits wide on every supported
// platform, and count as Int64 and Uint64.
const (
	None Type = iota
	Bool
	Int8
	Int16
	Int32
	Int64
	Uint8
	Uint16
	Uint32
	Uint64
	Half  // float16.Float16
	Brain // BFloat16
	Float32
	Float64
	Complex64
	Complex128
	Record // a struct or an array, whose size its Buffer has
	numTypes
)

var types = [numTypes]struct {
	name string
	size int
}{
	None: {"nothing", 1}, Bool: {"bool", 1},
	Int8: {"int8", 1}, Int16: {"int16", 2}, Int32: {"int32", 4}, Int64: {"int64", 8},
	Uint8: {"uint8", 1}, Uint16: {"uint16", 2}, Uint32: {"uint32", 4}, Uint64: {"uint64", 8},
	Half: {"float16", 2}, Brain: {"bfloat16", 2}, Float32: {"float32", 4}, Float64: {"float64", 8},
	Complex64: {"complex64", 8}, Complex128: {"complex128", 16}, Record: {"record", 1},
}

// MaxSize is the size of the widest element. Every size divides it.
const MaxSize = 16

var typeOfKind = [...]Type{
	reflect.Bool: Bool,
	reflect.Int:  Int64, reflect.Int8: Int8, reflect.Int16: Int16, reflect.Int32: Int32, reflect.Int64: Int64,
	reflect.Uint: Uint64, reflect.Uint8: Uint8, reflect.Uint16: Uint16, reflect.Uint32: Uint32, reflect.Uint64: Uint64,
	reflect.Uintptr: Uint64,
	reflect.Float32: Float32, reflect.Float64: Float64,
	reflect.Complex64: Complex64, reflect.Complex128: Complex128,
	reflect.Struct: Brain,
}

// TypeOf returns the representation of T.
func TypeOf[T Element]() Type {
	switch any((*T)(nil)).(type) {
	case *float32: // the commonest are spared the reflection
		return Float32
	case *float64:
		return Float64
	case *float16.Float16:
		return Half
	}
	return typeOfKind[reflect.TypeFor[T]().Kind()]
}

// Size returns the size of one element in bytes.
func (t Type) Size() int { return types[t].size }

func (t Type) String() string {
	if t >= numTypes {
		return "an unknown type"
	}
	return types[t].name
}

// Widens reports whether a fold accumulates t in a wider type. Such a fold
// cannot be split into several without rounding more than once.
func (t Type) Widens() bool { return t == Half || t == Brain }

func (t Type) isComplex() bool { return t == Complex64 || t == Complex128 }
