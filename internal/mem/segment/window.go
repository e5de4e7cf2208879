package segment

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Window shows a part of a segment at addresses that belong to Go's heap. So a slice
// of it is as safe as any other: it stays valid after the window and the segment have
// been closed, and the collector takes the addresses back once nothing points to them.
//
// The runtime leaves the pages of a live object alone, and does not move it. Ordinary
// memory is mapped in again before the object is freed.
type Window struct {
	object []byte
	mem    []byte // the whole pages within object
	offset int    // in the segment
}

// Window returns a window on size bytes from offset on, both in whole pages.
func (s *Segment) Window(offset, size int) (*Window, error) {
	w := &Window{object: make([]byte, size+os.Getpagesize()), offset: offset}
	w.mem = pagesFrom(&w.object[0], size)
	// A cleanup would run too late: only a finalizer holds up the object's reuse.
	runtime.SetFinalizer(&w.object[0], func(first *byte) { blank(pagesFrom(first, size)) })
	if err := mapOver(w.mem, s.fd, offset, unix.MAP_SHARED); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// pagesFrom returns size bytes from the first page boundary at or after p.
func pagesFrom(p *byte, size int) []byte {
	// The object is a page longer than size, so the slice lies within it.
	skip := -uintptr(unsafe.Pointer(p)) % uintptr(os.Getpagesize())
	return unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(p), skip)), size)
}

// mapOver replaces the pages of mem, in one step as other threads see it.
func mapOver(mem []byte, fd, offset, flags int) error {
	// The kernel gets the address of pages that the caller owns. unix.MmapPtr would turn the
	// result back into a pointer to the heap, which -race takes for a fault.
	_, _, errno := unix.Syscall6(unix.SYS_MMAP, uintptr(unsafe.Pointer(&mem[0])), uintptr(len(mem)),
		unix.PROT_READ|unix.PROT_WRITE, uintptr(flags|unix.MAP_FIXED), uintptr(fd), uintptr(offset))
	if errno != 0 {
		return os.NewSyscallError("mmap", errno)
	}
	return nil
}

func blank(mem []byte) {
	if err := mapOver(mem, -1, 0, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS); err != nil {
		// Going on would let other processes write in this one's heap. The runtime, too,
		// gives up when it cannot map its heap.
		panic("lockstep: cannot take back the addresses of a shared buffer: " + err.Error())
	}
}

// Bytes returns the memory.
func (w *Window) Bytes() []byte { return w.mem }

// Detach ends the sharing and keeps the contents. From then on no other holder of s
// sees this process's writes, nor can it change part, which lies in the window.
func (w *Window) Detach(s *Segment, part []byte) error {
	if err := mapOver(w.mem, s.fd, w.offset, unix.MAP_PRIVATE); err != nil {
		return err
	}
	// A private page follows the file until it is first written.
	for i := 0; i < len(part); i += os.Getpagesize() {
		store(&part[i], part[i])
	}
	if last := len(part) - 1; last >= 0 {
		store(&part[last], part[last])
	}
	return nil
}

// store is a write that the compiler cannot find redundant.
//
//go:noinline
func store(p *byte, b byte) { *p = b }

// Close makes the window ordinary memory, all zero.
func (w *Window) Close() {
	blank(w.mem)
	runtime.SetFinalizer(&w.object[0], nil)
}
