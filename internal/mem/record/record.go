// Package record views values that hold no pointers as bytes, so that they can travel
// between ranks. All ranks run on one architecture, and so agree on the layout.
package record

import (
	"bytes"
	"unsafe"
)

// Bytes returns the memory of values.
func Bytes[T any](values []T) []byte {
	var value T
	// With no pointers in T, any bytes may be read and written.
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(value)))
}

// Of returns the memory of one value.
func Of[T any](value *T) []byte { return Bytes(unsafe.Slice(value, 1)) }

// Text returns the string in a field that is padded with zeros.
func Text(field []byte) string { return string(bytes.TrimRight(field, "\x00")) }
