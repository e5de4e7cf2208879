package engine

// Blocks is a buffer that is divided among the ranks.
type Blocks struct {
	data         []byte
	size, stride int
	bounds       []int
}

// Equal divides data into blocks of the given size.
func Equal(data []byte, size int) Blocks { return Blocks{data: data, size: size, stride: size} }

// Uneven divides data so that block i runs from bounds[i] to bounds[i+1].
func Uneven(data []byte, bounds []int) Blocks { return Blocks{data: data, bounds: bounds} }

// whole makes all of data the block of every rank.
func whole(data []byte) Blocks { return Blocks{data: data, size: len(data)} }

// Len returns the bytes in the whole buffer.
func (b *Blocks) Len() int { return len(b.data) }

func (b *Blocks) equal() bool { return b.bounds == nil }

// Of returns the block of a rank.
func (b *Blocks) Of(rank int) []byte {
	if b.bounds != nil {
		return b.data[b.bounds[rank]:b.bounds[rank+1]]
	}
	return b.data[rank*b.stride:][:b.size]
}
