package mpi

import (
	"slices"

	"github.com/lockstep/lockstep/internal/elem"
)

// A reach says whose operands each rank's result covers.
type reach int

const (
	reachAll       reach = iota // everyone's
	reachRoot                   // everyone's, on the root alone
	reachInclusive              // those up to its own
	reachExclusive              // those before its own
)

var mpiReductions = [...]forms{
	reachAll:       declareForms("MPI_Allreduce", "MPI_Iallreduce"),
	reachRoot:      declareForms("MPI_Reduce", "MPI_Ireduce"),
	reachInclusive: declareForms("MPI_Scan", "MPI_Iscan"),
	reachExclusive: declareForms("MPI_Exscan", "MPI_Iexscan"),
}

// Allreduce combines src from every rank with op and leaves the result in dst on
// every rank. Pass the same slice twice to reduce in place.
//
// It is MPI_Allreduce.
func Allreduce[T Number](c *Comm, dst, src []T, op Op) error {
	if plan := directPlan(elem.TypeOf[T](), op); plan != nil && len(dst) == len(src) && c.tryReserve() {
		into, _ := extentOf(dst)
		from, size := extentOf(src)
		taken, err := c.allreduceDirect(into, from, size, len(src), plan)
		c.release()
		if taken {
			return err
		}
	}
	return reduce(c, "Allreduce", reachAll, dst, src, op, 0)
}

// Iallreduce starts an [Allreduce].
//
// It is MPI_Iallreduce.
func Iallreduce[T Number](c *Comm, dst, src []T, op Op) (*Request, error) {
	return ireduce(c, "Iallreduce", reachAll, dst, src, op, 0)
}

// Reduce is an [Allreduce] whose result only root gets. Other ranks do not use dst.
//
// It is MPI_Reduce.
func Reduce[T Number](c *Comm, dst, src []T, op Op, root int) error {
	return reduce(c, "Reduce", reachRoot, dst, src, op, root)
}

// Ireduce starts a [Reduce].
//
// It is MPI_Ireduce.
func Ireduce[T Number](c *Comm, dst, src []T, op Op, root int) (*Request, error) {
	return ireduce(c, "Ireduce", reachRoot, dst, src, op, root)
}

// Scan gives each rank the combination of src from rank 0 up to its own.
//
// It is MPI_Scan.
func Scan[T Number](c *Comm, dst, src []T, op Op) error {
	return reduce(c, "Scan", reachInclusive, dst, src, op, 0)
}

// Iscan starts a [Scan].
//
// It is MPI_Iscan.
func Iscan[T Number](c *Comm, dst, src []T, op Op) (*Request, error) {
	return ireduce(c, "Iscan", reachInclusive, dst, src, op, 0)
}

// Exscan gives each rank the combination of src from the ranks before it. Rank 0's
// dst is left as it is.
//
// It is MPI_Exscan.
func Exscan[T Number](c *Comm, dst, src []T, op Op) error {
	return reduce(c, "Exscan", reachExclusive, dst, src, op, 0)
}

// Iexscan starts an [Exscan].
//
// It is MPI_Iexscan.
func Iexscan[T Number](c *Comm, dst, src []T, op Op) (*Request, error) {
	return ireduce(c, "Iexscan", reachExclusive, dst, src, op, 0)
}

// ReduceLocal combines src into dst with op, on this rank alone.
//
// It is MPI_Reduce_local.
func ReduceLocal[T Number](dst, src []T, op Op) error {
	k := beginLocal[T]("ReduceLocal")
	by := k.reducer(elem.TypeOf[T](), op)
	into, from := memory(dst), memory(src)
	k.length("dst", into, len(src), "as many as src")
	k.apart(into, from, "pass separate slices")
	for len(from) > 0 && !k.failed() {
		n := min(len(from), k.piece(roundBytes))
		if by.library != nil {
			k.do(mpiReduceLocal, in(from), out(into), word(n/k.unit.size), k.datatype(), by.library.arg())
		} else {
			copy(into, by.apply(slices.Concat(from[:n], into[:n]), n, 2))
		}
		into, from = into[n:], from[n:]
	}
	return k.end()
}

