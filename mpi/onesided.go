package mpi

import (
	"bytes"
	"runtime"
	"sync"

	"github.com/lockstep/lockstep/internal/elem"
)

var (
	mpiPut            = declare("MPI_Put")
	mpiGet            = declare("MPI_Get")
	mpiAccumulate     = declare("MPI_Accumulate")
	mpiGetAccumulate  = declare("MPI_Get_accumulate")
	mpiFetchAndOp     = declare("MPI_Fetch_and_op")
	mpiCompareAndSwap = declare("MPI_Compare_and_swap")
	mpiReduceLocal    = declare("MPI_Reduce_local")
)

// access checks an access to as many elements of target as buffers[0] has, and runs
// start for each piece of it, given in bytes. It keeps the buffers pinned until the
// access is complete.
func (w *Win[T]) access(k *call, target, offset int, start func(lo, hi int, count, at arg), buffers ...[]byte) {
	if !w.reaches(k, target, offset, k.count(buffers[0])) {
		return
	}
	pins := pinAll(buffers...)
	w.eachPiece(k, target, offset, buffers[0], start)
	w.keep(target, pins)
}

func (w *Win[T]) eachPiece(k *call, target, offset int, buf []byte, start func(lo, hi int, count, at arg)) {
	for lo := 0; lo < len(buf); {
		n := k.nextPiece(buf[lo:])
		start(lo, lo+n, word(n/k.unit.size), w.displacement(k, target, offset, lo))
		lo += n
	}
}

// reaches checks an access to n elements of target, and reports whether there is anything to do.
func (w *Win[T]) reaches(k *call, target, offset, n int) bool {
	if target == ProcNull {
		return false
	}
	k.rank("target", target)
	if k.failed() {
		return false
	}
	switch {
	case w.attached != nil:
		if offset < lowestAddress {
			k.failf("offset %d is no address; in a dynamic window, use the one that Attach returned on rank %d", offset, target)
		}
	case offset < 0 || n > w.peers[target].size-offset:
		k.failf("%d elements at %d do not lie within the %d of rank %d's window", n, offset, w.peers[target].size, target)
	}
	w.update(func() {
		if !w.fenced && !w.holds(target) && !w.started[target] {
			k.failf("no epoch is open for rank %d; call Fence, Lock, LockAll or Start first", target)
		}
	})
	return !k.failed() && n > 0
}

// displacement returns what the library calls the place that lies some bytes after offset.
func (w *Win[T]) displacement(k *call, target, offset, bytes int) arg {
	if w.attached != nil {
		return word(offset + bytes)
	}
	if skew := w.peers[target].skew; skew != 0 {
		return word(skew + offset*k.unit.size + bytes)
	}
	return word(offset + bytes/k.unit.size)
}

func pinAll(buffers ...[]byte) *runtime.Pinner {
	pins := new(runtime.Pinner)
	for _, b := range buffers {
		pins.Pin(&b[0])
	}
	return pins
}

// keep comes after an access has started: a flush on another goroutine may unpin whatever it finds here.
func (w *Win[T]) keep(target int, pins *runtime.Pinner) {
	w.update(func() { w.inFlight[target] = append(w.inFlight[target], pins) })
}

// Put starts to copy src into target's window, offset elements in.
//
// It is MPI_Put.
func (w *Win[T]) Put(src []T, target, offset int) error {
	return w.move("Put", mpiPut, memory(src), target, offset)
}

// Get starts to fill dst from target's window, offset elements in.
//
// It is MPI_Get.
func (w *Win[T]) Get(dst []T, target, offset int) error {
	return w.move("Get", mpiGet, memory(dst), target, offset)
}

func (w *Win[T]) move(name string, f *function, buf []byte, target, offset int) error {
	k, win := w.begin(name)
	w.access(&k, target, offset, func(lo, hi int, count, at arg) {
		k.do(f, out(buf[lo:hi]), count, k.datatype(), word(target), at, count, k.datatype(), win)
	}, buf)
	return k.end()
}

// Accumulate starts to combine src into target's window, offset elements in. Each
// element changes atomically with respect to other such calls with the same op.
//
// Only the library can do that, so where its arithmetic for T and op is wrong or
// missing this is an error. Sums of 32- and 64-bit numbers always work.
//
// It is MPI_Accumulate.
func Accumulate[T Number](w *Win[T], src []T, target, offset int, op Op) error {
	k, win := w.begin("Accumulate")
	by, from := k.accumulation(elem.TypeOf[T](), op), memory(src)
	w.access(&k, target, offset, func(lo, hi int, count, at arg) {
		k.do(mpiAccumulate, in(from[lo:hi]), count, k.datatype(), word(target), at, count, k.datatype(), by, win)
	}, from)
	return k.end()
}

