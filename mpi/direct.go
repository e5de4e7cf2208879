package mpi

import (
	"unsafe"

	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/native/mpigate"
	"github.com/lockstep/lockstep/internal/native/pace"
)

// Send, Recv and Allreduce have a direct path for their commonest arguments, as
// the general one would add half again to the cost of entering C. It takes only
// what is plainly valid, and reports whether it did. Everything else, and so every
// error in an argument, takes the general path.

// extentOf returns the start of s as C sees it (see cross for the type), and its bytes.
func extentOf[T any](s []T) (start *cChar, size int) {
	return (*cChar)(unsafe.Pointer(unsafe.SliceData(s))), len(s) * int(unsafe.Sizeof(s[0]))
}

func (c *Comm) admitsMessage(size, peer, tag int) bool {
	// A communicator exists only after Init, so session may be read.
	return c != nil && uint(peer) < uint(c.directRanks) && uint(tag) <= uint(session.maxTag) && c.admits(size)
}

func (c *Comm) admits(size int) bool { return uint(size-1) < uint(pieceBytes) && !c.freed.Load() }

// enterDirect must be followed by leaveDirect, if it succeeds. C keeps direct calls
// apart from Finalize with no atomic instruction, so they pass the gate only where
// it has to count them.
func enterDirect() bool { return session.level != ThreadSerialized || enterCounted() }

//go:noinline
func enterCounted() bool { return enter() == nil } // apart, so that enterDirect is inlined

func leaveDirect() {
	if session.level == ThreadSerialized {
		mpigate.Leave()
	}
}

// leaveFailed ends a direct call of f that has failed.
func leaveFailed(name string, f *function, code cInt) error {
	leaveDirect()
	state := mpigate.Enter() // keeps the library loaded while it describes the error
	defer mpigate.Leave()
	if err := stateError(state); err != nil {
		return named(name, err)
	}
	return named(name, f.result(int(code)))
}

func (c *Comm) sendDirect(data *cChar, size, dest, tag int) (taken bool, err error) {
	if !c.admitsMessage(size, dest, tag) || !enterDirect() {
		return false, nil
	}
	pace.Call(size)
	var code cInt
	cSend(data, cWord(c.handle), cInt(size), cInt(dest), cInt(tag), &code)
	if code != 0 {
		return true, leaveFailed("Send", mpiSend.blocking, code)
	}
	leaveDirect()
	return true, nil
}

// recvDirect returns the bytes of the message.
func (c *Comm) recvDirect(buf *cChar, size, source, tag int) (got int, taken bool, err error) {
	if !c.admitsMessage(size, source, tag) || !enterDirect() {
		return 0, false, nil
	}
	pace.Call(size)
	bytes, code := cInt(size), cInt(0)
	cRecv(buf, cWord(c.handle), &bytes, cInt(source), cInt(tag), &code)
	if code != 0 {
		return 0, true, leaveFailed("Recv", mpiRecv.blocking, code)
	}
	leaveDirect()
	return int(bytes), true, nil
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

func (c *Comm) allreduceDirect(dst, src *cChar, size, count int, p *plan) (taken bool, err error) {
	// As in distance, the addresses are only compared.
	d := int(uintptr(unsafe.Pointer(dst)) - uintptr(unsafe.Pointer(src)))
	if c == nil || c.directRanks == 0 || d != 0 && d < size && -d < size || !c.admits(size) || !enterDirect() {
		return false, nil
	}
	pace.Call(size)
	var code cInt
	cAllreduce(src, dst, cWord(p.datatype.value), cWord(p.op.value), cWord(c.handle), cInt(count), &code)
	if code != 0 {
		return true, leaveFailed("Allreduce", mpiReductions[reachAll].blocking, code)
	}
	leaveDirect()
	return true, nil
}
