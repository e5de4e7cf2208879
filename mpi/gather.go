package mpi

import "slices"

var (
	mpiGather     = declareForms("MPI_Gather", "MPI_Igather")
	mpiAllgather  = declareForms("MPI_Allgather", "MPI_Iallgather")
	mpiAllgatherv = declareForms("MPI_Allgatherv", "MPI_Iallgatherv")
)

// Gather collects every rank's src, all of one length, in root's dst in rank
// order. Other ranks do not use dst. To work in place, root passes as src either
// dst or its own block of it.
//
// It is MPI_Gather.
func Gather[T any](c *Comm, dst, src []T, root int) error {
	k := begin[T](c, "Gather")
	defer k.reserve().release()
	k.gather(memory(dst), memory(src), root)
	return k.end()
}

// Igather starts a [Gather].
//
// It is MPI_Igather.
func Igather[T any](c *Comm, dst, src []T, root int) (*Request, error) {
	k := beginStarted(c, "Igather", dst, src)
	defer k.reserve().release()
	k.gather(memory(dst), memory(src), root)
	return k.endStarted()
}

func (k *call) gather(dst, src []byte, root int) {
	if k.comm.remote > 0 {
		k.interGather(dst, nil, src, root)
		return
	}
	var t tiling
	k.rank("root", root)
	if k.comm.rank == root {
		t = k.equalBlocks("dst", dst, src)
		src = k.ownBlock("src", src, dst, &t)
	} else {
		dst = nil
	}
	k.noteSize(len(src))
	k.noteRoot(root)
	k.noteBuffers(dst, src)
	count := k.count(src)
	if len(src)*k.comm.size > pieceBytes {
		k.exchange(dst, &t, src, &tiling{count: count, only: root + 1})
		return
	}
	k.issue(mpiGather, inOrInPlace(src, dst), word(count), k.datatype(), out(dst), word(count), k.datatype(), word(root), k.on())
}

// inOrInPlace passes part, or MPI_IN_PLACE if it lies in whole.
func inOrInPlace(part, whole []byte) arg {
	if overlap(part, whole) {
		return inPlace.arg()
	}
	return in(part)
}

// Gatherv is a [Gather] of different lengths. Only root uses dst and layout.
//
// It does the work of MPI_Gatherv.
func Gatherv[T any](c *Comm, dst []T, layout Layout, src []T, root int) error {
	k := begin[T](c, "Gatherv")
	defer k.reserve().release()
	k.gatherv(memory(dst), layout, memory(src), root)
	return k.end()
}

// Igatherv starts a [Gatherv].
func Igatherv[T any](c *Comm, dst []T, layout Layout, src []T, root int) (*Request, error) {
	k := beginStarted(c, "Igatherv", dst, src)
	defer k.reserve().release()
	k.gatherv(memory(dst), layout, memory(src), root)
	return k.endStarted()
}

func (k *call) gatherv(dst []byte, layout Layout, src []byte, root int) {
	if k.comm.remote > 0 {
		k.interGather(dst, &layout, src, root)
		return
	}
	var t tiling
	k.rank("root", root)
	if k.comm.rank == root {
		k.fitsApart(dst, layout)
		t.Layout = layout
		src = k.ownBlock("src", src, dst, &t)
	} else {
		dst = nil
	}
	k.noteRoot(root)
	k.exchange(dst, &t, src, &tiling{count: k.count(src), only: root + 1})
}

// Allgather collects every rank's src, all of one length, in every rank's dst in
// rank order. To work in place, pass as src either dst or this rank's block of it.
//
// It is MPI_Allgather.
func Allgather[T any](c *Comm, dst, src []T) error {
	k := begin[T](c, "Allgather")
	defer k.reserve().release()
	k.allgather(memory(dst), memory(src))
	return k.end()
}

// Iallgather starts an [Allgather].
//
// It is MPI_Iallgather.
func Iallgather[T any](c *Comm, dst, src []T) (*Request, error) {
	k := beginStarted(c, "Iallgather", dst, src)
	defer k.reserve().release()
	k.allgather(memory(dst), memory(src))
	return k.endStarted()
}

func (k *call) allgather(dst, src []byte) {
	if k.comm.remote > 0 {
		k.interAllgather(dst, nil, src)
		return
	}
	t := k.equalBlocks("dst", dst, src)
	src = k.ownBlock("src", src, dst, &t)
	k.noteSize(len(src))
	k.noteBuffers(dst, src)
	if len(dst) > pieceBytes {
		k.exchange(dst, &t, src, &tiling{count: t.count})
		return
	}
	k.issue(mpiAllgather, inOrInPlace(src, dst), word(t.count), k.datatype(), out(dst), word(t.count), k.datatype(), k.on())
}

// Allgatherv is an [Allgather] of different lengths. All ranks give the same counts.
//
// It is MPI_Allgatherv.
func Allgatherv[T any](c *Comm, dst []T, layout Layout, src []T) error {
	k := begin[T](c, "Allgatherv")
	defer k.reserve().release()
	k.allgatherv(memory(dst), layout, memory(src))
	return k.end()
}

// Iallgatherv starts an [Allgatherv].
//
// It is MPI_Iallgatherv.
func Iallgatherv[T any](c *Comm, dst []T, layout Layout, src []T) (*Request, error) {
	k := beginStarted(c, "Iallgatherv", dst, src)
	defer k.reserve().release()
	k.allgatherv(memory(dst), layout, memory(src))
	return k.endStarted()
}

func (k *call) allgatherv(dst []byte, layout Layout, src []byte) {
	if k.comm.remote > 0 {
		k.interAllgather(dst, &layout, src)
		return
	}
	total := k.fitsApart(dst, layout) * k.unit.size
	t := tiling{Layout: layout}
	src = k.ownBlock("src", src, dst, &t)
	k.noteList(layout.Counts)
	switch {
	case k.failed():
	case total > pieceBytes:
		k.exchange(dst, &t, src, &tiling{count: k.count(src)})
	case len(dst) > pieceBytes && layout.Offsets != nil:
		// The offsets may not fit in an int. The other ranks cannot know that and
		// will call MPI_Allgatherv, so receive the blocks packed and spread them.
		packed := k.scratch(forRows, total)
		k.allgathervSmall(packed, &tiling{Layout: Layout{Counts: layout.Counts}}, src)
		size := k.unit.size
		if r := k.request; r != nil {
			dst, layout := r.dst, Layout{slices.Clone(layout.Counts), slices.Clone(layout.Offsets)}
			r.finish = func() { spread(dst, layout, packed, size) }
		} else if !k.failed() {
			spread(dst, layout, packed, size)
		}
	default:
		k.allgathervSmall(dst, &t, src)
	}
}

func (k *call) allgathervSmall(dst []byte, t *tiling, src []byte) {
	n := k.comm.size
	numbers := elements[int32](k.scratch(forArrays, 8*n))
	var c cursor
	for rank := range n {
		offset, count := t.next(&c)
		numbers[rank], numbers[n+rank] = int32(count), int32(offset)
	}
	k.issue(mpiAllgatherv, inOrInPlace(src, dst), word(k.count(src)), k.datatype(),
		out(dst), in(numbers), in(numbers[n:]), k.datatype(), k.on())
}

func spread(dst []byte, layout Layout, packed []byte, size int) {
	for rank, count := range layout.Counts {
		if count > 0 {
			packed = packed[copy(dst[layout.Offsets[rank]*size:], packed[:count*size]):]
		}
	}
}
