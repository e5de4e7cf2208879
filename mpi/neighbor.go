package mpi

import "errors"

// Libraries disagree on which block is which when both neighbours along a periodic
// dimension are the same rank, so these collectives are built from messages, tagged
// by direction, on a communicator that only they use.

// NeighborAllgather sends src to each neighbour in the grid. dst has a block as
// long as src for each: the lower and then the upper one along dimension 0, and so
// on. A block beyond an edge is left as it is.
//
// It does the work of MPI_Neighbor_allgather.
func NeighborAllgather[T any](c *Cart, dst, src []T) error {
	k := begin[T](c.comm(), "NeighborAllgather")
	defer k.reserve().release()
	k.neighbors(c, memory(dst), memory(src), false)
	return k.end()
}

// IneighborAllgather starts a [NeighborAllgather].
func IneighborAllgather[T any](c *Cart, dst, src []T) (*Request, error) {
	k := beginStarted(c.comm(), "IneighborAllgather", dst, src)
	defer k.reserve().release()
	k.neighbors(c, memory(dst), memory(src), false)
	return k.endStarted()
}

// NeighborAlltoall is a [NeighborAllgather] in which src, like dst, has a block
// for each neighbour.
//
// It does the work of MPI_Neighbor_alltoall.
func NeighborAlltoall[T any](c *Cart, dst, src []T) error {
	k := begin[T](c.comm(), "NeighborAlltoall")
	defer k.reserve().release()
	k.neighbors(c, memory(dst), memory(src), true)
	return k.end()
}

// IneighborAlltoall starts a [NeighborAlltoall].
func IneighborAlltoall[T any](c *Cart, dst, src []T) (*Request, error) {
	k := beginStarted(c.comm(), "IneighborAlltoall", dst, src)
	defer k.reserve().release()
	k.neighbors(c, memory(dst), memory(src), true)
	return k.endStarted()
}

func (k *call) neighbors(c *Cart, dst, src []byte, blockEach bool) {
	if !k.failed() && c.private == nil {
		k.check(errors.New("the Cart was not made by CartCreate or Sub"))
	}
	if k.failed() {
		return
	}
	sides, count, stride := len(c.sides), k.count(src), 0
	if blockEach {
		count /= max(1, sides)
		stride = count * k.unit.size
		k.length("src", src, count*sides, "or another multiple of the number of neighbours")
	}
	k.length("dst", dst, count*sides, "a block for each neighbour")
	k.apart(dst, src, "pass separate slices")
	if k.failed() || sides == 0 {
		return
	}
	k.noteSize(count * k.unit.size)
	k.comm = c.private
	size, on := count*k.unit.size, k.on()
	n, datatype := k.extent(src[:size])
	for side := range sides {
		// What goes out on one side comes in on the opposite one.
		into, from := out(dst[(side^1)*size:][:size]), in(src[side*stride:][:size])
		source, dest, tag := k.source(c.sides[side^1]), k.dest(c.sides[side]), word(side)
		if k.request == nil {
			var raw rawStatus
			k.do(mpiSendrecv, from, n, datatype, dest, tag, into, n, datatype, source, tag, on, ref(&raw))
		} else {
			k.issue(mpiRecv, into, n, datatype, source, tag, on)
			k.issue(mpiSend, from, n, datatype, dest, tag, on)
		}
	}
}
