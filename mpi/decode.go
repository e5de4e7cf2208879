package mpi

import "iter"

// A walk visits the runs of elements that a datatype picks, for a copy that starts at origin.
// It reports whether visit wants more. It holds no handle, so it outlives the datatypes that it was made from.
type walk func(origin int, visit func(offset, length int) bool) bool

func run(length int) walk {
	return func(origin int, visit func(offset, length int) bool) bool { return visit(origin, length) }
}

// repeated walks count copies of w, which lie stride apart from first on.
func (w walk) repeated(first, count, stride int) walk {
	return func(origin int, visit func(offset, length int) bool) bool {
		for i := range count {
			if !w(origin+first+i*stride, visit) {
				return false
			}
		}
		return true
	}
}

func inTurn(walks []walk) walk {
	return func(origin int, visit func(offset, length int) bool) bool {
		for _, w := range walks {
			if !w(origin, visit) {
				return false
			}
		}
		return true
	}
}

// boxWalk is that of a Subarray.
func boxWalk(sizes, subsizes, starts []int) walk {
	last := len(sizes) - 1
	w, stride := run(subsizes[last]).repeated(starts[last], 1, 0), sizes[last]
	for i := last - 1; i >= 0; i-- {
		w = w.repeated(starts[i]*stride, subsizes[i], stride)
		stride *= sizes[i]
	}
	return w
}

func (b Block[T]) walk() walk {
	if b.Type == nil {
		return run(b.Count).repeated(b.Offset, 1, 0)
	}
	return b.Type.walk.repeated(b.Offset, b.Count, b.Type.extent)
}

// Runs yields the offset and length of each run of adjacent elements that d picks, in the order in which
// they travel. Datatypes that pick the same elements in the same order have the same runs, however they
// were built, and [Indexed] builds one from them.
//
// It does the work of MPI_Type_get_envelope and MPI_Type_get_contents.
func (d *Datatype[T]) Runs() iter.Seq2[int, int] {
	return func(yield func(offset, length int) bool) {
		if d.Len() == 0 {
			return
		}
		var start, end int // of the run so far
		more := (*d.walk)(0, func(offset, length int) bool {
			if offset != end {
				if end > start && !yield(start, end-start) {
					return false
				}
				start = offset
			}
			end = offset + length
			return true
		})
		if more {
			yield(start, end-start)
		}
	}
}

// TrueExtent returns the least offset that d picks, and how many elements lie from there to the greatest.
//
// It stands for MPI_Type_get_true_extent.
func (d *Datatype[T]) TrueExtent() (first, extent int) {
	if d == nil {
		return 0, 0
	}
	return d.first, d.end - d.first
}
