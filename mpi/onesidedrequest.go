package mpi

import "github.com/lockstep/lockstep/internal/elem"

var (
	mpiRput           = forms{started: declare("MPI_Rput")}
	mpiRget           = forms{started: declare("MPI_Rget")}
	mpiRaccumulate    = forms{started: declare("MPI_Raccumulate")}
	mpiRgetAccumulate = forms{started: declare("MPI_Rget_accumulate")}
)

// Rput is a [Win.Put] with a request, which is complete once src may be changed. The target sees
// the data after a flush or unlock. This rank must hold a lock on target.
//
// It is MPI_Rput.
func (w *Win[T]) Rput(src []T, target, offset int) (*Request, error) {
	return w.startMove("Rput", mpiRput, memory(src), target, offset)
}

// Rget is a [Win.Get] with a request, which is complete once dst is filled. This rank must hold a
// lock on target.
//
// It is MPI_Rget.
func (w *Win[T]) Rget(dst []T, target, offset int) (*Request, error) {
	return w.startMove("Rget", mpiRget, memory(dst), target, offset)
}

func (w *Win[T]) startMove(name string, f forms, buf []byte, target, offset int) (*Request, error) {
	k, win := w.beginStarted(name, target)
	w.startAccess(&k, target, offset, func(lo, hi int, count, at arg) {
		k.issue(f, out(buf[lo:hi]), count, k.datatype(), word(target), at, count, k.datatype(), win)
	}, buf)
	return k.endStarted()
}

// Raccumulate is an [Accumulate] with a request, as in [Win.Rput].
//
// It is MPI_Raccumulate.
func Raccumulate[T Number](w *Win[T], src []T, target, offset int, op Op) (*Request, error) {
	k, win := w.beginStarted("Raccumulate", target)
	by, from := k.accumulation(elem.TypeOf[T](), op), memory(src)
	w.startAccess(&k, target, offset, func(lo, hi int, count, at arg) {
		k.issue(mpiRaccumulate, in(from[lo:hi]), count, k.datatype(), word(target), at, count, k.datatype(), by, win)
	}, from)
	return k.endStarted()
}

// RgetAccumulate is a [GetAccumulate] with a request, as in [Win.Rget].
//
// It is MPI_Rget_accumulate.
func RgetAccumulate[T Number](w *Win[T], dst, src []T, target, offset int, op Op) (*Request, error) {
	k, win := w.beginStarted("RgetAccumulate", target)
	by, into, from := k.atomic(elem.TypeOf[T](), op), memory(dst), memory(src)
	k.length("dst", into, len(src), "as many as src")
	k.apart(into, from, "pass separate slices")
	w.startAccess(&k, target, offset, func(lo, hi int, count, at arg) {
		k.issue(mpiRgetAccumulate, in(from[lo:hi]), count, k.datatype(), out(into[lo:hi]), count, k.datatype(),
			word(target), at, count, k.datatype(), by, win)
	}, from, into)
	return k.endStarted()
}

func (w *Win[T]) beginStarted(name string, target int) (call, arg) {
	k, win := w.begin(name)
	k.request = &Request{name: name}
	k.dest(target)
	if !k.failed() && target != ProcNull {
		w.update(func() {
			if !w.holds(target) {
				k.failf("%s", holdRule)
			}
		})
	}
	return k, win
}

// startAccess is access for a call whose request keeps the buffers pinned.
func (w *Win[T]) startAccess(k *call, target, offset int, start func(lo, hi int, count, at arg), buffers ...[]byte) {
	if !w.reaches(k, target, offset, k.count(buffers[0])) {
		return
	}
	for _, b := range buffers {
		k.request.pin(b)
	}
	w.eachPiece(k, target, offset, buffers[0], start)
}
