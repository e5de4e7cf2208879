package mpi

import (
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/native/mpigate"
)

var (
	mpiCommGetName = declare("MPI_Comm_get_name")
	mpiCommSetName = declare("MPI_Comm_set_name")
	mpiTypeGetName = declare("MPI_Type_get_name")
	mpiTypeSetName = declare("MPI_Type_set_name")
	mpiWinGetName  = declare("MPI_Win_get_name")
	mpiWinSetName  = declare("MPI_Win_set_name")
)

func (k *call) endName(get *function, object arg) (string, error) {
	name := make([]byte, maxText)
	k.do(get, object, out(name), ref(new(int32)))
	return goString(name), k.end()
}

func (k *call) endSetName(set *function, object arg, name string) error {
	if len(name) >= maxObjectName.value || strings.Contains(name, "\x00") {
		k.failf("cannot pass the name %q; this library takes up to %d bytes, with no NUL", name, maxObjectName.value-1)
	}
	k.do(set, object, text(name))
	return k.end()
}

// Name returns the name of c on this rank.
//
// It is MPI_Comm_get_name.
func (c *Comm) Name() (string, error) {
	k := begin[byte](c, "Name")
	return k.endName(mpiCommGetName, k.on())
}

// SetName names c on this rank, for debuggers, profilers and the reports of LOCKSTEP_MPI_CHECK.
//
// It is MPI_Comm_set_name.
func (c *Comm) SetName(name string) error {
	k := begin[byte](c, "SetName")
	if k.checked != nil {
		c.checked.name.Store(new(strconv.Quote(name)))
		c.checked.exempt = name == mpigate.BackendName
	}
	return k.endSetName(mpiCommSetName, k.on(), name)
}

// Name is [Comm.Name] for a datatype.
func (d *Datatype[T]) Name() (string, error) {
	k := beginLocal[byte]("Name")
	return k.endName(mpiTypeGetName, d.arg(&k))
}

// SetName is [Comm.SetName] for a datatype.
func (d *Datatype[T]) SetName(name string) error {
	k := beginLocal[byte]("SetName")
	return k.endSetName(mpiTypeSetName, d.arg(&k), name)
}

// Name is [Comm.Name] for a window.
func (w *Win[T]) Name() (string, error) {
	k, win := w.begin("Name")
	return k.endName(mpiWinGetName, win)
}

// SetName is [Comm.SetName] for a window.
func (w *Win[T]) SetName(name string) error {
	k, win := w.begin("SetName")
	return k.endSetName(mpiWinSetName, win, name)
}
