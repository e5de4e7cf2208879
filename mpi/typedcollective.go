package mpi

// The methods here match the functions of the same names on other ranks. So each takes the
// library's call of that name, or MPI_Alltoallw, at the same sizes as those do.

// Bcast is [Bcast] for the elements of buf that d picks, up to 1 GiB. Other ranks may call the
// function in its place, here as in the other collectives of a Datatype.
func (d *Datatype[T]) Bcast(c *Comm, buf []T, root int) error {
	k := begin[T](c, "Datatype.Bcast")
	defer k.reserve().release()
	d.bcast(&k, buf, root)
	return k.end()
}

// Ibcast starts a [Datatype.Bcast].
func (d *Datatype[T]) Ibcast(c *Comm, buf []T, root int) (*Request, error) {
	k := beginStarted(c, "Datatype.Ibcast", buf, nil)
	defer k.reserve().release()
	d.bcast(&k, buf, root)
	return k.endStarted()
}

func (d *Datatype[T]) bcast(k *call, buf []T, root int) {
	k.needsIntra()
	d.arg(k)
	role := "dst"
	if k.comm.rank == root {
		role = "src"
	}
	p := d.part(k, role, buf)
	if p.size > pieceBytes {
		k.failf("the datatype picks %d bytes, and this call takes %d; use several smaller ones", p.size, pieceBytes)
	}
	k.noteSize(p.size)
	k.noteRoot(root)
	k.issue(mpiBcast, out(p.buf), p.count, p.datatype, k.rank("root", root), k.on())
}

// Gather is a [Gather] that puts rank i's src in the elements that d picks from
// dst[i*d.Extent():]. Only root uses d and dst.
func (d *Datatype[T]) Gather(c *Comm, dst, src []T, root int) error {
	k := begin[T](c, "Datatype.Gather")
	defer k.reserve().release()
	d.gather(&k, dst, src, root)
	return k.end()
}

// Igather starts a [Datatype.Gather].
func (d *Datatype[T]) Igather(c *Comm, dst, src []T, root int) (*Request, error) {
	k := beginStarted(c, "Datatype.Igather", dst, src)
	defer k.reserve().release()
	d.gather(&k, dst, src, root)
	return k.endStarted()
}

func (d *Datatype[T]) gather(k *call, dst, src []T, root int) {
	k.needsIntra()
	if k.comm.rank != root {
		k.gather(nil, memory(src), root)
		return
	}
	k.rank("root", root)
	k.noteRoot(root)
	if d.tiles(k, "dst", dst, "src", src, 1) {
		k.issue(mpiGather, in(src), word(d.count), k.datatype(), out(dst), d.once(), d.arg(k), word(root), k.on())
	} else if !k.failed() {
		alltoallw(k, dst, d.eachRank(k), src, onlyRank[T](k, root, len(src)))
	}
}

// Scatter is a [Scatter] that gives rank i the elements that d picks from src[i*d.Extent():].
// Only root uses d and src.
func (d *Datatype[T]) Scatter(c *Comm, dst, src []T, root int) error {
	k := begin[T](c, "Datatype.Scatter")
	defer k.reserve().release()
	d.scatter(&k, dst, src, root)
	return k.end()
}

// Iscatter starts a [Datatype.Scatter].
func (d *Datatype[T]) Iscatter(c *Comm, dst, src []T, root int) (*Request, error) {
	k := beginStarted(c, "Datatype.Iscatter", dst, src)
	defer k.reserve().release()
	d.scatter(&k, dst, src, root)
	return k.endStarted()
}

func (d *Datatype[T]) scatter(k *call, dst, src []T, root int) {
	k.needsIntra()
	if k.comm.rank != root {
		k.scatter(memory(dst), nil, root)
		return
	}
	k.rank("root", root)
	k.noteRoot(root)
	if d.tiles(k, "src", src, "dst", dst, 1) {
		k.issue(mpiScatter, in(src), d.once(), d.arg(k), out(dst), word(d.count), k.datatype(), word(root), k.on())
	} else if !k.failed() {
		alltoallw(k, dst, onlyRank[T](k, root, len(dst)), src, d.eachRank(k))
	}
}

// Allgather is a [Datatype.Gather] to every rank.
func (d *Datatype[T]) Allgather(c *Comm, dst, src []T) error {
	k := begin[T](c, "Datatype.Allgather")
	defer k.reserve().release()
	d.allgather(&k, dst, src)
	return k.end()
}

// Iallgather starts a [Datatype.Allgather].
func (d *Datatype[T]) Iallgather(c *Comm, dst, src []T) (*Request, error) {
	k := beginStarted(c, "Datatype.Iallgather", dst, src)
	defer k.reserve().release()
	d.allgather(&k, dst, src)
	return k.endStarted()
}

func (d *Datatype[T]) allgather(k *call, dst, src []T) {
	k.needsIntra()
	if d.tiles(k, "dst", dst, "src", src, 1) {
		k.issue(mpiAllgather, in(src), word(d.count), k.datatype(), out(dst), d.once(), d.arg(k), k.on())
	} else if !k.failed() {
		alltoallw(k, dst, d.eachRank(k), src, plainBlocks[T](k, d.count, 0))
	}
}

// Alltoall is an [Alltoall] that sends rank i the elements that d picks from src[i*d.Extent():].
// The blocks of dst are plain; for datatypes on both sides, see [Alltoallw].
func (d *Datatype[T]) Alltoall(c *Comm, dst, src []T) error {
	k := begin[T](c, "Datatype.Alltoall")
	defer k.reserve().release()
	d.alltoall(&k, dst, src)
	return k.end()
}

