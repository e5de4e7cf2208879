package mpi

/*
#cgo noescape lockstep_mpi_send
#cgo nocallback lockstep_mpi_send
#cgo noescape lockstep_mpi_recv
#cgo nocallback lockstep_mpi_recv
#cgo noescape lockstep_mpi_allreduce
#cgo nocallback lockstep_mpi_allreduce
#include "bridge.h"
*/
import "C"

import (
	"unsafe"

	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/pace"
)

// Send, Recv and Allreduce have a direct path for their commonest arguments, as
// the general one would add half again to the cost of entering C. An admits
// function accepts only what is plainly valid, and must be followed by leaveDirect.
// Everything else, and so every error in an argument, takes the general path.

func (c *Comm) admitsMessage(b []byte, peer, tag int) bool {
	// A communicator exists only after Init, so session may be read.
	return c != nil && uint(peer) < uint(c.size) && uint(tag) <= uint(session.maxTag) && c.admits(b)
}

func (c *Comm) admitsReduction(dst, src []byte) bool {
	return c != nil && c.size > 0 && len(dst) == len(src) && (distance(dst, src) == 0 || !overlap(dst, src)) && c.admits(src)
}

func (c *Comm) admits(b []byte) bool {
	if len(b) == 0 || len(b) > pieceBytes || c.freed.Load() {
		return false
	}
	pace.Call(len(b))
	// C keeps these calls apart from Finalize with no atomic instruction, so they
	// pass the gate only where it has to count them.
	return session.level != ThreadSerialized || enter() == nil
}

func leaveDirect() {
	if session.level == ThreadSerialized {
		leave()
	}
}

func directBusy() bool { return C.lockstep_mpi_busy() != 0 }
func shutDirect() bool { return C.lockstep_mpi_shut() != 0 }

// address is the start of b as C sees it. See cross for the type.
func address(b []byte) *C.char { return (*C.char)(unsafe.Pointer(unsafe.SliceData(b))) }

// leaveFailed ends a direct call of f that has failed.
func leaveFailed(name string, f *function, code C.int) error {
	leaveDirect()
	state := gate.Add(1) // keeps the library loaded while it describes the error
	defer leave()
	if err := stateError(state); err != nil {
		return named(name, err)
	}
	return named(name, f.result(int(code)))
}

func (c *Comm) sendDirect(data []byte, dest, tag int) error {
	f := mpiSend.blocking
	code := C.lockstep_mpi_send(C.uintptr_t(f.address), address(data), C.int(len(data)), C.int(dest), C.int(tag), C.uintptr_t(c.handle))
	if code != 0 {
		return leaveFailed("Send", f, code)
	}
	leaveDirect()
	return nil
}

func (c *Comm) recvDirect(buf []byte, size, source, tag int) (Status, error) {
	f := mpiRecv.blocking
	var raw rawStatus
	code := C.lockstep_mpi_recv(C.uintptr_t(f.address), address(buf), C.int(len(buf)), C.int(source), C.int(tag), C.uintptr_t(c.handle),
		(*C.struct_lockstep_mpi_status)(&raw))
	if code != 0 {
		return Status{}, leaveFailed("Recv", f, code)
	}
	leaveDirect()
	status, err := raw.decode(size)
	return status, named("Recv", err)
}

// A plan is the library's datatype and operation for a reduction that it is trusted with.
type plan struct{ datatype, op *constant }

var plans = func() (all [elem.Complex128 + 1][Xor + 1]plan) {
	for t, datatype := range map[elem.Type]*constant{
		elem.Int32: typeInt32, elem.Int64: typeInt64, elem.Uint32: typeUint32, elem.Uint64: typeUint64,
		elem.Float32: typeFloat32, elem.Float64: typeFloat64, elem.Complex64: typeComplex64, elem.Complex128: typeComplex128,
	} {
		for op := Sum; op <= Xor; op++ {
			if t.Has(ops[op].kernel) && !distrusted(t, op) {
				all[t][op] = plan{datatype, ops[op].handle}
			}
		}
	}
	return all
}()

func directPlan(t elem.Type, op Op) *plan {
	if uint(op) > uint(Xor) || plans[t][op].op == nil {
		return nil
	}
	return &plans[t][op]
}

func (c *Comm) allreduceDirect(dst, src []byte, count int, p *plan) error {
	f := mpiReductions[reachAll].blocking
	code := C.lockstep_mpi_allreduce(C.uintptr_t(f.address), address(src), address(dst), C.int(count),
		C.uintptr_t(p.datatype.value), C.uintptr_t(p.op.value), C.uintptr_t(c.handle), C.uintptr_t(inPlace.value))
	if code != 0 {
		return leaveFailed("Allreduce", f, code)
	}
	leaveDirect()
	return nil
}
