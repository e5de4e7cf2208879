package mpi

var (
	mpiAlltoall  = declareForms("MPI_Alltoall", "MPI_Ialltoall")
	mpiAlltoallw = declareForms("MPI_Alltoallw", "MPI_Ialltoallw")
)

// Alltoall cuts src into an equal block for each rank and sends it there. Block i
// of dst, which is as long as src, comes from rank i. Pass the same slice twice
// to work in place.
//
// It is MPI_Alltoall.
func Alltoall[T any](c *Comm, dst, src []T) error {
	k := begin[T](c, "Alltoall")
	defer k.reserve().release()
	k.alltoall(memory(dst), memory(src))
	return k.end()
}

// Ialltoall starts an [Alltoall].
//
// It is MPI_Ialltoall.
func Ialltoall[T any](c *Comm, dst, src []T) (*Request, error) {
	k := beginStarted(c, "Ialltoall", dst, src)
	defer k.reserve().release()
	k.alltoall(memory(dst), memory(src))
	return k.endStarted()
}

func (k *call) alltoall(dst, src []byte) {
	if k.comm.remote > 0 {
		k.interAlltoall(dst, src)
		return
	}
	count := k.count(src) / k.comm.size
	k.length("src", src, count*k.comm.size, "or another multiple of the number of ranks")
	k.length("dst", dst, k.count(src), "as many as src")
	k.noteSize(count * k.unit.size)
	k.noteBuffers(dst, src)
	// A copy, unlike MPI_IN_PLACE, lets the library use its fast algorithms.
	if same(dst, src) {
		src = k.copyOf(src)
	}
	k.apart(dst, src, "pass the same slice twice, or separate ones")
	if len(src) > pieceBytes {
		t := tiling{count: count, stride: count}
		k.exchange(dst, &t, src, &t)
		return
	}
	k.issue(mpiAlltoall, in(src), word(count), k.datatype(), out(dst), word(count), k.datatype(), k.on())
}

// Alltoallv sends block i of src to rank i, and receives block i of dst from it.
// The two ranks must agree on the count. If dst and src overlap, src is copied first.
//
// It does the work of MPI_Alltoallv.
func Alltoallv[T any](c *Comm, dst []T, dstLayout Layout, src []T, srcLayout Layout) error {
	k := begin[T](c, "Alltoallv")
	defer k.reserve().release()
	k.alltoallv(memory(dst), dstLayout, memory(src), srcLayout)
	return k.end()
}

// Ialltoallv starts an [Alltoallv]. The layouts may be changed once it returns.
func Ialltoallv[T any](c *Comm, dst []T, dstLayout Layout, src []T, srcLayout Layout) (*Request, error) {
	k := beginStarted(c, "Ialltoallv", dst, src)
	defer k.reserve().release()
	k.alltoallv(memory(dst), dstLayout, memory(src), srcLayout)
	return k.endStarted()
}

func (k *call) alltoallv(dst []byte, dstLayout Layout, src []byte, srcLayout Layout) {
	k.fitsApart(dst, dstLayout)
	k.fits("src", src, srcLayout)
	src = k.copyIfOverlapping(dst, src)
	k.exchange(dst, &tiling{Layout: dstLayout}, src, &tiling{Layout: srcLayout})
}

func (k *call) copyOf(b []byte) []byte {
	if k.failed() {
		return b
	}
	c := k.scratch(forRows, len(b))
	copy(c, b)
	return c
}

// exchange moves any blocks between any ranks, as MPI_Alltoallw.
//
// That is the one collective in which each rank can describe a large block by a
// datatype of its own. In a gather, scatter or all-to-all of varying counts no
// rank knows whether some other has such a block, so those always come here.
func (k *call) exchange(dst []byte, dstTiling *tiling, src []byte, srcTiling *tiling) {
	if k.failed() {
		return
	}
	if k.checked != nil {
		k.noteTilings(dstTiling, srcTiling)
	}
	var to, from []byte
	if k.comm.remote == 0 {
		to, from = k.block(dst, dstTiling, k.comm.rank), k.block(src, srcTiling, k.comm.rank)
	}
	if len(to) != len(from) {
		k.failf("this rank sends itself %d elements and expects %d", k.count(from), k.count(to))
		return
	}
	if !same(to, from) {
		copy(to, from)
	}
	if k.request != nil && overlap(dst, src) && distance(dst, src) == 0 {
		src = k.copyOf(src) // MPI_Ialltoallw of Open MPI 4 and 5 takes equal addresses for MPI_IN_PLACE
	}
	side := 16 * k.comm.peers()
	arrays := k.scratch(forArrays, 2*side)
	srcCounts, srcOffsets, srcTypes := k.describe(arrays[:side], srcTiling)
	dstCounts, dstOffsets, dstTypes := k.describe(arrays[side:], dstTiling)
	k.issue(mpiAlltoallw, in(src), srcCounts, srcOffsets, srcTypes, out(dst), dstCounts, dstOffsets, dstTypes, k.on())
}

// describe fills room with the arrays for one side of exchange, less this rank's own block.
func (k *call) describe(room []byte, t *tiling) (counts, offsets, types arg) {
	n := k.comm.peers()
	handles, numbers := room[:8*n], elements[int32](room[8*n:])
	var c cursor
	for rank := range n {
		offset, count := t.next(&c)
		offset *= k.unit.size
		datatype := k.unit.datatype.handle()
		switch size := count * k.unit.size; {
		case rank == k.comm.rank && k.comm.remote == 0 || count == 0:
			offset, count = 0, 0
		case offset+size > pieceBytes:
			datatype, offset, count = k.span(offset, size), 0, 1
		}
		numbers[rank], numbers[n+rank] = int32(count), int32(offset)
		putHandle(handles, rank, datatype)
	}
	return in(numbers), in(numbers[n:]), in(handles)
}
