package mpi

import (
	"math"
	"sync"
	"unsafe"
)

var (
	mpiAllocMem = declare("MPI_Alloc_mem")
	mpiFreeMem  = declare("MPI_Free_mem")
)

// lowestAddress is the end of the page that is never mapped.
const lowestAddress = 4096

// allocations holds the address of each slice from AllocMem that has not been freed.
var allocations sync.Map

// AllocMem returns n zeroed elements outside Go's heap. Only such memory is safe as a buffer
// where the library's registration cache is on, which by default it is not.
//
// The memory is not collected: give it to [FreeMem]. It must not be touched after that, or
// after [Finalize].
//
// It is MPI_Alloc_mem.
func AllocMem[T any](n int) ([]T, error) {
	k := beginLocal[T]("AllocMem")
	if n < 0 || n > math.MaxInt/k.unit.size {
		k.failf("cannot allocate %d elements", n)
	}
	if k.failed() || n == 0 {
		return nil, k.end()
	}
	var address uintptr // of the library's memory
	k.do(mpiAllocMem, word(n*k.unit.size), infoNull.arg(), ref(&address))
	if address < lowestAddress { // MPICH 4 and 5 report success, with null plus the size of a header
		k.failf("cannot allocate %d elements: out of memory", n)
	}
	if k.failed() {
		return nil, k.end()
	}
	buf := unsafe.Slice((*T)(unsafe.Add(nil, address)), n)
	clear(buf)
	allocations.Store(address, nil)
	return buf, nil
}

// FreeMem frees a slice from [AllocMem], which no request or window may still be using.
//
// It is MPI_Free_mem.
func FreeMem[T any](buf []T) error {
	k := beginLocal[T]("FreeMem")
	if k.failed() || cap(buf) == 0 {
		return k.end()
	}
	address := uintptr(unsafe.Pointer(unsafe.SliceData(buf))) // only used if it is the library's
	if _, found := allocations.LoadAndDelete(address); !found {
		k.failf("the slice does not start where one from AllocMem does, or it was already %w", ErrFreed)
		return k.end()
	}
	k.do(mpiFreeMem, word(address))
	if k.failed() {
		allocations.Store(address, nil)
	}
	return k.end()
}
