// Package scratch provides working memory for the length of a call, so that an idle group
// holds none and a busy one allocates none.
package scratch

import "sync"

// A Buffer holds memory from a pool, or none. The zero Buffer holds none.
type Buffer struct{ mem *[]byte }

var spare = sync.Pool{New: func() any { return new([]byte) }}

// Reserve returns size bytes. The contents are kept unless the buffer has to grow.
func (b *Buffer) Reserve(size int) []byte {
	if b.mem == nil {
		b.mem = spare.Get().(*[]byte)
	}
	if len(*b.mem) < size {
		*b.mem = make([]byte, size)
	}
	return (*b.mem)[:size]
}

// Release gives the memory back. Nothing may still be using it.
func (b *Buffer) Release() {
	if b.mem != nil {
		spare.Put(b.mem)
		b.mem = nil
	}
}
