package mpi

// Counts are C ints, Open MPI 4 and 5 have no wider calls, and libraries overflow
// inside collectives on far fewer elements than an int holds. So no library is
// given a count of more than pieceBytes of data. A larger message becomes one
// element of a derived type, and a larger broadcast or reduction a series of calls.
//
// It is a variable so that tests can reach those paths with little data.
var pieceBytes = 1 << 30

var (
	mpiTypeContiguous   = declare("MPI_Type_contiguous")
	mpiTypeCreateStruct = declare("MPI_Type_create_struct")
	mpiTypeCommit       = declare("MPI_Type_commit")
	mpiTypeFree         = declare("MPI_Type_free")
)

// piece returns the bytes of as many whole elements as fit in limit, at least one.
func (k *call) piece(limit int) int { return max(1, limit/k.unit.size) * k.unit.size }

// extent returns a count and a datatype that together describe the message b. It
// counts bytes, because MPICH 4.0 aborts on a message that ends inside an element.
func (k *call) extent(b []byte) (count, datatype arg) {
	if len(b) <= pieceBytes {
		return word(len(b)), typeByte.arg()
	}
	return word(1), word(k.span(0, len(b)))
}

// span returns a datatype for size bytes of elements that start offset bytes
// into a buffer. It lasts until the operation is complete.
func (k *call) span(offset, size int) handle {
	piece := k.piece(pieceBytes)
	var whole, all handle
	k.do(mpiTypeContiguous, word(piece/k.unit.size), k.datatype(), ref(&whole))
	k.own(whole)

	rest := size % piece
	lengths := [2]int32{int32(size / piece), int32(rest / k.unit.size)}
	offsets := [2]int{offset, offset + size - rest}
	var parts [2]handle
	putHandle(memory(parts[:]), 0, whole)
	putHandle(memory(parts[:]), 1, k.unit.datatype.handle())
	k.do(mpiTypeCreateStruct, word(2), ref(&lengths), ref(&offsets), ref(&parts), ref(&all))
	k.own(all)
	k.do(mpiTypeCommit, ref(&all))
	return all
}

// own takes charge of a datatype that the last step made.
func (k *call) own(datatype handle) {
	if k.err == nil {
		k.types = append(k.types, datatype)
	}
}

func freeTypes(types []handle) error {
	for i := range types {
		if err := mpiTypeFree.call(ref(&types[i])); err != nil {
			return err
		}
	}
	return nil
}

// putHandle sets element i of a C array of handles.
func putHandle(array []byte, i int, h handle) {
	if handleSize.value == 4 {
		elements[uint32](array)[i] = uint32(h)
	} else {
		elements[handle](array)[i] = h
	}
}

// nextPiece returns how many bytes of b one call of a series takes.
func (k *call) nextPiece(b []byte) int {
	if len(b) <= pieceBytes {
		return len(b)
	}
	return k.piece(pieceBytes)
}
