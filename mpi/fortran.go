package mpi

import "fmt"

// A conversion is between the handles of C and Fortran. Before MPI 5 it has another name, and in
// MPICH's ABI it may be a macro that does nothing.
type conversion struct{ old, current *function }

func declareConversion(old, current string) conversion {
	return conversion{declareOptional(old), declareOptional(current)}
}

var (
	commFromFortran = declareConversion("MPI_Comm_f2c", "MPI_Comm_fromint")
	commToFortran   = declareConversion("MPI_Comm_c2f", "MPI_Comm_toint")
	groupToFortran  = declareConversion("MPI_Group_c2f", "MPI_Group_toint")
	typeToFortran   = declareConversion("MPI_Type_c2f", "MPI_Type_toint")
	winToFortran    = declareConversion("MPI_Win_c2f", "MPI_Win_toint")
	fileToFortran   = declareConversion("MPI_File_c2f", "MPI_File_toint")
)

func (k *call) converted(c conversion, h arg) (result uintptr) {
	switch {
	case k.failed():
	case library.family == mpich && c != fileToFortran:
		result = h.word
	case c.old.address != 0:
		result, k.err = c.old.value(h)
	case c.current.address != 0:
		result, k.err = c.current.value(h)
	default:
		k.err = fmt.Errorf("%s has neither %s nor %s; Open MPI 4 and MPICH 4 have the first, and the standard ABI of MPICH 5 the second",
			libraryName(), c.old.name, c.current.name)
	}
	return result
}

func (k *call) endFortran(c conversion, h arg) (int32, error) {
	result := k.converted(c, h)
	return int32(result), k.end()
}

// FortranHandle returns the integer by which Fortran code knows c; in mpi_f08 that is its MPI_VAL.
//
// It is MPI_Comm_c2f, or MPI_Comm_toint.
func (c *Comm) FortranHandle() (int32, error) {
	k := begin[byte](c, "FortranHandle")
	return k.endFortran(commToFortran, k.on())
}

// CommFromFortran is [CommFromHandle] for a handle from Fortran code.
//
// It is MPI_Comm_f2c, or MPI_Comm_fromint.
func CommFromFortran(h int32) (*Comm, error) {
	k := beginLocal[byte]("CommFromFortran")
	raw := k.converted(commFromFortran, word(h))
	if raw == 0 {
		k.failf("%d is no communicator", h)
	}
	if k.failed() {
		return nil, k.end()
	}
	return CommFromHandle(raw)
}

// FortranHandle is [Comm.FortranHandle] for a group.
func (g *Group) FortranHandle() (int32, error) {
	k := beginLocal[byte]("FortranHandle")
	return k.endFortran(groupToFortran, k.group(g))
}

// FortranHandle is [Comm.FortranHandle] for a datatype.
func (d *Datatype[T]) FortranHandle() (int32, error) {
	k := beginLocal[byte]("FortranHandle")
	return k.endFortran(typeToFortran, d.arg(&k))
}

// FortranHandle is [Comm.FortranHandle] for a window.
func (w *Win[T]) FortranHandle() (int32, error) {
	k, win := w.begin("FortranHandle")
	return k.endFortran(winToFortran, win)
}

// FortranHandle is [Comm.FortranHandle] for a file.
func (f *File) FortranHandle() (int32, error) {
	k, file := beginFile[byte](f, "FortranHandle")
	return k.endFortran(fileToFortran, file)
}
