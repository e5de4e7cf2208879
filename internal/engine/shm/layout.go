package shm

import (
	"sync/atomic"
	"unsafe"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/mem/segment"
)

// linePair keeps words with different writers apart. It is two cache lines, because
// CPUs fetch lines in pairs.
const linePair = 128

// An inlineBuffer is what a rank publishes in one round. The round's number, the header
// and the first 32 bytes of data share a cache line, so a tiny call moves only that.
type inlineBuffer struct {
	round  atomic.Uint64
	header control.Header
	data   [inlineSize]byte
}

// inlineSize is the room for data in an inline buffer.
const inlineSize = linePair - 8 - control.HeaderSize

// A counter shares its cache lines with nothing.
type counter struct {
	atomic.Uint64
	_ [linePair - 8]byte
}

// rankFlags are a rank's other counters.
type rankFlags struct {
	bulkDone counter // the round after which it last stopped reading bulk memory
	folded   counter // chunks of the chain that it has added to
	copied   counter // and that it has copied out
	treeUp   arrival // its flag for its parent in the tree
	treeDown counter // and for its children in its domain
	aborted  counter // the first round of a zero-copy call that it left early
	futex    atomic.Uint32
	_        [linePair - 4]byte
}

// An area is a part of the segment.
type area struct{ offset, size int }

func (r area) in(mem []byte) []byte { return mem[r.offset:][:r.size:r.size] }

// part returns the i-th of n equal parts.
func (r area) part(i, n int) area { return area{offset: r.offset + i*(r.size/n), size: r.size / n} }

// An overlay is a type that is laid over the segment.
type overlay interface {
	inlineBuffer | counter | rankFlags | channel | atomic.Uint32
}

// records lays a slice of T over an area. Areas are aligned to cache lines, and no T
// holds a pointer.
func records[T overlay](mem []byte, r area) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(&mem[r.offset])), r.size/sizeOf[T]())
}

func sizeOf[T overlay]() int {
	var record T
	return int(unsafe.Sizeof(record))
}

// A layout places everything in a group's segment. Only the pages in use take
// memory. Those from bulk on are bulk memory, which an idle group gives back.
type layout struct {
	sleepers, flags area
	cpus            area    // where each rank last waited
	inline, small   [2]area // for even and odd rounds
	channels        area    // one for each ordered pair of ranks
	domains         area    // of each rank
	leadersDown     area    // each leader's flag for its children in other domains
	bulk            area    // two for each rank
	rings           area    // one for each rank
	accumulators    area    // for a pair, two for each rank; otherwise those of the chain
	bulkStride      int
	size            int
}

func newLayout(ranks int, t Tuning) layout {
	var l layout
	next := func(size int) area {
		l.size += size
		return area{l.size - size, size}
	}
	l.flags = next(ranks * sizeOf[rankFlags]())
	// What every round touches lies together, as the TLB is cold after a context switch.
	l.sleepers = next(sizeOf[counter]())
	l.cpus = next(alignUp(ranks*sizeOf[atomic.Uint32](), linePair))
	for i := range l.inline {
		l.inline[i] = next(ranks * sizeOf[inlineBuffer]())
	}
	for i := range l.small {
		// A CPU prefetches within a page, and would drag the inline buffers along.
		l.size = segment.PageAlign(l.size)
		l.small[i] = next(ranks * alignUp(t.Small, linePair))
	}
	l.channels = next(ranks * ranks * sizeOf[channel]())
	l.leadersDown = next(ranks * sizeOf[counter]())
	l.domains = next(ranks * sizeOf[atomic.Uint32]())

	l.size = segment.PageAlign(l.size)
	// The spare page keeps the same offset in all bulk buffers out of one cache set.
	l.bulkStride = segment.PageAlign(2*t.bulk(ranks) + 1)
	l.bulk = next(ranks * l.bulkStride)
	l.rings = next(ranks * segment.PageAlign(t.Ring))
	if ranks == 2 {
		l.accumulators = next(4 * segment.PageAlign(t.Chunk))
	} else {
		l.accumulators = next(segment.PageAlign(t.Chunk * t.ChainDepth))
	}
	return l
}

// Size returns the bytes of shared memory that a group needs.
func Size(ranks int, t Tuning) int { return newLayout(ranks, t).size }

func ceilDiv(n, by int) int { return (n + by - 1) / by }

func alignUp(n, to int) int { return (n + to - 1) &^ (to - 1) }

// inlineData returns where the data in rank 0's inline buffer lies.
func (l *layout) inlineData(parity int) int { return l.inline[parity].offset + linePair - inlineSize }
