//go:build cgo && linux

package mpi

/*
#cgo CFLAGS: -O2 -Wall -Wextra -Werror -Wno-unused-parameter
#cgo noescape lockstep_mpi_call
#cgo nocallback lockstep_mpi_call
#cgo noescape lockstep_mpi_send
#cgo nocallback lockstep_mpi_send
#cgo noescape lockstep_mpi_recv
#cgo nocallback lockstep_mpi_recv
#cgo noescape lockstep_mpi_allreduce
#cgo nocallback lockstep_mpi_allreduce
#include "bridge.h"
*/
import "C"

// This file gives Go names to what bridge.h declares, and no other file uses cgo. Each
// name is also in nocgo.go.

type (
	cChar    = C.char
	cByte    = C.uint8_t
	cInt     = C.int
	cWord    = C.uintptr_t
	cFrame   = C.struct_lockstep_mpi_frame
	cBinding = C.struct_lockstep_mpi_binding
	cBounds  = C.struct_lockstep_mpi_bounds
)

// A rawStatus is an MPI_Status and the size of its message.
type rawStatus C.struct_lockstep_mpi_status

const (
	codeWrongThread = C.LOCKSTEP_MPI_WRONG_THREAD
	codeShut        = C.LOCKSTEP_MPI_SHUT
	codeMissing     = C.LOCKSTEP_MPI_MISSING

	maxPointers = C.LOCKSTEP_MPI_POINTERS
	shortBytes  = C.LOCKSTEP_MPI_SHORT
	gappedCount = C.LOCKSTEP_MPI_GAPPED_COUNT
	bounceBytes = C.LOCKSTEP_MPI_BOUNCE
)

func cCall(frame *cFrame, status *rawStatus, p *[maxPointers]*cChar) cInt {
	return C.lockstep_mpi_call(frame, (*C.struct_lockstep_mpi_status)(status), p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8])
}

func cSend(data *cChar, comm cWord, bytes, dest, tag cInt, code *cInt) {
	C.lockstep_mpi_send(data, comm, bytes, dest, tag, code)
}

func cRecv(buf *cChar, comm cWord, bytes *cInt, source, tag cInt, code *cInt) {
	C.lockstep_mpi_recv(buf, comm, bytes, source, tag, code)
}

func cAllreduce(src, dst *cChar, datatype, op, comm cWord, count cInt, code *cInt) {
	C.lockstep_mpi_allreduce(src, dst, datatype, op, comm, count, code)
}

func cBind(binding cBinding)    { C.lockstep_mpi_bind(binding) }
func cSetBounds(bounds cBounds) { C.lockstep_mpi_set_bounds(bounds) }
func directBusy() bool          { return C.lockstep_mpi_busy() != 0 }
func shutDirect() bool          { return C.lockstep_mpi_shut() != 0 }
func funnel()                   { C.lockstep_mpi_funnel() }

// boundedFunctions returns the addresses of the functions of bounded.c.
func boundedFunctions() (recv, sendrecv, replace uintptr) {
	return uintptr(C.lockstep_mpi_bounded_recv), uintptr(C.lockstep_mpi_bounded_sendrecv), uintptr(C.lockstep_mpi_bounded_replace)
}