func reduce[T Number](c *Comm, name string, how reach, dst, src []T, op Op, root int) error {
	k := begin[T](c, name)
	defer k.reserve().release()
	by := k.reducer(elem.TypeOf[T](), op)
	k.reduce(how, memory(dst), memory(src), &by, root)
	return k.end()
}

func ireduce[T Number](c *Comm, name string, how reach, dst, src []T, op Op, root int) (*Request, error) {
	k := beginStarted(c, name, dst, src)
	defer k.reserve().release()
	k.startReduce(how, memory(dst), memory(src), k.reducer(elem.TypeOf[T](), op), root)
	return k.endStarted()
}

// operands checks the buffers of a reduction, and returns dst, or nil if it is unused.
func (k *call) operands(how reach, dst, src []byte, root int) []byte {
	k.rank("root", root)
	k.noteSize(len(src))
	if how == reachRoot {
		k.noteRoot(root)
	}
	if how == reachRoot && k.comm.rank != root {
		k.noteBuffers(nil, src)
		return nil
	}
	if len(dst) != len(src) {
		k.length("dst", dst, k.count(src), "as many as src")
	}
	if !same(dst, src) {
		k.apart(dst, src, "pass the same slice twice, or separate ones")
	}
	k.noteBuffers(dst, src)
	return dst
}

func (k *call) reduce(how reach, dst, src []byte, by *reducer, root int) {
	if ranks := k.comm.remote; ranks > 0 {
		if rows := k.interReduce(how, dst, src, by.library, root); !k.failed() {
			copy(dst, by.apply(rows, len(rows)/ranks, ranks))
		}
		return
	}
	dst = k.operands(how, dst, src, root)
	switch {
	case k.failed():
	case by.library != nil:
		k.reduceInLibrary(how, dst, src, by.library, root)
	default:
		k.fold(how, dst, src, by, root)
	}
}

func (k *call) startReduce(how reach, dst, src []byte, by reducer, root int) {
	if k.comm.remote > 0 {
		k.startInterReduce(how, dst, src, by, root)
		return
	}
	dst = k.operands(how, dst, src, root)
	switch {
	case k.failed():
	case by.library != nil:
		k.reduceInLibrary(how, dst, src, by.library, root)
	default:
		k.startFold(how, dst, src, by, root)
	}
}

func (k *call) reduceInLibrary(how reach, dst, src []byte, op *constant, root int) {
	if how == reachExclusive && k.comm.rank == 0 {
		dst = k.scratch(forRows, len(src)) // the library may write anything there
	}
	if how == reachRoot && root != 0 && same(dst, src) {
		// MPICH 4.0 crashes in a large MPI_Reduce with MPI_IN_PLACE on a root other than 0.
		src = k.copyOf(src)
	}
	if how == reachAll && k.request != nil && same(dst, src) && len(src) >= 64<<10 && k.comm.size >= 4 && isOpenMPI() {
		// From these sizes MPI_Iallreduce of Open MPI 4 and 5 picks another algorithm for
		// MPI_IN_PLACE, and overruns its buffers if only some ranks work in place.
		src = k.copyOf(src)
	}
	for {
		n := k.nextPiece(src)
		from, count := inOrInPlace(src, dst), word(n/k.unit.size)
		if how == reachRoot {
			k.issue(mpiReductions[how], from, out(dst), count, k.datatype(), op.arg(), word(root), k.on())
		} else {
			k.issue(mpiReductions[how], from, out(dst), count, k.datatype(), op.arg(), k.on())
		}
		dst, src = dst[min(n, len(dst)):], src[n:]
		if len(src) == 0 || k.failed() {
			return
		}
	}
}
