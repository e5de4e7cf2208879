package mpi

import "github.com/lockstep/lockstep/internal/elem"

// PutTyped is a [Win.Put] of what srcType picks from src, to what targetType picks from target's
// window at offset. A nil datatype picks elements that follow one another. Both sides must have as
// many elements, and at most 1 GiB.
//
// It is MPI_Put.
func (w *Win[T]) PutTyped(src []T, srcType *Datatype[T], target, offset int, targetType *Datatype[T]) error {
	k, win := w.begin("PutTyped")
	from := srcType.origin(&k, "src", src)
	w.accessTyped(&k, target, offset, targetType, true, func(at, count, datatype arg) {
		k.do(mpiPut, in(from.buf), from.count, from.datatype, word(target), at, count, datatype, win)
	}, from)
	return k.end()
}

// GetTyped is a [Win.Get] with datatypes as in [Win.PutTyped].
//
// It is MPI_Get.
func (w *Win[T]) GetTyped(dst []T, dstType *Datatype[T], target, offset int, targetType *Datatype[T]) error {
	k, win := w.begin("GetTyped")
	into := dstType.origin(&k, "dst", dst)
	w.accessTyped(&k, target, offset, targetType, false, func(at, count, datatype arg) {
		k.do(mpiGet, out(into.buf), into.count, into.datatype, word(target), at, count, datatype, win)
	}, into)
	return k.end()
}

// AccumulateTyped is an [Accumulate] with datatypes as in [Win.PutTyped].
//
// It is MPI_Accumulate.
func AccumulateTyped[T Number](w *Win[T], src []T, srcType *Datatype[T], target, offset int, targetType *Datatype[T], op Op) error {
	k, win := w.begin("AccumulateTyped")
	by, from := k.accumulation(elem.TypeOf[T](), op), srcType.origin(&k, "src", src)
	w.accessTyped(&k, target, offset, targetType, true, func(at, count, datatype arg) {
		k.do(mpiAccumulate, in(from.buf), from.count, from.datatype, word(target), at, count, datatype, by, win)
	}, from)
	return k.end()
}

// origin is part for a window, whose accesses need the elements' own type.
func (d *Datatype[T]) origin(k *call, role string, buf []T) part {
	p := part{memory(buf), word(len(buf)), k.datatype(), len(memory(buf))}
	if d != nil {
		p = d.part(k, role, buf)
	}
	if p.size > pieceBytes {
		k.failf("%s has %d bytes, and this call takes %d; use several smaller ones", role, p.size, pieceBytes)
	}
	return p
}

// accessTyped is access to what d picks from target.
func (w *Win[T]) accessTyped(k *call, target, offset int, d *Datatype[T], writes bool, start func(at, count, datatype arg), origin part) {
	n := origin.size / k.unit.size
	span, count, datatype := n, word(n), k.datatype()
	if d != nil {
		span, count, datatype = d.span, word(1), d.arg(k)
		if d.count != n {
			k.failf("this rank's side has %d elements, and the target's datatype picks %d", n, d.count)
		}
		if writes && d.repeats {
			k.check(errRepeats)
		}
	}
	if !w.reaches(k, target, offset, span) || n == 0 {
		return
	}
	pins := pinAll(origin.buf)
	start(w.displacement(k, target, offset, 0), count, datatype)
	w.keep(target, pins)
}
