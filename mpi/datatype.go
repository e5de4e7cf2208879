package mpi

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
)

// A Datatype picks out some elements of a slice, such as a column or a face of an
// array, so that they travel without being copied together first. The other side
// may use a plain slice, or any Datatype with as many elements.
type Datatype[T any] struct {
	handle handle
	guard  handle // for Irecv, or 0 if that needs none
	shape
	walk  *walk // a pointer, so that a Datatype is comparable
	freed atomic.Bool
}

// A shape is what a datatype picks, in elements.
type shape struct {
	count   int  // how many
	span    int  // how long a slice it needs
	extent  int  // from one copy to the next
	repeats bool // it is known to pick some element twice

	first, end int  // the least that it picks, and 1 more than the greatest
	unordered  bool // some element is not after the one picked before it
}

// then returns the shape that picks s and then next, which is not empty.
func (s shape) then(next shape) shape {
	if s.count == 0 {
		return next
	}
	return shape{
		count: s.count + next.count, span: max(s.span, next.span), extent: max(s.extent, next.extent),
		first: min(s.first, next.first), end: max(s.end, next.end),
		repeats: s.repeats || next.repeats, unordered: s.unordered || next.unordered || next.first < s.end,
	}
}

// interleaves reports whether a copy starts before the one before it ends.
func (s shape) interleaves() bool { return s.first+s.extent < s.end }

var errRepeats = errors.New("the datatype picks an element twice, so it cannot be written to")

var (
	mpiTypeCreateHvector  = declare("MPI_Type_create_hvector")
	mpiTypeCreateSubarray = declare("MPI_Type_create_subarray")
)

// Vector picks count blocks of length elements each, stride elements from the start
// of one to the start of the next. Vector(rows, 1, columns) is the first column of
// a row-major matrix; apply it to matrix[j:] for column j.
//
// It is MPI_Type_vector.
func Vector[T any](count, length, stride int) (*Datatype[T], error) {
	k := beginLocal[T]("Vector")
	if count < 0 || length < 0 || stride < length || max(count, length) > math.MaxInt32 || stride > math.MaxInt/k.unit.size/max(1, count) {
		k.failf("cannot pick %d blocks of %d at a stride of %d; count and length go from 0 to %d, and stride from length",
			count, length, stride, math.MaxInt32)
	}
	if count == 0 || length == 0 {
		return indexed[T](&k, nil, nil)
	}
	h := k.create(mpiTypeCreateHvector, word(count), word(length), word(stride*k.unit.size), k.datatype())
	span := (count-1)*stride + length
	return endDatatype[T](&k, h, shape{count: count * length, span: span, extent: span, end: span}, run(length).repeated(0, count, stride))
}

// Subarray picks a box, of the given subsizes from the given starts, out of a
// row-major array of the given sizes.
//
// It is MPI_Type_create_subarray.
func Subarray[T any](sizes, subsizes, starts []int) (*Datatype[T], error) {
	k := beginLocal[T]("Subarray")
	n := len(sizes)
	if n == 0 || len(subsizes) != n || len(starts) != n {
		k.failf("sizes, subsizes and starts have %d, %d and %d entries; they need the same number, at least 1",
			n, len(subsizes), len(starts))
		return nil, k.end()
	}
	raw, count, span := make([]int32, 3*n), 1, 1
	first, last := 0, 0
	for i, size := range sizes {
		if subsizes[i] < 1 || starts[i] < 0 || size < 1 || subsizes[i] > size-starts[i] {
			k.failf("a box of %v at %v is empty or not inside an array of %v", slices.Clone(subsizes), slices.Clone(starts), slices.Clone(sizes))
			break
		}
		if size > math.MaxInt32 || size > math.MaxInt/k.unit.size/span {
			k.failf("an array of %v is too large; each size must fit in 31 bits, and its bytes in 63", slices.Clone(sizes))
			break
		}
		raw[i], raw[n+i], raw[2*n+i] = int32(size), int32(subsizes[i]), int32(starts[i])
		count, span = count*subsizes[i], span*size
		first, last = first*size+starts[i], last*size+starts[i]+subsizes[i]-1
	}
	h := k.create(mpiTypeCreateSubarray, word(n), in(raw), in(raw[n:]), in(raw[2*n:]), orderC.arg(), k.datatype())
	return endDatatype[T](&k, h, shape{count: count, span: span, extent: span, first: first, end: last + 1}, boxWalk(sizes, subsizes, starts))
}

