package ncclbind

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"unsafe"
)

// A Buffer is a typed view of memory that a device can use. It is a small value. The
// zero Buffer is empty.
type Buffer[T Element] struct {
	span
	n int
}

// A span is a Buffer without its type.
type span struct {
	address uintptr
	size    int         // bytes
	owner   *allocation // nil if another library owns the memory
	device  *Device     // nil if every device can use the memory
}

type allocation struct {
	device  *Device
	address uintptr
	size    int
	host    unsafe.Pointer // C memory, if it is pinned host memory
	freed   bool
}

func byteSize[T Element](n int) (int, error) {
	if n < 0 || n > math.MaxInt/sizeOf[T]() {
		return 0, fmt.Errorf("ncclbind: a buffer cannot have %d elements", n)
	}
	return n * sizeOf[T](), nil
}

// Alloc allocates n elements on d. Their values are undefined.
//
// It is cuMemAlloc.
func Alloc[T Element](d *Device, n int) (Buffer[T], error) {
	size, err := byteSize[T](n)
	if err != nil || size == 0 {
		return Buffer[T]{}, err
	}
	var address cuAddress
	if err := callIn(d, "cuMemAlloc", func(in cuContext) cInt { return cuMemAlloc(in, &address, cSize(size)) }); err != nil {
		return Buffer[T]{}, fmt.Errorf("%w, for %d bytes", err, size)
	}
	a := &allocation{device: d, address: uintptr(address), size: size}
	return Buffer[T]{span{a.address, size, a, d}, n}, nil
}

// AllocPinned allocates n elements of page-locked host memory, and returns two views
// of them. With the Buffer, [Copy] moves them to or from a device without blocking.
// Its Free ends the life of both.
//
// It is cuMemHostAlloc.
func AllocPinned[T Element](d *Device, n int) ([]T, Buffer[T], error) {
	size, err := byteSize[T](n)
	if err != nil || size == 0 {
		return nil, Buffer[T]{}, err
	}
	var host unsafe.Pointer // C memory, which has the same address on the device
	if err := callIn(d, "cuMemHostAlloc", func(in cuContext) cInt {
		return cuMemHostAlloc(in, &host, cSize(size), cuMemHostAllocPortable)
	}); err != nil {
		return nil, Buffer[T]{}, fmt.Errorf("%w, for %d bytes", err, size)
	}
	a := &allocation{device: d, address: uintptr(host), size: size, host: host}
	return unsafe.Slice((*T)(host), n), Buffer[T]{span{a.address, size, a, nil}, n}, nil
}

// Wrap returns a view of n elements at a device address that another library owns.
// It asks the driver whether they lie in one allocation, and on d.
func Wrap[T Element](d *Device, address uintptr, n int) (Buffer[T], error) {
	size, err := byteSize[T](n)
	if err != nil || size == 0 {
		return Buffer[T]{}, err
	}
	in, err := d.current()
	if err != nil {
		return Buffer[T]{}, err
	}
	r := cFindRegion(in, cuAddress(address))
	switch room := int(uintptr(r.start) + uintptr(r.size) - address); {
	case r.status != cudaSuccess:
		err = cudaError("cuPointerGetAttributes", r.status)
	case r.kind == 0:
		err = fmt.Errorf("ncclbind: %#x is not the address of device memory; it may be the host's, or have been freed", address)
	case r.kind == cuMemoryTypeDevice && r.managed == 0 && int(r.device) != d.index:
		err = fmt.Errorf("ncclbind: the memory at %#x is on cuda:%d; allocate it on cuda:%d", address, r.device, d.index)
	case room > 0 && room <= int(r.size) && size > room: // the driver has no range for some memory
		err = fmt.Errorf("ncclbind: the buffer at %#x has %d bytes, but its allocation ends after %d", address, size, room)
	case address%unsafe.Alignof(*new(T)) != 0:
		err = fmt.Errorf("ncclbind: %#x is not aligned for %T", address, *new(T))
	default:
		return Buffer[T]{span{address: address, size: size, device: d}, n}, nil
	}
	return Buffer[T]{}, err
}

