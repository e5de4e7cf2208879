package mpi

import (
	"sync"
	"sync/atomic"
	"unsafe"
)

// Open MPI keeps a message that is too long within the buffer only if the datatype is not
// contiguous; see bounded.c. An Irecv cannot probe first, since it must be posted at once for
// messages to match in order. So a long one goes through a guard: a datatype that covers the
// buffer twice. A message that fits ends within the first cover, and needs no copy of ours. A
// longer one starts again at the buffer's beginning, and its size shows the truncation.
//
// The standard forbids a receive whose elements overlap, and Open MPI 4 and 5 do not mind.

// maxKeptGuards is for how many sizes a guard is kept. Others are made for each receive.
const maxKeptGuards = 256

var (
	guardsIrecv bool     // written before the first call is let in
	keptGuards  sync.Map // the handle for a size in bytes
	guardsKept  atomic.Int32
)

// guard returns a new, committed guard for count elements of datatype.
func (k *call) guard(count, datatype arg) handle {
	const covers, stride = 2, 0
	h := k.create(mpiTypeCreateHvector, word(covers), count, word(stride), datatype)
	k.do(mpiTypeCommit, ref(&h))
	return h
}

// guardedExtent is extent for an Irecv into b.
func (k *call) guardedExtent(b []byte) (count, datatype arg) {
	if !guardsIrecv || k.failed() {
		return k.extent(b)
	}
	k.request.guarded = len(b)
	if kept, found := keptGuards.Load(len(b)); found {
		return word(1), word(kept.(handle))
	}
	h := k.guard(k.extent(b))
	if k.failed() || !keepGuard(len(b), h) {
		k.own(h)
	}
	return word(1), word(h)
}

// keepGuard keeps h until Finalize, if there is room, and reports whether it did.
func keepGuard(size int, h handle) bool {
	if guardsKept.Load() >= maxKeptGuards {
		return false
	}
	if _, taken := keptGuards.LoadOrStore(size, h); taken {
		return false
	}
	guardsKept.Add(1)
	liveTypes.Store(h, nil)
	return true
}

// usesUCX reports whether Open MPI has given its messages to UCX, which needs no guard.
func usesUCX() bool {
	const nameOffset, name = 84, "ucx\x00" // mca_component_name, in Open MPI 4 and 5
	component := process.Symbol("mca_pml_base_selected_component")
	if component == 0 {
		return false
	}
	// It is a static struct of the library's, and much longer than this.
	return unsafe.String((*byte)(unsafe.Add(nil, component+nameOffset)), len(name)) == name
}
