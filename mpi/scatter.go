package mpi

var mpiScatter = declareForms("MPI_Scatter", "MPI_Iscatter")

// Scatter cuts root's src into an equal block for each rank, and puts it in that
// rank's dst. Other ranks do not use src. To leave its own block where it is, root
// passes as dst either src or that block of it.
//
// It is MPI_Scatter.
func Scatter[T any](c *Comm, dst, src []T, root int) error {
	k := begin[T](c, "Scatter")
	defer k.reserve().release()
	k.scatter(memory(dst), memory(src), root)
	return k.end()
}

// Iscatter starts a [Scatter].
//
// It is MPI_Iscatter.
func Iscatter[T any](c *Comm, dst, src []T, root int) (*Request, error) {
	k := beginStarted(c, "Iscatter", dst, src)
	defer k.reserve().release()
	k.scatter(memory(dst), memory(src), root)
	return k.endStarted()
}

func (k *call) scatter(dst, src []byte, root int) {
	if k.comm.remote > 0 {
		k.interScatter(dst, src, nil, root)
		return
	}
	var t tiling
	k.rank("root", root)
	if k.comm.rank == root {
		t = k.equalBlocks("src", src, dst)
		dst = k.ownBlock("dst", dst, src, &t)
	} else {
		src = nil
	}
	k.noteSize(len(dst))
	k.noteRoot(root)
	k.noteBuffers(dst, src)
	count := k.count(dst)
	if len(dst)*k.comm.size > pieceBytes {
		k.exchange(dst, &tiling{count: count, only: root + 1}, src, &t)
		return
	}
	into := out(dst)
	if overlap(dst, src) {
		into = inPlace.arg()
	}
	k.issue(mpiScatter, in(src), word(count), k.datatype(), into, word(count), k.datatype(), word(root), k.on())
}

// Scatterv is a [Scatter] of different lengths. Each dst is as long as its block.
// Only root uses src and layout.
//
// It does the work of MPI_Scatterv.
func Scatterv[T any](c *Comm, dst, src []T, layout Layout, root int) error {
	k := begin[T](c, "Scatterv")
	defer k.reserve().release()
	k.scatterv(memory(dst), memory(src), layout, root)
	return k.end()
}

// Iscatterv starts a [Scatterv].
func Iscatterv[T any](c *Comm, dst, src []T, layout Layout, root int) (*Request, error) {
	k := beginStarted(c, "Iscatterv", dst, src)
	defer k.reserve().release()
	k.scatterv(memory(dst), memory(src), layout, root)
	return k.endStarted()
}

func (k *call) scatterv(dst, src []byte, layout Layout, root int) {
	if k.comm.remote > 0 {
		k.interScatter(dst, src, &layout, root)
		return
	}
	var t tiling
	k.rank("root", root)
	if k.comm.rank == root {
		k.fits("src", src, layout)
		t.Layout = layout
		dst = k.ownBlock("dst", dst, src, &t)
	} else {
		src = nil
	}
	k.noteRoot(root)
	k.exchange(dst, &tiling{count: k.count(dst), only: root + 1}, src, &t)
}
