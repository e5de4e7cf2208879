package memcopy

import "unsafe"

// A Mode is a kind of store. Where the CPU lacks one, Builtin stands in.
type Mode uint8

// The ways.
const (
	// Builtin is Go's copy, which on Intel's CPUs is mostly a string instruction.
	Builtin Mode = iota
	// Vector is a loop of vector loads and stores, with prefetching.
	Vector
	// Streaming stores pass the cache by. They spare a result that would not stay
	// there from being read before it is written.
	Streaming
)

const (
	lineSize    = 64
	stride      = 2 * lineSize // of the loops
	shortest    = 2 << 10      // below this, lining up the ends costs more than a loop saves
	shortestRun = 512          // the same for Stream, which has no fence to pay for
)

// Copy is Go's copy, for dst and src that are the same memory or do not overlap.
func (w Mode) Copy(dst, src []byte) {
	if w == Builtin || len(src) < shortest {
		copy(dst, src)
		return
	}
	w.inLines(dst, src, shortest)
	if w == Streaming {
		Fence()
	}
}

// Stream is Streaming.Copy for one of many short runs. Fence must follow the last.
func Stream(dst, src []byte) { Streaming.inLines(dst, src, shortestRun) }

// Fence orders the streaming stores before it with all stores after it.
func Fence() { fence() }

// Prefetch starts to bring the beginning of b into the cache. The CPU's own prefetcher
// takes over only once it has seen a run of misses.
func Prefetch(b []byte) {
	if len(b) > 0 {
		prefetch(&b[0], min(len(b), 1<<10))
	}
}

func (w Mode) inLines(dst, src []byte, least int) {
	n := min(len(dst), len(src))
	if !available || n < least || &dst[0] == &src[0] {
		copy(dst, src)
		return
	}
	// The address only gives the alignment. stream checks it again, since a stack may move.
	head := int(-uintptr(unsafe.Pointer(&dst[0])) % lineSize)
	body := (n - head) &^ (stride - 1)
	copy(dst[:head], src)
	if w == Streaming {
		stream(&dst[head], &src[head], body)
	} else {
		vector(&dst[head], &src[head], body)
	}
	copy(dst[head+body:], src[head+body:])
}
