package mpi

import "math"

// A Block is Count copies of Type, from Offset elements into a slice. If Type is nil, it is
// Count elements.
type Block[T any] struct {
	Type          *Datatype[T]
	Count, Offset int
}

// shape checks b, and returns what it picks from the start of the slice.
func (b Block[T]) shape(k *call) shape {
	one := shape{count: 1, span: 1, extent: 1, end: 1}
	if b.Type != nil {
		b.Type.arg(k)
		one = b.Type.shape
	}
	limit := math.MaxInt / k.unit.size
	if b.Count < 0 || b.Offset < 0 || b.Count > (limit-b.Offset)/max(1, one.count, one.span, one.extent) {
		k.failf("a block with a count of %d at %d is out of range", b.Count, b.Offset)
	}
	if k.failed() || b.Count == 0 || one.count == 0 {
		return shape{}
	}
	return shape{
		count:   b.Count * one.count,
		span:    b.Offset + (b.Count-1)*one.extent + one.span,
		extent:  b.Offset + b.Count*one.extent,
		repeats: one.repeats || b.Count > 1 && one.extent == 0,

		first:     b.Offset + one.first,
		end:       b.Offset + (b.Count-1)*one.extent + one.end,
		unordered: one.unordered || b.Count > 1 && one.interleaves(),
	}
}

// A part is one message's memory, as the library is told of it.
type part struct {
	buf             []byte // from where the datatype starts
	count, datatype arg
	size            int // the bytes that it picks
}

func (k *call) whole(buf []byte) part {
	count, datatype := k.extent(buf)
	return part{buf, count, datatype, len(buf)}
}

// part checks that b lies in buf. The role "dst" says that it is written.
func (b Block[T]) part(k *call, role string, buf []T) part {
	s := b.shape(k)
	switch {
	case s.span > len(buf):
		k.failf("%s has %d elements, and the datatype or block spans %d", role, len(buf), s.span)
	case s.repeats && role == "dst":
		k.check(errRepeats)
	case b.Type != nil && b.Count > math.MaxInt32:
		k.failf("a block's count of %d does not fit in 31 bits", b.Count)
	}
	if k.failed() || s.count == 0 {
		return k.whole(nil)
	}
	covered := memory(buf[b.Offset:s.span])
	if b.Type == nil {
		return k.whole(covered)
	}
	return part{covered, word(b.Count), word(b.Type.handle), s.count * k.unit.size}
}

// part is what d picks from buf, or for nil all of it.
func (d *Datatype[T]) part(k *call, role string, buf []T) part {
	if d == nil {
		return k.whole(memory(buf))
	}
	return Block[T]{Type: d, Count: 1}.part(k, role, buf)
}

func blockParts[T any](k *call, role string, buf []T, blocks []Block[T], peers int) []part {
	if len(blocks) != peers {
		k.failf("%s has %d blocks, and needs one for each of %d ranks", role, len(blocks), peers)
	}
	parts := make([]part, len(blocks))
	for i, b := range blocks {
		parts[i] = b.part(k, role, buf)
	}
	return parts
}
