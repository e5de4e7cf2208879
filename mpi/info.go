package mpi

import (
	"maps"
	"slices"
	"strings"
)

// Info is hints for the library, which ignores those that it does not know. Nil
// means none.
//
// It stands for MPI_Info.
type Info map[string]string

var (
	mpiInfoCreate    = declare("MPI_Info_create")
	mpiInfoSet       = declare("MPI_Info_set")
	mpiInfoGet       = declare("MPI_Info_get")
	mpiInfoGetNkeys  = declare("MPI_Info_get_nkeys")
	mpiInfoGetNthkey = declare("MPI_Info_get_nthkey")
	mpiInfoFree      = declare("MPI_Info_free")
	mpiCommSetInfo   = declare("MPI_Comm_set_info")
	mpiWinSetInfo    = declare("MPI_Win_set_info")
	mpiWinGetInfo    = declare("MPI_Win_get_info")
	mpiFileSetInfo   = declare("MPI_File_set_info")
	mpiCommGetInfo   = declare("MPI_Comm_get_info")
)

// newInfo returns an MPI_Info, for freeInfo to release.
func (k *call) newInfo(info Info) handle {
	if k.failed() {
		return 0
	}
	if len(info) == 0 {
		return infoNull.handle()
	}
	h := k.create(mpiInfoCreate)
	for _, key := range slices.Sorted(maps.Keys(info)) {
		value := info[key]
		if key == "" || value == "" || len(key) >= maxInfoKey.value || len(value) >= maxInfoValue.value || strings.Contains(key+value, "\x00") {
			k.failf("cannot pass the hint %q=%q; this library takes keys of 1 to %d bytes and values of 1 to %d, with no NUL",
				key, value, maxInfoKey.value-1, maxInfoValue.value-1)
		}
		k.do(mpiInfoSet, word(h), text(key), text(value))
	}
	return h
}

func (k *call) freeInfo(h handle) {
	if h != 0 && h != infoNull.handle() {
		k.check(mpiInfoFree.call(ref(&h)))
	}
}

// endInfo finishes a call by asking get for the hints of an object.
func (k *call) endInfo(get *function, object arg) (Info, error) {
	var h handle
	var keys, found int32
	k.do(get, object, ref(&h))
	k.do(mpiInfoGetNkeys, word(h), ref(&keys))
	info := Info{}
	for i := range keys {
		key, value := make([]byte, maxInfoKey.value+1), make([]byte, maxInfoValue.value+1)
		k.do(mpiInfoGetNthkey, word(h), word(i), out(key))
		k.do(mpiInfoGet, word(h), in(key), word(maxInfoValue.value), out(value), ref(&found))
		info[goString(key)] = goString(value)
	}
	k.freeInfo(h)
	if k.failed() {
		return nil, k.end()
	}
	return info, nil
}

// SetInfo gives hints about the use of c. It is collective.
//
// It is MPI_Comm_set_info.
func (c *Comm) SetInfo(info Info) error {
	k := begin[byte](c, "SetInfo")
	defer k.reserve().release()
	return k.endSetInfo(mpiCommSetInfo, k.on(), info)
}

func (k *call) endSetInfo(set *function, object arg, info Info) error {
	if len(info) > 0 {
		h := k.newInfo(info)
		k.do(set, object, word(h))
		k.freeInfo(h)
	}
	return k.end()
}

// Info returns the hints that are in force for c.
//
// It is MPI_Comm_get_info.
func (c *Comm) Info() (Info, error) {
	k := begin[byte](c, "Info")
	return k.endInfo(mpiCommGetInfo, k.on())
}

// SetInfo is [Comm.SetInfo] for a window.
func (w *Win[T]) SetInfo(info Info) error {
	k, win := w.begin("SetInfo")
	return k.endSetInfo(mpiWinSetInfo, win, info)
}

// Info is [Comm.Info] for a window.
func (w *Win[T]) Info() (Info, error) {
	k, win := w.begin("Info")
	return k.endInfo(mpiWinGetInfo, win)
}

// SetInfo is [Comm.SetInfo] for a file.
func (f *File) SetInfo(info Info) error {
	k, file := beginFile[byte](f, "SetInfo")
	defer k.reserve().release()
	return k.endSetInfo(mpiFileSetInfo, file, info)
}
