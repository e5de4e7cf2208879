package dist

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
)

// AllReduceMany gives what [Group.AllReduce] would on each of bufs, but in one call that
// takes about as long as that of a single buffer of their total size. The buffers have
// one element type and do not overlap. All members pass the same lengths in the same
// order. Otherwise a [MismatchError] names the first buffer that differs.
//
// On NCCL a list in device memory is one launch. If one member's list has device memory,
// every member's must.
func (g *Group) AllReduceMany(ctx context.Context, bufs []Buffer, op Op) error {
	h, onDevice, invalid := checkMany(bufs, op)
	if onDevice && g.Rank() >= 0 {
		g.core.Device.RouteMany(&h)
		return g.inner().Call(ctx, &h, g.core.CheckOnDevice(ctx, invalid, bufs...), func() error {
			return g.explainLists(g.core.Device.RunMany(h, bufs), bufs)
		})
	}
	return g.inner().Call(ctx, &h, invalid, func() error {
		pieces := slices.Grow(g.pieces[:0], len(bufs))[:len(bufs)]
		g.pieces = pieces
		defer clear(pieces) // do not keep the caller's buffers alive
		for i, buf := range bufs {
			pieces[i] = elem.Bytes(buf)
		}
		return g.explainLists(g.core.Engine.ReduceMany(pieces, h.Type, op), bufs)
	})
}

// explainLists takes the result of an AllReduceMany, and names the buffer behind a mismatch.
func (g *Group) explainLists(err error, bufs []Buffer) error {
	if err == nil {
		return nil
	}
	return g.core.Monitor.ExplainLists(err, g.core.Engine.Barrier, bufs)
}

// checkMany returns the header of an AllReduceMany. It has a few nanoseconds for each
// buffer, and allocates only on failure.
func checkMany(bufs []Buffer, op Op) (h control.Header, onDevice bool, err error) {
	h = control.Header{Call: control.AllReduceMany, Op: op}
	var digest uint64
	for i, buf := range bufs {
		if err := elem.Fault(buf); err != nil {
			return h, false, fmt.Errorf("buffer %d: %w", i, err)
		}
		if t := elem.TypeIn(buf); t != h.Type && t != elem.None {
			if h.Type != elem.None {
				return h, false, fmt.Errorf("buffer %d holds %v but an earlier one holds %v; make one call for each element type", i, t, h.Type)
			}
			h.Type = t
		}
		h.Count += int64(buf.Len())
		digest = digest*0x9e3779b97f4a7c15 + uint64(buf.Len()) + 1 // any large odd factor serves
		onDevice = onDevice || elem.NeedsCUDA(buf)
	}
	if onDevice {
		digest = ^digest
	}
	h.Digest = max(uint32(control.Mix(digest)), 1)
	return h, onDevice, firstError(h.Type.Check(op), checkDisjoint(bufs))
}

// lastOrder holds the indices that last sorted some buffers by address, unless a call has
// taken them. A program passes the same list again and again, so there is seldom more to
// sort. A sync.Pool would drop them at random under the race detector, and so allocate.
var lastOrder atomic.Pointer[[]int]

func checkDisjoint(bufs []Buffer) error {
	order := lastOrder.Swap(nil)
	if order == nil {
		order = new([]int)
	}
	defer lastOrder.Store(order)
	if len(*order) != len(bufs) {
		*order = slices.Grow((*order)[:0], len(bufs))
		for i := range bufs {
			*order = append(*order, i)
		}
	}
	if _, _, rising := rises(bufs, *order); rising {
		return nil
	}
	slices.SortFunc(*order, func(a, b int) int { return cmp.Compare(elem.Address(bufs[a]), elem.Address(bufs[b])) })
	if a, b, rising := rises(bufs, *order); !rising {
		return fmt.Errorf("buffers %d and %d overlap; give each memory of its own", min(a, b), max(a, b))
	}
	return nil
}

// rises reports whether, in this order, each buffer starts at or after the end of the one
// before. If not, it returns the first two that fail.
func rises(bufs []Buffer, order []int) (previous, next int, ok bool) {
	var end uintptr
	for _, next = range order {
		if buf := bufs[next]; buf.Len() > 0 {
			if elem.Address(buf) < end {
				return previous, next, false
			}
			previous, end = next, elem.Address(buf)+uintptr(elem.SizeOf(buf))
		}
	}
	return 0, 0, true
}