// GetAccumulate is an [Accumulate] that also puts the former values in dst.
//
// It is MPI_Get_accumulate.
func GetAccumulate[T Number](w *Win[T], dst, src []T, target, offset int, op Op) error {
	k, win := w.begin("GetAccumulate")
	by, into, from := k.atomic(elem.TypeOf[T](), op), memory(dst), memory(src)
	k.length("dst", into, len(src), "as many as src")
	k.apart(into, from, "pass separate slices")
	w.access(&k, target, offset, func(lo, hi int, count, at arg) {
		k.do(mpiGetAccumulate, in(from[lo:hi]), count, k.datatype(), out(into[lo:hi]), count, k.datatype(),
			word(target), at, count, k.datatype(), by, win)
	}, from, into)
	return k.end()
}

// FetchAndOp is an [Accumulate] of one element that waits, and returns the former
// value. This rank must hold a lock on target; between fences use [GetAccumulate].
// For [ProcNull] it does nothing, and returns zero.
//
// It is MPI_Fetch_and_op and MPI_Win_flush.
func FetchAndOp[T Number](w *Win[T], x T, target, offset int, op Op) (T, error) {
	k, win := w.begin("FetchAndOp")
	by, operands := k.atomic(elem.TypeOf[T](), op), []T{x, *new(T)}
	w.accessNow(&k, win, target, offset, memory(operands[:1]), func(at arg) {
		k.do(mpiFetchAndOp, ref(&operands[0]), ref(&operands[1]), k.datatype(), word(target), at, by, win)
	})
	return operands[1], k.end()
}

// Integer is every type that [CompareAndSwap] takes.
type Integer interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr
}

// CompareAndSwap atomically sets an element of target's window to x if it equals
// expected, and returns its former value. This rank must hold a lock on target.
//
// It is MPI_Compare_and_swap and MPI_Win_flush.
func CompareAndSwap[T Integer](w *Win[T], expected, x T, target, offset int) (T, error) {
	k, win := w.begin("CompareAndSwap")
	k.dest(target)
	if !k.failed() && target != ProcNull && k.unit.size == 8 && !w.direct &&
		w.peers[target].host == w.peers[w.comm.rank].host && breaksWideSwaps() {
		k.failf("%s crashes when it swaps 64 bits within a node in this kind of window; "+
			"use 32-bit elements, WinAllocate on one node, mpirun --mca osc sm,ucx, or Open MPI 5", libraryName())
	}
	operands := []T{x, expected, 0}
	w.accessNow(&k, win, target, offset, memory(operands[:1]), func(at arg) {
		k.do(mpiCompareAndSwap, ref(&operands[0]), ref(&operands[1]), ref(&operands[2]), k.datatype(), word(target), at, win)
	})
	return operands[2], k.end()
}

// accessNow completes an access to one element. Pinning operand pins its whole array.
func (w *Win[T]) accessNow(k *call, win arg, target, offset int, operand []byte, start func(at arg)) {
	if target == ProcNull {
		return
	}
	k.rank("target", target)
	if k.failed() {
		return
	}
	w.update(func() {
		if !w.holds(target) {
			k.failf("%s", holdRule)
		}
	})
	w.access(k, target, offset, func(_, _ int, _, at arg) { start(at) }, operand)
	w.flush(k, win, target)
}

// accumulation is atomic for a call that fetches nothing.
func (k *call) accumulation(t elem.Type, op Op) arg {
	if op == NoOp {
		k.failf("NoOp only makes sense in GetAccumulate and FetchAndOp")
	}
	return k.atomic(t, op)
}

// atomic returns the library's handle for op, if it gives the right answers for t.
func (k *call) atomic(t elem.Type, op Op) arg {
	if (op == Replace || op == NoOp) && t != elem.Brain {
		return ops[op].handle.arg()
	}
	if t == elem.Half || t == elem.Brain {
		k.failf("MPI has no atomic operations on %v; use a window of float32", t)
	}
	by := k.reducer(t, op)
	if k.failed() {
		return arg{}
	}
	if by.library != nil {
		return by.library.arg()
	}
	if !k.libraryAgrees(by.kernel, ops[op].handle) {
		k.failf("%s computes %v of %v wrongly; use a window of int32 or int64", libraryName(), op, t)
	}
	return ops[op].handle.arg()
}

// agreements maps an elem.Reduction to whether the library gets it right.
var agreements sync.Map

// libraryAgrees tries op on vectors that overflow and that have sign bits set.
func (k *call) libraryAgrees(kernel elem.Reduction, op *constant) bool {
	if agrees, ok := agreements.Load(kernel); ok {
		return agrees.(bool)
	}
	const size = 1024 + 8
	rows, want := memory(make([]uint64, 2*size/8)), make([]byte, size)
	for i := range rows {
		rows[i] = byte(i*i*37 + i/size*101 + i/3)
	}
	kernel.Fold(want, nil, &elem.Rows{Data: rows, Stride: size, Count: 2})
	k.do(mpiReduceLocal, in(rows), out(rows[size:]), word(size/k.unit.size), k.datatype(), op.arg())
	if k.failed() {
		return false
	}
	agrees := bytes.Equal(want, rows[size:])
	agreements.Store(kernel, agrees)
	return agrees
}