func endDatatype[T any](k *call, h handle, s shape, w walk) (*Datatype[T], error) {
	k.do(mpiTypeCommit, ref(&h))
	var guard handle
	if guardsIrecv && s.count > 0 {
		guard = k.guard(word(1), word(h))
	}
	if k.failed() {
		return nil, k.end()
	}
	liveTypes.Store(h, nil)
	if guard != 0 {
		liveTypes.Store(guard, nil)
	}
	return &Datatype[T]{handle: h, guard: guard, shape: s, walk: &w}, nil
}

// Len returns how many elements d picks.
func (d *Datatype[T]) Len() int {
	if d == nil {
		return 0
	}
	return d.count
}

// Extent returns how many elements lie from the start of one copy of d to that of the next. Unless
// d is resized, that is the whole array for a [Subarray] or [Darray], and otherwise up to the last
// element that it picks.
//
// It stands for MPI_Type_get_extent.
func (d *Datatype[T]) Extent() int {
	if d == nil {
		return 0
	}
	return d.extent
}

var errFreedDatatype = fmt.Errorf("the datatype was %w", ErrFreed)

func (d *Datatype[T]) arg(k *call) arg {
	switch {
	case d == nil || d.handle == 0:
		k.failf("the datatype is nil; make one with Vector, Subarray, Indexed or Struct")
	case d.freed.Load():
		k.check(errFreedDatatype)
	default:
		return word(d.handle)
	}
	return arg{}
}

// over checks that d can be applied to a slice of the given length.
func (d *Datatype[T]) over(k *call, length int) arg {
	if d != nil && length < d.span {
		k.failf("the slice has %d elements, and the datatype spans %d", length, d.span)
	}
	return d.arg(k)
}

// into is over for a slice that is written.
func (d *Datatype[T]) into(k *call, length int) arg {
	if d != nil && d.repeats {
		k.check(errRepeats)
	}
	return d.over(k, length)
}

// Send is [Send] for the elements of data that d picks.
func (d *Datatype[T]) Send(c *Comm, data []T, dest, tag int) error {
	k := begin[T](c, "Datatype.Send")
	d.send(&k, data, dest, tag)
	return k.end()
}

// Isend starts a [Datatype.Send].
func (d *Datatype[T]) Isend(c *Comm, data []T, dest, tag int) (*Request, error) {
	k := beginStarted(c, "Datatype.Isend", nil, data)
	d.send(&k, data, dest, tag)
	return k.endStarted()
}

func (d *Datatype[T]) send(k *call, data []T, dest, tag int) {
	datatype := d.over(k, len(data))
	k.noteSend(d.Len()*k.unit.size, dest, tag)
	k.issue(mpiSend, in(data), word(1), datatype, k.dest(dest), k.tag(tag), k.on())
}

// Recv is [Recv] into the elements of buf that d picks.
func (d *Datatype[T]) Recv(c *Comm, buf []T, source, tag int) (Status, error) {
	k := begin[T](c, "Datatype.Recv")
	datatype := d.into(&k, len(buf))
	k.noteReceive(nil, source, tag)
	if d.Len() == 0 {
		return k.recv(out(buf), word(0), typeByte.arg(), source, tag)
	}
	return k.recv(out(buf), word(1), datatype, source, tag)
}