// Ptr returns the device address of the first element.
func (b Buffer[T]) Ptr() uintptr { return b.address }

// Len returns the number of elements.
func (b Buffer[T]) Len() int { return b.n }

// Sub returns a view of the elements from lo up to, and not including, hi. Like
// slicing, it panics if they are out of range.
func (b Buffer[T]) Sub(lo, hi int) Buffer[T] {
	if lo < 0 || hi < lo || hi > b.n {
		panic(fmt.Sprintf("ncclbind: Sub(%d, %d) is out of range for a buffer of %d elements", lo, hi, b.n))
	}
	b.address += uintptr(lo * sizeOf[T]())
	b.size, b.n = (hi-lo)*sizeOf[T](), hi-lo
	return b
}

// Free releases a buffer from Alloc or AllocPinned, and leaves a wrapped one alone.
// It may wait for all work on the device. Freeing twice is harmless.
func (b Buffer[T]) Free() error { return b.free() }

func (s span) free() error {
	a := s.owner
	switch {
	case a == nil || a.freed:
		return nil
	case s.size != a.size:
		return errors.New("ncclbind: Free was called on a part of a buffer; free the whole")
	}
	a.freed = true
	if a.host != nil {
		return callIn(a.device, "cuMemFreeHost", func(in cuContext) cInt { return cuMemFreeHost(in, a.host) })
	}
	return callIn(a.device, "cuMemFree", func(in cuContext) cInt { return cuMemFree(in, cuAddress(a.address)) })
}

func (s span) check() error {
	if s.owner != nil && s.owner.freed {
		return errClosed("Buffer")
	}
	return nil
}

func (s span) overlaps(t span) bool {
	return s.size > 0 && t.size > 0 && s.address < t.address+uintptr(t.size) && t.address < s.address+uintptr(s.size)
}

func checkLength(call, name string, n, want int) error {
	if n != want {
		return fmt.Errorf("ncclbind: %s: %s has %d elements, but its length must be %d", call, name, n, want)
	}
	return nil
}

// Copy puts the copying of src to dst on s, and does not wait for it. They have the
// same length, and either may be pinned memory, or on another device.
//
// It is cuMemcpyAsync.
func Copy[T Element](dst, src Buffer[T], s Stream) error {
	in, err := s.current()
	if err = cmp.Or(err, dst.check(), src.check(), checkLength("Copy", "dst", dst.n, src.n)); err != nil {
		return err
	}
	switch {
	case dst.n == 0 || dst.address == src.address:
		return nil
	case dst.overlaps(src.span):
		return errors.New("ncclbind: Copy: dst and src overlap; give them separate memory")
	}
	return cudaError("cuMemcpyAsync", cuMemcpyAsync(in, cuAddress(dst.address), cuAddress(src.address), cSize(src.size), s.handle))
}

// Upload copies src to dst, which has the same length, after the work on s. It
// returns when that is done.
func Upload[T Element](dst Buffer[T], src []T, s Stream) error {
	return copyNow("Upload", src, dst, 1, s)
}

// Download copies src to dst, which has the same length, after the work on s. It
// returns when that is done.
func Download[T Element](dst []T, src Buffer[T], s Stream) error {
	return copyNow("Download", dst, src, 0, s)
}

func copyNow[T Element](call string, host []T, b Buffer[T], upload cInt, s Stream) error {
	in, err := s.current()
	if err = cmp.Or(err, b.check(), checkLength(call, "the slice", len(host), b.n)); err != nil || b.n == 0 {
		return err
	}
	// Elements hold no pointers, and C is done with them when it returns.
	memory := unsafe.Slice((*byte)(unsafe.Pointer(&host[0])), b.size)
	return cudaError("cuMemcpyAsync", cCopyNow(in, memory, cuAddress(b.address), upload, s.handle))
}