// Ialltoall starts a [Datatype.Alltoall].
func (d *Datatype[T]) Ialltoall(c *Comm, dst, src []T) (*Request, error) {
	k := beginStarted(c, "Datatype.Ialltoall", dst, src)
	defer k.reserve().release()
	d.alltoall(&k, dst, src)
	return k.endStarted()
}

func (d *Datatype[T]) alltoall(k *call, dst, src []T) {
	k.needsIntra()
	if d.tiles(k, "src", src, "dst", dst, k.comm.size) {
		k.issue(mpiAlltoall, in(src), d.once(), d.arg(k), out(dst), word(d.count), k.datatype(), k.on())
	} else if !k.failed() {
		alltoallw(k, dst, plainBlocks[T](k, d.count, d.count), src, d.eachRank(k))
	}
}

// tiles checks that whole holds a copy of d for each rank, and plain as many elements as so
// many copies pick. It reports whether they do, and are few enough for the library's call.
func (d *Datatype[T]) tiles(k *call, role string, whole []T, plainRole string, plain []T, copies int) bool {
	d.arg(k)
	all := Block[T]{Type: d, Count: k.comm.size}.part(k, role, whole)
	k.length(plainRole, memory(plain), copies*d.Len(), "as many as the datatype picks for it")
	k.apart(memory(whole), memory(plain), "pass separate slices")
	k.noteSize(d.Len() * k.unit.size)
	return !k.failed() && all.size <= pieceBytes
}

// once is the count for one copy of d. MPICH sends nothing for a count of 0, and expects a
// message for one copy of an empty datatype.
func (d *Datatype[T]) once() arg { return word(min(1, d.count)) }

func (d *Datatype[T]) eachRank(k *call) []Block[T] {
	blocks := make([]Block[T], k.comm.size)
	for rank := range blocks {
		blocks[rank] = Block[T]{Type: d, Count: 1, Offset: rank * d.extent}
	}
	return blocks
}

func plainBlocks[T any](k *call, count, stride int) []Block[T] {
	blocks := make([]Block[T], k.comm.size)
	for rank := range blocks {
		blocks[rank] = Block[T]{Count: count, Offset: rank * stride}
	}
	return blocks
}

func onlyRank[T any](k *call, rank, count int) []Block[T] {
	blocks := make([]Block[T], k.comm.size)
	blocks[rank].Count = count
	return blocks
}

// Alltoallw is an [Alltoallv] in which each block has its own datatype. With empty blocks it is
// also any gather or scatter of such. If dst and src overlap, src is copied first.
//
// It is MPI_Alltoallw.
func Alltoallw[T any](c *Comm, dst []T, dstBlocks []Block[T], src []T, srcBlocks []Block[T]) error {
	k := begin[T](c, "Alltoallw")
	defer k.reserve().release()
	alltoallw(&k, dst, dstBlocks, src, srcBlocks)
	return k.end()
}

// Ialltoallw starts an [Alltoallw]. The blocks may be changed once it returns.
//
// It is MPI_Ialltoallw.
func Ialltoallw[T any](c *Comm, dst []T, dstBlocks []Block[T], src []T, srcBlocks []Block[T]) (*Request, error) {
	k := beginStarted(c, "Ialltoallw", dst, src)
	defer k.reserve().release()
	alltoallw(&k, dst, dstBlocks, src, srcBlocks)
	return k.endStarted()
}

func alltoallw[T any](k *call, dst []T, dstBlocks []Block[T], src []T, srcBlocks []Block[T]) {
	if k.failed() {
		return
	}
	src = elements[T](k.copyIfOverlapping(memory(dst), memory(src)))
	peers := k.comm.peers()
	into, from := blockParts(k, "dst", dst, dstBlocks, peers), blockParts(k, "src", src, srcBlocks, peers)
	if own := k.comm.rank; !k.failed() && k.comm.remote == 0 && into[own].size != from[own].size {
		k.failf("this rank sends itself %d elements and expects %d", from[own].size/k.unit.size, into[own].size/k.unit.size)
	}
	if k.failed() {
		return
	}
	k.noteParts(into, nil, from, nil)
	side := 16 * peers
	arrays := k.scratch(forArrays, 2*side)
	srcCounts, srcOffsets, srcTypes := k.describeParts(arrays[:side], memory(src), from)
	dstCounts, dstOffsets, dstTypes := k.describeParts(arrays[side:], memory(dst), into)
	k.issue(mpiAlltoallw, in(src), srcCounts, srcOffsets, srcTypes, out(dst), dstCounts, dstOffsets, dstTypes, k.on())
}

// describeParts is describe for parts of buf.
func (k *call) describeParts(room, buf []byte, parts []part) (counts, offsets, types arg) {
	n := len(parts)
	handles, numbers := room[:8*n], elements[int32](room[8*n:])
	for rank, p := range parts {
		count, offset, datatype := int32(p.count.word), 0, handle(p.datatype.word)
		if p.size > 0 {
			offset = distance(buf, p.buf)
		}
		if offset > pieceBytes { // it may not fit in an int, so it goes into a datatype
			length, start := count, offset
			datatype = k.create(mpiTypeCreateHindexed, word(1), ref(&length), ref(&start), p.datatype)
			k.own(datatype)
			k.do(mpiTypeCommit, ref(&datatype))
			count, offset = 1, 0
		}
		numbers[rank], numbers[n+rank] = count, int32(offset)
		putHandle(handles, rank, datatype)
	}
	return in(numbers), in(numbers[n:]), in(handles)
}