// Irecv starts a [Datatype.Recv].
func (d *Datatype[T]) Irecv(c *Comm, buf []T, source, tag int) (*Request, error) {
	k := beginStarted(c, "Datatype.Irecv", buf, nil)
	datatype := d.into(&k, len(buf))
	k.noteReceive(nil, source, tag)
	if !k.failed() && d.count == 0 {
		k.request.dst = nil
		return k.irecvInto(nil, source, tag)
	}
	if !k.failed() && d.guard != 0 {
		datatype, k.request.guarded = word(d.guard), d.count*k.unit.size
	}
	return k.irecv(out(buf), word(1), datatype, source, tag)
}

// Sendrecv is [Sendrecv] for the elements of dst and src that d picks. The two may
// be parts of one array, as long as they start at the same element or no element
// is picked twice.
func (d *Datatype[T]) Sendrecv(c *Comm, dst []T, source, recvTag int, src []T, dest, sendTag int) (Status, error) {
	k := begin[T](c, "Datatype.Sendrecv")
	datatype := d.into(&k, min(len(dst), len(src)))
	k.noteReceive(nil, source, recvTag)
	k.noteSend(d.Len()*k.unit.size, dest, sendTag)
	var raw rawStatus
	if distance(memory(dst), memory(src)) == 0 {
		k.doStatus(mpiSendrecvReplace, &raw, out(dst), word(1), datatype, k.dest(dest), k.tag(sendTag),
			k.source(source), k.tagOrAny(recvTag), k.on(), ref(&raw))
	} else {
		k.doStatus(mpiSendrecv, &raw, in(src), word(1), datatype, k.dest(dest), k.tag(sendTag),
			out(dst), word(1), datatype, k.source(source), k.tagOrAny(recvTag), k.on(), ref(&raw))
	}
	return k.endReceive(&raw)
}

// SendrecvTyped is [Sendrecv] with a datatype for each side. A nil datatype picks the whole slice.
// dst and src may be one array, and pick the same elements: what is sent is what it held before.
//
// It is MPI_Sendrecv.
func SendrecvTyped[T any](c *Comm, dst []T, dstType *Datatype[T], source, recvTag int,
	src []T, srcType *Datatype[T], dest, sendTag int,
) (Status, error) {
	k := begin[T](c, "SendrecvTyped")
	into, from := dstType.part(&k, "dst", dst), srcType.part(&k, "src", src)
	if overlap(into.buf, from.buf) {
		from = k.whole(k.packed(from))
	}
	k.noteReceive(nil, source, recvTag)
	k.noteSend(from.size, dest, sendTag)
	var raw rawStatus
	k.doStatus(mpiSendrecv, &raw, in(from.buf), from.count, from.datatype, k.dest(dest), k.tag(sendTag),
		out(into.buf), into.count, into.datatype, k.source(source), k.tagOrAny(recvTag), k.on(), ref(&raw))
	return k.endReceive(&raw)
}

// Free releases d, which [Finalize] would otherwise do. Requests and file views
// that use it are not affected.
//
// It is MPI_Type_free.
func (d *Datatype[T]) Free() error {
	k := beginLocal[byte]("Free")
	h := handle(d.arg(&k).word)
	if k.failed() {
		return k.end()
	}
	k.retire(&d.freed, errFreedDatatype, func() {
		liveTypes.Delete(h) // first, as the library may at once give the handle to another goroutine
		k.do(mpiTypeFree, ref(&h))
		if guard := d.guard; guard != 0 && !k.failed() {
			liveTypes.Delete(guard)
			k.do(mpiTypeFree, ref(&guard))
		}
	})
	return k.end()
}

// liveTypes holds the handles of datatypes for Finalize to free, as MPICH prints a
// warning about any that are left.
var liveTypes sync.Map

func freeLiveTypes() (err error) {
	for key := range liveTypes.Range {
		h := key.(handle)
		err = errors.Join(err, mpiTypeFree.ungated(ref(&h)))
	}
	return err
}
