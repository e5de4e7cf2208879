package elem

import (
	"fmt"
	"unsafe"
)

// A Buffer is a typed view of host or device memory. It is a small value, and making
// one allocates nothing. The zero Buffer is empty and has no type.
type Buffer struct {
	// Four words are the most that Go keeps in registers, hence the packing.
	data    unsafe.Pointer // host memory, or if isFaulty a *fault
	shape   uint64         // the length, above a byte of flags and a byte of Type
	address uintptr        // device memory, which the collector must not see; or the size of a Record
	stream  uintptr
}

const (
	typeBits    = 0xff
	isOnDevice  = 1 << 8
	hasStream   = 1 << 9
	isFaulty    = 1 << 10
	lengthShift = 16
	flagsOrType = 1<<lengthShift - 1
	maxLength   = 1<<(64-lengthShift) - 1
)

// A fault is a mistake in making a Buffer, kept for the call that is given it.
type fault string

func (f *fault) Error() string { return string(*f) }

func faulty(t Type, format string, args ...any) Buffer {
	f := fault(fmt.Sprintf(format, args...))
	return Buffer{data: unsafe.Pointer(&f), shape: isFaulty | uint64(t)} // Fault turns it back
}

// Slice returns a view of s.
func Slice[T Element](s []T) Buffer {
	// An unsafe.Pointer keeps the array alive, as s would.
	return Buffer{data: unsafe.Pointer(unsafe.SliceData(s)), shape: uint64(len(s))<<lengthShift | uint64(TypeOf[T]())}
}

// DeviceSlice returns a view of n elements at a CUDA device address.
func DeviceSlice[T Element](ptr uintptr, n int) Buffer {
	t := TypeOf[T]()
	switch {
	case n < 0 || n > maxLength:
		return faulty(t, "DeviceSlice was given a length of %d", n)
	case n > 0 && ptr == 0:
		return faulty(t, "DeviceSlice was given the address 0 for %d elements", n)
	case ptr%unsafe.Alignof(*new(T)) != 0:
		return faulty(t, "DeviceSlice was given the address %#x, which is not aligned for %v", ptr, t)
	}
	return AtAddress(ptr, n, t)
}

// AtAddress is DeviceSlice without its checks, for a type that is known at run time.
func AtAddress(ptr uintptr, n int, t Type) Buffer {
	return Buffer{shape: uint64(n)<<lengthShift | isOnDevice | uint64(t), address: ptr}
}

// Len returns the number of elements.
func (b Buffer) Len() int { return int(b.shape >> lengthShift) }

// Sub returns a view of the elements from lo up to, and not including, hi. If
// they are out of range, any call that is given the result returns an error.
func (b Buffer) Sub(lo, hi int) Buffer {
	switch offset := lo * ElementSize(b); {
	case b.shape&isFaulty != 0:
		return b
	case lo < 0 || hi < lo || hi > b.Len():
		return faulty(TypeIn(b), "Sub(%d, %d) is out of range for a buffer of %d elements", lo, hi, b.Len())
	case lo == hi:
		b.data = nil // a pointer just past the array would keep its neighbour alive
	case b.shape&isOnDevice != 0:
		b.address += uintptr(offset)
	default:
		b.data = unsafe.Add(b.data, offset)
	}
	b.shape = uint64(hi-lo)<<lengthShift | b.shape&flagsOrType
	return b
}

// OnStream returns a view with which a call follows the work that is on the given
// CUDA stream. Without it, a call on device memory follows the default stream.
func (b Buffer) OnStream(stream uintptr) Buffer {
	b.shape, b.stream = b.shape|hasStream, stream
	return b
}

// The rest are functions, because a method would be part of dist's API.

// TypeIn returns the type of b's elements.
func TypeIn(b Buffer) Type { return Type(b.shape & typeBits) }

// SizeOf returns b's size in bytes.
func SizeOf(b Buffer) int { return b.Len() * ElementSize(b) }

// Bytes returns b's memory. It crashes if that is on a device.
func Bytes(b Buffer) []byte {
	// Elements hold no pointers, so any bytes may be read and written.
	return unsafe.Slice((*byte)(b.data), SizeOf(b))
}

// Retype returns a view of data as elements of type t. data must be aligned for them.
func Retype(data []byte, t Type) Buffer {
	// As in Slice.
	return Buffer{data: unsafe.Pointer(unsafe.SliceData(data)), shape: uint64(len(data)/t.Size())<<lengthShift | uint64(t)}
}

// OnDevice reports whether b came from DeviceSlice.
func OnDevice(b Buffer) bool { return b.shape&isOnDevice != 0 }

// NeedsCUDA reports whether b is on a device or has a stream to follow.
func NeedsCUDA(b Buffer) bool { return b.shape&(isOnDevice|hasStream) != 0 }

// Address returns the address of b's memory, on the host or on a device.
func Address(b Buffer) uintptr {
	if OnDevice(b) {
		return b.address
	}
	return uintptr(b.data)
}

// Stream returns the stream that b follows if it NeedsCUDA. 0 is the default stream.
func Stream(b Buffer) uintptr { return b.stream }

// Fault returns the mistake that was made in making b, if any.
func Fault(b Buffer) error {
	if b.shape&isFaulty == 0 {
		return nil
	}
	return (*fault)(b.data)
}

// Overlap reports whether a and b share memory, and if so how many bytes after
// a's start b starts. CUDA gives host and device one address space.
func Overlap(a, b Buffer) (offset int, overlap bool) {
	// The addresses are only compared, never turned back into pointers.
	offset = int(Address(b) - Address(a))
	return offset, a.Len() > 0 && b.Len() > 0 && offset < SizeOf(a) && -offset < SizeOf(b)
}
