package mpi

import (
	"fmt"
	"slices"
	"testing"
	"unsafe"
)

// ShrinkPieces makes messages above size bytes count as large, until t ends.
func ShrinkPieces(t *testing.T, size int) {
	old := pieceBytes
	pieceBytes = size
	t.Cleanup(func() { pieceBytes = old })
}

// Pending returns the number of requests that are not complete.
func Pending() int { return int(pending.count.Load()) }

// Drain completes the requests that nobody will wait for, such as those of Bsend.
func Drain() {
	for Pending() > 0 {
		for _, r := range pending.snapshot() {
			r.sweep()
		}
	}
}

// Constants returns C expressions that must be true with the mpi.h of the
// family that is named "openmpi", "mpich" or "standard".
func Constants(name string) (claims []string) {
	f := map[string]family{"openmpi": openMPI, "mpich": mpich, "standard": standard}[name]
	for _, c := range constants {
		if f == openMPI && c.symbol != "" {
			claims = append(claims, fmt.Sprintf("(void *)%s == (void *)&%s", c.name, c.symbol))
		} else {
			claims = append(claims, fmt.Sprintf("(intptr_t)%s == %d", c.name, c.values[f]))
		}
	}
	return append(claims, fmt.Sprintf("sizeof(MPI_Status) <= %d", 4*len(rawStatus{}.fields)),
		fmt.Sprintf("MPI_MAX_LIBRARY_VERSION_STRING <= %[1]d && MPI_MAX_ERROR_STRING <= %[1]d && MPI_MAX_PROCESSOR_NAME <= %[1]d", maxText))
}

// MissingFunctions returns the functions that the loaded library lacks.
func MissingFunctions() (names []string) {
	for _, f := range functions {
		if f.address == 0 && !f.optional {
			names = append(names, f.name)
		}
	}
	return names
}

// LibraryPath returns the file that was loaded.
func LibraryPath() string { return library.path }

// GuardsIrecv reports whether a long Irecv goes through a guard.
func GuardsIrecv() bool { return guardsIrecv }

// LeavePinned returns the value that Open MPI has for mpi_leave_pinned.
func LeavePinned() int32 { return *(*int32)(unsafe.Add(nil, process.Symbol("opal_leave_pinned"))) }

// CacheSwitches returns the names of the variables that Init may set.
func CacheSwitches() (names []string) {
	for _, s := range slices.Concat(cacheSwitches, oldUCXSwitches) {
		names = append(names, s.name)
	}
	return names
}
