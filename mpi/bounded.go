package mpi

import (
	"errors"
	"sync"
)

var (
	mpiPack        = declare("MPI_Pack")
	mpiTypeSize    = declare("MPI_Type_size_x")
	mpiTypeResized = declare("MPI_Type_create_resized")
)

// A bounceBuffer is the memory of gappedCount elements of the datatype gapped. See bounded.c.
type bounceBuffer [bounceBytes]byte

var (
	gapped        handle // 0 unless the library is Open MPI
	bounceBuffers = sync.Pool{New: func() any { return new(bounceBuffer) }}
)

// boundReceives puts the functions of bounded.c in the place of Open MPI's blocking receives.
func boundReceives() error {
	var short handle
	err := errors.Join(
		mpiTypeContiguous.ungated(word(shortBytes), typeByte.arg(), ref(&short)),
		mpiTypeResized.ungated(word(short), word(0), word(shortBytes+1), ref(&gapped)),
		mpiTypeCommit.ungated(ref(&gapped)),
		mpiTypeFree.ungated(ref(&short)))
	if err != nil {
		return err
	}
	liveTypes.Store(gapped, nil)
	cSetBounds(cBounds{
		irecv: mpiRecv.started.entry(), mprobe: mpiMprobe.entry(), mrecv: mpiMrecv.blocking.entry(),
		isend: mpiSend.started.entry(), test: mpiTest.entry(), wait: mpiWait.entry(), replace: mpiSendrecvReplace.entry(),
		pack:      mpiPack.entry(),
		type_size: mpiTypeSize.entry(), get_elements: mpiGetElements.entry(),
		byte: cWord(typeByte.value), gapped: cWord(gapped), truncated: cInt(classTruncate.value),
	})
	mpiRecv.blocking.address, mpiSendrecv.address, mpiSendrecvReplace.address = boundedFunctions()
	guardsIrecv = !session.unguarded && !usesUCX()
	return nil
}

// bounce gives a short Irecv a bounce buffer, and reports whether it did. A longer one
// gets a guard instead.
func (k *call) bounce() bool {
	r := k.request
	if k.failed() || gapped == 0 || len(r.dst) > shortBytes {
		return false
	}
	r.bounce = bounceBuffers.Get().(*bounceBuffer)
	r.pin(r.bounce[:])
	return true
}

// unload moves a message of the given size from r's bounce buffer to its buffer.
func (r *Request) unload(size int) error {
	if size > len(r.dst) {
		return ErrTruncated
	}
	copy(r.dst, r.bounce[:size])
	return nil
}
