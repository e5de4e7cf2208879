package mpi

import "math"

var mpiCommTestInter = declare("MPI_Comm_test_inter")

// Handle returns the value of c's MPI_Comm, for C code that is built against the
// same library; there, cast it to MPI_Comm. For a nil or freed c it is
// MPI_COMM_NULL, and while MPI is not running it is 0.
func (c *Comm) Handle() uintptr {
	switch {
	case running() != nil:
		return 0
	case c.usable() != nil:
		return uintptr(commNull.value)
	}
	return uintptr(c.handle)
}

// CommFromHandle wraps an MPI_Comm from C code, cast to uintptr_t. The C code stays
// its owner, and must keep it alive. Its error handler becomes MPI_ERRORS_RETURN.
// MPI_COMM_NULL gives nil.
func CommFromHandle(raw uintptr) (*Comm, error) {
	k := beginLocal[byte]("CommFromHandle")
	if k.failed() {
		return nil, k.end()
	}
	if handleSize.value == 4 {
		raw &= math.MaxUint32 // the cast extends the sign
	}
	switch h := handle(raw); h {
	case 0:
		k.failf("0 is no communicator")
	case commNull.handle():
	case commWorld.handle():
		return World(), nil
	case commSelf.handle():
		return Self(), nil
	default:
		c, err := adopt(h, (*function).call)
		if c != nil {
			c.borrowed = true
		}
		return c, named(k.name, err)
	}
	return nil, k.end()
}

// exported returns a checked handle, or 0 if the check failed.
func (k *call) exported(h arg) uintptr {
	if k.failed() {
		return 0
	}
	return h.word
}

// Handle returns the value of g's MPI_Group, or 0 if g cannot be used.
func (g *Group) Handle() uintptr {
	k := beginLocal[byte]("Handle")
	return k.exported(k.group(g))
}

// Handle returns the value of d's MPI_Datatype, or 0 if d cannot be used.
func (d *Datatype[T]) Handle() uintptr {
	k := beginLocal[byte]("Handle")
	return k.exported(d.arg(&k))
}

// Handle returns the value of w's MPI_Win, or 0 if w cannot be used.
func (w *Win[T]) Handle() uintptr {
	k, win := w.begin("Handle")
	return k.exported(win)
}

// Handle returns the value of f's MPI_File, or 0 if f cannot be used.
func (f *File) Handle() uintptr {
	k, file := beginFile[byte](f, "Handle")
	return k.exported(file)
}
