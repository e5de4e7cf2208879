package mpi

var (
	mpiBarrier = declareForms("MPI_Barrier", "MPI_Ibarrier")
	mpiBcast   = declareForms("MPI_Bcast", "MPI_Ibcast")
)

// Barrier returns once every rank has called it.
//
// It is MPI_Barrier.
func (c *Comm) Barrier() error {
	k := begin[byte](c, "Barrier")
	defer k.reserve().release()
	k.issue(mpiBarrier, k.on())
	return k.end()
}

// Ibarrier starts a [Comm.Barrier].
//
// It is MPI_Ibarrier.
func (c *Comm) Ibarrier() (*Request, error) {
	k := beginStarted[byte](c, "Ibarrier", nil, nil)
	defer k.reserve().release()
	k.issue(mpiBarrier, k.on())
	return k.endStarted()
}

// Bcast copies root's buf into that of every other rank. All have the same length.
//
// It is MPI_Bcast.
func Bcast[T any](c *Comm, buf []T, root int) error {
	k := begin[T](c, "Bcast")
	defer k.reserve().release()
	k.bcast(memory(buf), root)
	return k.end()
}

// Ibcast starts a [Bcast].
//
// It is MPI_Ibcast.
func Ibcast[T any](c *Comm, buf []T, root int) (*Request, error) {
	k := beginStarted(c, "Ibcast", buf, nil)
	defer k.reserve().release()
	k.bcast(memory(buf), root)
	return k.endStarted()
}

func (k *call) bcast(buf []byte, root int) {
	if k.comm.remote > 0 {
		k.interBcast(buf, root)
		return
	}
	k.noteBcast(buf, root)
	for {
		n := k.nextPiece(buf)
		k.issue(mpiBcast, out(buf), word(n/k.unit.size), k.datatype(), k.rank("root", root), k.on())
		buf = buf[n:]
		if len(buf) == 0 || k.failed() {
			return
		}
	}
}

func (k *call) noteBcast(buf []byte, root int) {
	k.noteSize(len(buf))
	k.noteRoot(root)
	if k.comm.rank == root {
		k.noteBuffers(nil, buf)
	} else {
		k.noteBuffers(buf, nil)
	}
}
