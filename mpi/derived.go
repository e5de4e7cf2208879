package mpi

import (
	"cmp"
	"math"
	"reflect"
	"slices"
	"strings"
)

var (
	mpiTypeCreateHindexed = declare("MPI_Type_create_hindexed")
	mpiTypeDup            = declare("MPI_Type_dup")
)

// Contiguous picks the first count elements.
//
// It stands for MPI_Type_contiguous.
func Contiguous[T any](count int) (*Datatype[T], error) {
	k := beginLocal[T]("Contiguous")
	return indexed[T](&k, []int{count}, []int{0})
}

// Indexed picks lengths[i] elements at each offsets[i], in that order. Nil lengths are all 1.
// A datatype that picks an element twice can be read from, and not written to.
//
// It is MPI_Type_indexed and MPI_Type_create_indexed_block.
func Indexed[T any](lengths, offsets []int) (*Datatype[T], error) {
	k := beginLocal[T]("Indexed")
	if lengths == nil {
		lengths = slices.Repeat([]int{1}, len(offsets))
	}
	return indexed[T](&k, lengths, offsets)
}

func indexed[T any](k *call, lengths, offsets []int) (*Datatype[T], error) {
	if len(lengths) != len(offsets) {
		k.failf("there are %d lengths for %d offsets; give one for each, or nil", len(lengths), len(offsets))
		return nil, k.end()
	}
	var s shape
	var counts []int32
	var starts []int
	var runs [][2]int
	for i, length := range lengths {
		offset := offsets[i]
		if length < 0 || length > math.MaxInt32 || offset < 0 || offset > math.MaxInt/k.unit.size-length {
			k.failf("cannot pick %d elements at %d; neither may be negative, and a length must fit in 31 bits", length, offset)
			return nil, k.end()
		}
		if length > 0 {
			counts, starts = append(counts, int32(length)), append(starts, offset*k.unit.size)
			runs = append(runs, [2]int{offset, offset + length})
			s = s.then(shape{count: length, span: offset + length, first: offset, end: offset + length})
		}
	}
	slices.SortFunc(runs, func(a, b [2]int) int { return cmp.Compare(a[0], b[0]) })
	for i := 1; i < len(runs); i++ {
		s.repeats = s.repeats || runs[i][0] < runs[i-1][1]
	}
	s.extent = s.span
	h := k.create(mpiTypeCreateHindexed, word(len(counts)), in(counts), in(starts), k.datatype())
	size := k.unit.size
	return endResized[T](k, h, s, func(origin int, visit func(offset, length int) bool) bool {
		for i, start := range starts {
			if !visit(origin+start/size, int(counts[i])) {
				return false
			}
		}
		return true
	})
}

// Struct picks each of the blocks in turn. It builds a datatype from others: a list of columns,
// or all the faces of an array.
//
// It is MPI_Type_create_struct. For some of the fields of a Go struct, see [Fields].
func Struct[T any](blocks ...Block[T]) (*Datatype[T], error) {
	k := beginLocal[T]("Struct")
	return structOf(&k, blocks)
}

// Repeat returns the datatype that picks count copies of d, each [Datatype.Extent] after the last.
//
// It stands for MPI_Type_contiguous of a derived type.
func (d *Datatype[T]) Repeat(count int) (*Datatype[T], error) {
	k := beginLocal[T]("Repeat")
	d.arg(&k)
	return structOf(&k, []Block[T]{{Type: d, Count: count}})
}

func structOf[T any](k *call, blocks []Block[T]) (*Datatype[T], error) {
	var s shape
	var counts []int32
	var starts []int
	var walks []walk
	types := memory(make([]handle, len(blocks)))
	for _, b := range blocks {
		picked := b.shape(k)
		if b.Count > math.MaxInt32 {
			k.failf("a block's count of %d does not fit in 31 bits", b.Count)
		}
		if k.failed() {
			return nil, k.end()
		}
		if picked.count == 0 {
			continue
		}
		h := k.unit.datatype.handle()
		if b.Type != nil {
			h = b.Type.handle
		}
		putHandle(types, len(counts), h)
		counts, starts = append(counts, int32(b.Count)), append(starts, b.Offset*k.unit.size)
		s, walks = s.then(picked), append(walks, b.walk())
	}
	h := k.create(mpiTypeCreateStruct, word(len(counts)), in(counts), in(starts), in(types))
	return endResized[T](k, h, s, inTurn(walks))
}

// Resized returns a datatype that picks what d does, and whose copies lie extent elements
// apart. A column resized to 1 is followed by the next column.
//
// It is MPI_Type_create_resized, with a lower bound of 0.
func (d *Datatype[T]) Resized(extent int) (*Datatype[T], error) {
	k := beginLocal[T]("Resized")
	if extent < 0 || extent > math.MaxInt/k.unit.size {
		k.failf("an extent of %d is out of range", extent)
	}
	h := k.create(mpiTypeDup, d.arg(&k))
	if k.failed() {
		return nil, k.end()
	}
	s := d.shape
	s.extent = extent
	return endResized[T](&k, h, s, *d.walk)
}

