package staging

import "sync"

// A buffer is staging memory. Groups hold buffers only during a call.
type buffer struct{ mem []byte }

var spare = sync.Pool{New: func() any { return new(buffer) }}

// reserve returns size bytes of *b, which it takes from the pool if it is nil.
// The contents are kept unless the buffer has to grow.
func reserve(b **buffer, size int) []byte {
	if *b == nil {
		*b = spare.Get().(*buffer)
	}
	if len((*b).mem) < size {
		(*b).mem = make([]byte, size)
	}
	return (*b).mem[:size]
}

// release returns *b to the pool. No operation may still be using it.
func release(b **buffer) {
	if *b != nil {
		spare.Put(*b)
		*b = nil
	}
}
