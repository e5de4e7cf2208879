package mpi

import "github.com/lockstep/lockstep/internal/elem"

var (
	mpiReduceScatter      = declareForms("MPI_Reduce_scatter", "MPI_Ireduce_scatter")
	mpiReduceScatterBlock = declareForms("MPI_Reduce_scatter_block", "MPI_Ireduce_scatter_block")
)

// ReduceScatter combines src from every rank with op, cuts the result into an
// equal block for each rank, and puts that in its dst. To work in place, pass as
// dst either src or this rank's block of it; the result is then in that block.
//
// It is MPI_Reduce_scatter_block.
func ReduceScatter[T Number](c *Comm, dst, src []T, op Op) error {
	k := begin[T](c, "ReduceScatter")
	defer k.reserve().release()
	t := k.equalBlocks("src", memory(src), memory(dst))
	k.reduceScatter(memory(dst), memory(src), &t, k.reducer(elem.TypeOf[T](), op))
	return k.end()
}

// IreduceScatter starts a [ReduceScatter].
//
// It is MPI_Ireduce_scatter_block.
func IreduceScatter[T Number](c *Comm, dst, src []T, op Op) (*Request, error) {
	k := beginStarted(c, "IreduceScatter", dst, src)
	defer k.reserve().release()
	t := k.equalBlocks("src", memory(src), memory(dst))
	k.reduceScatter(memory(dst), memory(src), &t, k.reducer(elem.TypeOf[T](), op))
	return k.endStarted()
}

// ReduceScatterv is a [ReduceScatter] in which rank i gets counts[i] elements.
//
// It is MPI_Reduce_scatter.
func ReduceScatterv[T Number](c *Comm, dst, src []T, counts []int, op Op) error {
	k := begin[T](c, "ReduceScatterv")
	defer k.reserve().release()
	t := k.packedBlocks(memory(src), counts)
	k.reduceScatter(memory(dst), memory(src), &t, k.reducer(elem.TypeOf[T](), op))
	return k.end()
}

// IreduceScatterv starts a [ReduceScatterv].
//
// It is MPI_Ireduce_scatter.
func IreduceScatterv[T Number](c *Comm, dst, src []T, counts []int, op Op) (*Request, error) {
	k := beginStarted(c, "IreduceScatterv", dst, src)
	defer k.reserve().release()
	t := k.packedBlocks(memory(src), counts)
	k.reduceScatter(memory(dst), memory(src), &t, k.reducer(elem.TypeOf[T](), op))
	return k.endStarted()
}

func (k *call) packedBlocks(src []byte, counts []int) tiling {
	layout := Layout{Counts: counts}
	k.length("src", src, k.fitsAmong("src", src, layout, k.comm.size, "rank"), "the sum of the counts")
	return tiling{Layout: layout}
}

func (k *call) reduceScatter(dst, src []byte, t *tiling, by reducer) {
	if k.comm.remote > 0 {
		k.interReduceScatter(dst, src, t, by)
		return
	}
	if t.Counts == nil {
		k.noteSize(len(src))
	} else {
		k.noteList(t.Counts)
	}
	given := dst
	dst = k.ownBlock("dst", dst, src, t)
	if k.failed() || len(src) == 0 {
		return
	}
	if by.library == nil {
		k.foldScatter(dst, distance(given, dst), src, t, by.kernel)
		return
	}
	if overlap(dst, src) {
		src = k.copyOf(src) // MPI_IN_PLACE would put the result at the start
	}
	var c cursor
	switch {
	case len(src) > pieceBytes:
		for root := range k.comm.size {
			offset, count := t.next(&c)
			into := dst
			if root != k.comm.rank {
				into = nil
			}
			k.reduceInLibrary(reachRoot, into, src[offset*k.unit.size:][:count*k.unit.size], by.library, root)
		}
	case t.Counts == nil:
		k.issue(mpiReduceScatterBlock, in(src), out(dst), word(t.count), k.datatype(), by.library.arg(), k.on())
	default:
		counts := elements[int32](k.scratch(forArrays, 4*k.comm.size))
		for rank, count := range t.Counts {
			counts[rank] = int32(count)
		}
		k.issue(mpiReduceScatter, in(src), out(dst), in(counts), k.datatype(), by.library.arg(), k.on())
	}
}

// foldScatter receives this rank's block from every rank, and folds those rows into
// dst, which starts skipped bytes into the slice that the caller gave.
func (k *call) foldScatter(dst []byte, skipped int, src []byte, t *tiling, kernel elem.Reduction) {
	size, ranks := len(dst), k.comm.size
	rows := k.scratch(forRows, size*ranks)
	k.exchange(rows, &tiling{count: k.count(dst), stride: k.count(dst)}, src, t)
	if size == 0 || k.failed() {
		return
	}
	if r := k.request; r != nil {
		dst := r.dst[skipped:][:size]
		r.finish = func() { kernel.Fold(dst, nil, &elem.Rows{Data: rows, Stride: size, Count: ranks}) }
		return
	}
	kernel.Fold(dst, nil, &elem.Rows{Data: rows, Stride: size, Count: ranks})
}
