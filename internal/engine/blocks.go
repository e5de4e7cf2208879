package engine

// Blocks is a buffer that is divided among the ranks. A rank that needs only the sizes may
// have no data.
type Blocks struct {
	data []byte
	// Without bounds, block i has size bytes from i×stride on. With them, it runs from
	// bounds[i×stride] to the next bound.
	size, stride int
	bounds       []int
}

// Equal divides data into blocks of the given size.
func Equal(data []byte, size int) Blocks { return Blocks{data: data, size: size, stride: size} }

// Uneven divides data so that block i runs from bounds[i] to bounds[i+1].
func Uneven(data []byte, bounds []int) Blocks { return Blocks{data: data, bounds: bounds, stride: 1} }

// whole makes all of data the block of every rank.
func whole(data []byte) Blocks { return Blocks{data: data, size: len(data)} }

// In returns the same division of other memory.
func (b Blocks) In(data []byte) Blocks {
	b.data = data
	return b
}

// NoBlock stands for an empty block in Select.
const NoBlock = -1

// Select returns n blocks, of which the i-th is block index(i) of b. They need not lie end to
// end, so Range does not apply. It keeps its working memory in *extents.
func (b *Blocks) Select(n int, index func(i int) int, extents *[]int) Blocks {
	*extents = (*extents)[:0]
	for i := range n {
		start, size := 0, 0
		if rank := index(i); rank != NoBlock {
			start, size = b.Offset(rank), b.Size(rank)
		}
		*extents = append(*extents, start, start+size)
	}
	return Blocks{data: b.data, bounds: *extents, stride: 2}
}

// Len returns the bytes in the whole buffer.
func (b *Blocks) Len() int { return len(b.data) }

func (b *Blocks) equal() bool { return b.bounds == nil }

// Offset returns where a rank's block begins, or for the size of the group where the last ends.
func (b *Blocks) Offset(rank int) int {
	if b.bounds != nil {
		return b.bounds[rank*b.stride]
	}
	return rank * b.stride
}

// Size returns the bytes in a rank's block.
func (b *Blocks) Size(rank int) int {
	if b.bounds != nil {
		return b.bounds[rank*b.stride+1] - b.bounds[rank*b.stride]
	}
	return b.size
}

// Of returns the block of a rank.
func (b *Blocks) Of(rank int) []byte { return b.data[b.Offset(rank):][:b.Size(rank)] }

// Range returns the blocks from rank lo up to rank hi, together.
func (b *Blocks) Range(lo, hi int) []byte { return b.data[b.Offset(lo):b.Offset(hi)] }
