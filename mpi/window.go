package mpi

import (
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"
)

// A Win is a window: memory on each rank that the others read and write without
// that rank's taking part.
//
// Access happens in an epoch: between two calls of [Win.Fence] on all ranks, or
// while this rank holds a lock, or from [Win.Start] to [Win.Complete]. An access is complete at the next fence, flush or
// unlock. Until then its slice stays pinned, and the caller must leave it alone.
type Win[T any] struct {
	handle handle
	comm   *Comm // only its rank and size: the caller may free the original
	local  []T
	peers  []peer // by rank
	shared bool   // it is from WinAllocateShared
	direct bool   // the library accesses it as shared memory
	freed  atomic.Bool
	pin    runtime.Pinner // local, if it is Go's

	mu       sync.Mutex
	fenced   bool
	all      bool                      // LockAll is in force
	started  map[int]bool              // the targets of Start, or nil outside its epoch
	posted   bool                      // Post is in force
	attached map[int]*attachment       // by address; not nil in a dynamic window
	locked   map[int]bool              // by target
	inFlight map[int][]*runtime.Pinner // by target
}

// A peer is what the ranks of a window know of each other.
type peer struct {
	size int    // of its memory, in elements
	skew int    // if not 0, its window counts bytes, and starts this many before its memory
	host uint64 // a hash of its host's name
	name int    // unique in the job; that from rank 0 is the window's
}

var (
	mpiWinCreate         = declare("MPI_Win_create")
	mpiWinAllocate       = declare("MPI_Win_allocate")
	mpiWinAllocateShared = declare("MPI_Win_allocate_shared")
	mpiWinSharedQuery    = declare("MPI_Win_shared_query")
	mpiWinSetErrhandler  = declare("MPI_Win_set_errhandler")
	mpiWinFree           = declare("MPI_Win_free")
)

// WinCreate makes a window over each rank's buf, of any length. It is collective.
//
// It is MPI_Win_create.
func WinCreate[T any](c *Comm, buf []T, info Info) (*Win[T], error) {
	k := begin[T](c, "WinCreate")
	defer k.reserve().release()
	base, size, unit, skew := out(buf), len(memory(buf)), k.unit.size, 0
	if !k.failed() && library.family != openMPI && size > 0 {
		// MPICH 4.0 over UCX rounds a window's address down to 16 bytes, and then
		// accesses the wrong memory. The pin below keeps this address valid.
		start := uintptr(base.pointer)
		skew = int(start % 16)
		if skew != 0 {
			base, size, unit = word(start-uintptr(skew)), size+skew, 1
		}
	}
	w := newWin[T](&k, len(buf), skew)
	w.local = buf
	if len(buf) > 0 && !k.failed() {
		w.pin.Pin(&buf[0])
	}
	hints := k.newInfo(info)
	k.do(mpiWinCreate, base, word(size), word(unit), word(hints), k.on(), ref(&w.handle))
	k.freeInfo(hints)
	if fromLibrary(k.err) && k.comm.size == 1 {
		k.err = fmt.Errorf("%w; some builds of Open MPI 4 cannot do this for a single rank, so use WinAllocate", k.err)
	}
	return w.open(&k)
}

// WinAllocate makes a window with n zeroed elements on this rank, in memory that
// the library picks for speed. It is collective.
//
// It is MPI_Win_allocate.
func WinAllocate[T any](c *Comm, n int, info Info) (*Win[T], error) {
	k := begin[T](c, "WinAllocate")
	defer k.reserve().release()
	return allocate[T](&k, mpiWinAllocate, n, info)
}

// WinAllocateShared is a [WinAllocate] whose memory every rank can also use
// directly, through [Win.Shared]. The ranks must be on one node, as after
// [Comm.SplitShared].
//
// It is MPI_Win_allocate_shared.
func WinAllocateShared[T any](c *Comm, n int, info Info) (*Win[T], error) {
	k := begin[T](c, "WinAllocateShared")
	defer k.reserve().release()
	return allocate[T](&k, mpiWinAllocateShared, n, info)
}

func allocate[T any](k *call, f *function, n int, info Info) (*Win[T], error) {
	const line = 64
	if n < 0 || n > (math.MaxInt-line)/k.unit.size {
		k.failf("a window cannot have %d elements", n)
	}
	w := newWin[T](k, n, 0)
	size := n * k.unit.size
	w.shared = f == mpiWinAllocateShared
	if !w.shared {
		// This aligns the next rank's memory, which MPICH 4.0 needs as in WinCreate.
		size = (size + line - 1) / line * line
	}
	w.direct = w.shared || !k.failed() && breaksWideSwaps() && k.onOneNode()
	if w.direct {
		f = mpiWinAllocateShared
	}
	var base *T // the library's memory
	hints := k.newInfo(info)
	k.do(f, word(size), word(k.unit.size), word(hints), k.on(), ref(&base), ref(&w.handle))
	k.freeInfo(hints)
	if !k.failed() && n > 0 {
		w.local = unsafe.Slice(base, n)
		clear(w.local)
	}
	k.issue(mpiBarrier, k.on()) // no access may overtake the clearing
	return w.open(k)
}

