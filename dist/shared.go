package dist

import (
	"context"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine/shm"
)

// A SharedSlice is one rank's own elements, in memory that the other members of a group
// map too. It comes from [Shared].
type SharedSlice[T Element] struct {
	data   atomic.Pointer[[]T] // nil once it is closed
	region *shm.Region         // nil if data is ordinary memory
}

// Shared returns n zero elements that are this rank's own, and that g's collectives use
// where they lie, with no staging copy. That holds for any part of them, however it is
// passed, when every sender's source comes from the same call of Shared; a reduction also
// needs the same part on all members. Any other use is correct, and as fast as usual.
//
// All members call it with the same T and n. It takes as long as touching the memory
// does, so make a slice once and keep it. A group that does not move its data through
// shared memory alone gets ordinary memory, and so does a non-member.
func Shared[T Element](ctx context.Context, g *Group, n int) (*SharedSlice[T], error) {
	h := control.Header{Call: control.Shared, Type: elem.TypeOf[T](), Count: int64(n)}
	s, invalid := new(SharedSlice[T]), g.checkSharedLength(h.Type, n)
	err := g.inner().Call(ctx, &h, invalid, func() (err error) {
		if !g.core.SharesMemory() || n == 0 {
			return g.core.Engine.Barrier()
		}
		s.region, err = g.core.NewRegion(n * h.Type.Size())
		return err
	})
	var data []T
	switch {
	case err != nil:
		return nil, err
	case invalid != nil: // on a non-member
		return nil, fmt.Errorf("dist: Shared: %w", invalid)
	case s.region == nil:
		data = make([]T, n)
	default:
		// The memory is page-aligned and long enough, and T holds no pointers.
		data = unsafe.Slice((*T)(unsafe.Pointer(&s.region.Bytes()[0])), n)
	}
	s.data.Store(&data)
	return s, nil
}

func (g *Group) checkSharedLength(t elem.Type, n int) error {
	if n < 0 {
		return fmt.Errorf("n is %d; it must not be negative", n)
	}
	memory, ranks := machineMemory(), 1
	if g.inner().SharesMemory() {
		ranks = g.Size()
	}
	if n > memory/(ranks*t.Size()) {
		return fmt.Errorf("%d × %v×%d is more than this node's %d MiB of memory; ask for fewer elements", ranks, t, n, memory>>20)
	}
	return nil
}

// Data returns the elements, or nil after Close. They outlive the group and Finalize.
func (s *SharedSlice[T]) Data() []T {
	if s != nil {
		if data := s.data.Load(); data != nil {
			return *data
		}
	}
	return nil
}

// Buffer returns a view of the elements.
func (s *SharedSlice[T]) Buffer() Buffer { return Slice(s.Data()) }

// Close gives the memory back. It waits for no other rank, and closing twice is harmless.
// Slices that came from Data stay safe to touch, but their contents are lost. Without
// Close, the memory is held until the group is closed and no such slice is left.
func (s *SharedSlice[T]) Close() error {
	if s != nil && s.data.Swap(nil) != nil && s.region != nil {
		s.region.Close()
		s.region = nil
	}
	return nil
}
