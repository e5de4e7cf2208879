package shm

import (
	"sync/atomic"
	"unsafe"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/mem/segment"
)

// line keeps words with different writers apart. It is two cache lines, because
// CPUs fetch lines in pairs.
const line = 128

// A cell is what a rank publishes in one round. The step, the header and the
// first 32 bytes of data share a cache line, so a tiny call moves only that.
type cell struct {
	step   atomic.Uint64
	header control.Header
	data   [cellData]byte
}

// cellData is the room for data in a cell.
const cellData = line - 8 - control.HeaderSize

// A counter has a line of its own.
type counter struct {
	atomic.Uint64
	_ [line - 8]byte
}

// A desk holds a rank's other counters.
type desk struct {
	released  counter // the step after which it last stopped reading bulk memory
	folded    counter // chain chunks that it has added to
	taken     counter // chain chunks that it has copied out
	gathered  counter // its flag for its parent in the tree
	cleared   counter // and for its children
	withdrawn counter // the step of a loan that it left early
	bell      atomic.Uint32
	_         [line - 4]byte
}

// An area is a part of the segment.
type area struct{ offset, size int }

func (r area) in(mem []byte) []byte { return mem[r.offset:][:r.size:r.size] }

// part returns the i-th of n equal parts.
func (r area) part(i, n int) area { return area{r.offset + i*(r.size/n), r.size / n} }

// A shape is a type that is laid over the segment.
type shape interface {
	cell | counter | desk | channel | atomic.Uint32
}

// records lays a slice of T over an area. Areas are aligned to lines, and no T
// holds a pointer.
func records[T shape](mem []byte, r area) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(&mem[r.offset])), r.size/sizeOf[T]())
}

func sizeOf[T shape]() int {
	var record T
	return int(unsafe.Sizeof(record))
}

// A layout places everything in a group's segment. Only the pages in use take
// memory. Those from slots on are bulk memory, which an idle group gives back.
type layout struct {
	sleepers, desks area
	seats           area
	cells, trays    [2]area
	channels        area // one for each ordered pair of ranks
	slots           area // two for each rank
	rings           area // one for each rank
	accumulators    area // for a pair, two for each rank; otherwise those of the chain
	slotStride      int
	size            int
}

func newLayout(ranks int, t Tuning) layout {
	var l layout
	next := func(size int) area {
		l.size += size
		return area{l.size - size, size}
	}
	l.desks = next(ranks * sizeOf[desk]())
	// What every round touches lies together, as a turn on a shared CPU starts with no page in the TLB.
	l.sleepers = next(sizeOf[counter]())
	l.seats = next(alignUp(ranks*sizeOf[atomic.Uint32](), line))
	for i := range l.cells {
		l.cells[i] = next(ranks * sizeOf[cell]())
	}
	for i := range l.trays {
		// A CPU prefetches within a page, and would drag the cells along with a tray.
		l.size = segment.PageAlign(l.size)
		l.trays[i] = next(ranks * alignUp(t.Tray, line))
	}
	l.channels = next(ranks * ranks * sizeOf[channel]())

	l.size = segment.PageAlign(l.size)
	// The spare page keeps the same offset in all slots out of one cache set.
	l.slotStride = segment.PageAlign(2*t.slot(ranks) + 1)
	l.slots = next(ranks * l.slotStride)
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

func alignUp(n, to int) int { return (n + to - 1) &^ (to - 1) }

// dataInCells returns where the data in rank 0's cell lies.
func (l *layout) dataInCells(side int) int { return l.cells[side].offset + line - cellData }