// breaksWideSwaps reports whether the library is Open MPI 4 with its default
// one-sided component, which crashes in a 64-bit compare-and-swap within a node.
// Its component for shared windows does not.
func breaksWideSwaps() bool {
	chosen := os.Getenv("OMPI_MCA_osc")
	return strings.HasPrefix(library.version, "Open MPI v4.") &&
		(chosen == "" || strings.HasPrefix(chosen, "^") != strings.Contains(chosen, "rdma"))
}

// onOneNode is collective.
func (k *call) onOneNode() bool {
	node, err := k.splitShared()
	k.check(errors.Join(err, node.Free()))
	return node.Size() == k.comm.size
}

func newWin[T any](k *call, n, skew int) *Win[T] {
	k.needsIntra()
	w := &Win[T]{
		comm: &Comm{rank: k.comm.rank, size: k.comm.size, borrowed: true}, peers: make([]peer, k.comm.size),
		locked: map[int]bool{}, inFlight: map[int][]*runtime.Pinner{},
	}
	name, hash := make([]byte, maxText), fnv.New64a()
	k.do(mpiGetProcessorName, out(name), ref(new(int32)))
	hash.Write([]byte(goString(name)))
	own := peer{n, skew, hash.Sum64(), newWindowName()}
	k.do(mpiAllgather.blocking, ref(&own), word(4), typeInt64.arg(), out(w.peers), word(4), typeInt64.arg(), k.on())
	return w
}

func (w *Win[T]) open(k *call) (*Win[T], error) {
	k.do(mpiWinSetErrhandler, word(w.handle), errorsReturn.arg())
	if k.failed() {
		w.pin.Unpin()
		return nil, k.end()
	}
	windows.Store(w.peers[0].name, w)
	return w, nil
}

var errFreedWindow = fmt.Errorf("the window was %w", ErrFreed)

func (w *Win[T]) begin(name string) (call, arg) {
	if w == nil || w.comm == nil {
		k := beginLocal[T](name)
		k.check(errors.New("the window is nil; make one with WinAllocate or WinCreate"))
		return k, arg{}
	}
	k := begin[T](w.comm, name)
	if w.freed.Load() {
		k.check(errFreedWindow)
	}
	return k, word(w.handle)
}

// Local returns this rank's memory. If the library allocated it, the slice must
// not be used after [Win.Free] or [Finalize]; from then on Local returns nil.
func (w *Win[T]) Local() []T {
	if k, _ := w.begin("Local"); k.failed() {
		return nil
	}
	return w.local
}

// Shared returns a rank's memory in a window from [WinAllocateShared]. Order loads
// and stores with [Win.Fence], or with [Win.Sync] on both sides of a barrier. The
// slice must not be used after [Win.Free] or [Finalize].
//
// It is MPI_Win_shared_query.
func (w *Win[T]) Shared(rank int) ([]T, error) {
	k, win := w.begin("Shared")
	if !k.failed() && !w.shared {
		k.failf("the window is not from WinAllocateShared; use Get and Put")
	}
	var size int
	var displacement int32
	var base *T // the library's memory
	k.do(mpiWinSharedQuery, win, k.rank("rank", rank), ref(&size), ref(&displacement), ref(&base))
	if k.failed() || w.peers[rank].size == 0 {
		return nil, k.end()
	}
	return unsafe.Slice(base, w.peers[rank].size), nil
}

// Free releases w, once this rank has completed its accesses; [Finalize] would
// otherwise do so. It is collective.
//
// It is MPI_Win_free.
func (w *Win[T]) Free() error {
	k, win := w.begin("Free")
	if k.failed() {
		return k.end()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.holdsLock() || len(w.inFlight) > 0 {
		k.failf("this rank holds a lock or has accesses under way; call Unlock or Fence first")
	}
	if w.inGroupEpoch() {
		k.failf("%s", groupEpochRule)
	}
	h := handle(win.word)
	if !k.failed() && w.attached != nil {
		k.do(mpiWinFence, word(0), win) // no rank is still accessing the memory
		k.check(w.detachAll((*function).call))
	}
	k.retire(&w.freed, errFreedWindow, func() { k.do(mpiWinFree, ref(&h)) })
	if !k.failed() {
		w.pin.Unpin()
		windows.Delete(w.peers[0].name)
	}
	return k.end()
}