// endResized frees h for a datatype with the bounds 0 and s.extent. MPI's own lower bound would
// be the first element that is picked, and its extent padded for alignment.
func endResized[T any](k *call, h handle, s shape, w walk) (*Datatype[T], error) {
	resized := k.create(mpiTypeResized, word(h), word(0), word(s.extent*k.unit.size))
	k.do(mpiTypeFree, ref(&h))
	return endDatatype[T](k, resized, s, w)
}

// Fields picks the named fields, such as "Pos" or "Cell.Index", from each of count structs of
// type T. It counts bytes, so apply it to the [Bytes] of the slice. To send whole structs, no
// datatype is needed.
//
// It stands for MPI_Type_create_struct with offsetof, resized to the struct.
func Fields[T any](count int, names ...string) (*Datatype[byte], error) {
	k := beginLocal[T]("Fields")
	size := k.unit.size
	var lengths, offsets []int
	for _, name := range names {
		length, offset := k.field(reflect.TypeFor[T](), name)
		lengths, offsets = append(lengths, length), append(offsets, offset)
	}
	k.unit = &scalars[reflect.Uint8]
	fields, err := indexed[byte](&k, lengths, offsets)
	if err != nil {
		return nil, err
	}
	defer fields.Free() //nolint:errcheck // Finalize would free it
	one, err := fields.Resized(size)
	if err != nil {
		return nil, err
	}
	defer one.Free() //nolint:errcheck // likewise
	return structOf(&k, []Block[byte]{{Type: one, Count: count}})
}

// field returns the bytes that a field takes in t.
func (k *call) field(t reflect.Type, path string) (length, offset int) {
	for name := range strings.SplitSeq(path, ".") {
		var f reflect.StructField
		found := false
		if t.Kind() == reflect.Struct && !k.failed() {
			f, found = t.FieldByName(name)
		}
		if !found {
			k.failf("%v has no field %q", t, name)
			return 0, 0
		}
		for _, i := range f.Index { // several, through embedded structs
			offset += int(t.Field(i).Offset)
			t = t.Field(i).Type
		}
	}
	return int(t.Size()), offset
}

// Bytes returns the memory of s, for a datatype from [Fields]. It returns nil if T holds a pointer.
func Bytes[T any](s []T) []byte {
	if pointerIn(reflect.TypeFor[T]()) != nil {
		return nil
	}
	return memory(s)
}

// Darray picks a rank's share of a row-major array of the given sizes, which is dealt out over a
// row-major grid of ranks. Along dimension i the ranks take turns, blocks[i] indices at a time: 1
// is cyclic, and 0 is one block for each rank. Nil blocks are all 0.
//
// It does the work of MPI_Type_create_darray.
func Darray[T any](sizes, blocks, grid []int, rank int) (*Datatype[T], error) {
	k := beginLocal[T]("Darray")
	if blocks == nil {
		blocks = make([]int, len(sizes))
	}
	if len(sizes) == 0 || len(blocks) != len(sizes) || len(grid) != len(sizes) {
		k.failf("sizes, blocks and grid have %d, %d and %d entries; they need the same number, at least 1", len(sizes), len(blocks), len(grid))
	}
	if _, ranks := k.grid(grid, 1, math.MaxInt32); rank < 0 || rank >= ranks {
		k.failf("rank %d is not in a grid of %v", rank, grid)
	}
	if k.failed() {
		return nil, k.end()
	}
	var d *Datatype[T] // the share of the dimensions that follow
	stride := 1
	for i, size := range slices.Backward(sizes) {
		if size < 1 || size > math.MaxInt32 || size > math.MaxInt/k.unit.size/stride || blocks[i] < 0 {
			k.failf("cannot deal out an array of %v in blocks of %v; each size goes from 1 to %d", sizes, blocks, math.MaxInt32)
			return nil, k.end()
		}
		block := min(size, cmp.Or(blocks[i], (size+grid[i]-1)/grid[i]))
		var turns []Block[T]
		for at := rank % grid[i] * block; at < size; at += grid[i] * block {
			turns = append(turns, Block[T]{Type: d, Count: min(block, size-at), Offset: at * stride})
		}
		rank, stride = rank/grid[i], stride*size
		share, err := structOf(&k, turns)
		if err != nil {
			return nil, err
		}
		defer share.Free() //nolint:errcheck // Finalize would free it
		if d != nil {
			defer d.Free() //nolint:errcheck // likewise
		}
		if d, err = share.Resized(stride); err != nil {
			return nil, err
		}
	}
	return d, nil
}
