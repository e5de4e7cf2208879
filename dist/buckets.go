package dist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/gpu"
)

// defaultBucketSize is large enough to reach the full bandwidth of a node.
const defaultBucketSize = 1 << 20

// Buckets all-reduces a model's gradients while the backward pass is still computing
// them. It puts neighbours in the list together into buckets, and starts a bucket's
// all-reduce as soon as its buffers and all earlier buckets are ready.
//
// In each step, call Ready for each gradient once it is final, and then Wait. Members
// may do so in different orders, since the buckets always start in theirs; if they do,
// they must make no other call on the group between the first Ready and Wait. One
// goroutine at a time may use it.
type Buckets struct {
	group   *Group
	op      Op
	bufs    []Buffer
	buckets [][]Buffer
	ends    []int // of the buckets, in the list

	// The current step.
	ready   []bool
	marks   []gpu.Marks // by bucket
	counted int         // all buffers before this one are ready
	works   []*Work     // of the first buckets
	err     error       // why the next bucket did not start
}

// NewBuckets prepares to reduce bufs with op in every step. It makes no call. List the
// buffers in the order in which they become ready, which is usually from the last layer
// to the first, with the same lengths and types on all members.
//
// A bucket ends once it has size bytes, or 1 MiB if size is 0, and where the element
// type changes.
func NewBuckets(g *Group, bufs []Buffer, op Op, size int) (*Buckets, error) {
	if size < 0 {
		return nil, fmt.Errorf("dist: NewBuckets: the size is %d; give a bucket's bytes, or 0 for the default", size)
	}
	bufs = slices.Clone(bufs)
	b := &Buckets{group: g, op: op, bufs: bufs, ready: make([]bool, len(bufs))}
	first, bytes := 0, 0
	for i, buf := range bufs {
		if err := checkReduction(buf, op); err != nil {
			return nil, fmt.Errorf("dist: NewBuckets: buffer %d: %w", i, err)
		}
		bytes += elem.SizeOf(buf)
		if bytes >= cmp.Or(size, defaultBucketSize) || i+1 == len(bufs) || elem.TypeIn(bufs[i+1]) != elem.TypeIn(buf) {
			b.buckets, b.ends = append(b.buckets, bufs[first:i+1]), append(b.ends, i+1)
			first, bytes = i+1, 0
		}
	}
	if err := checkDisjoint(bufs); err != nil {
		return nil, fmt.Errorf("dist: NewBuckets: %w", err)
	}
	b.marks = make([]gpu.Marks, len(b.buckets))
	return b, nil
}

var errNoBuckets = errors.New("dist: these Buckets did not come from NewBuckets")

// Ready says that buffer i of the list is final. Leave it alone from now until Wait has
// returned. ctx governs the calls that this starts, so it must last until then too.
//
// A buffer on a device is final once the work that is now on its stream is done.
func (b *Buckets) Ready(ctx context.Context, i int) error {
	switch {
	case b == nil || b.ready == nil:
		return errNoBuckets
	case i < 0 || i >= len(b.ready):
		return fmt.Errorf("dist: Buckets.Ready(%d): there are %d buffers, counted from 0", i, len(b.ready))
	case b.ready[i]:
		return fmt.Errorf("dist: Buckets.Ready(%d) was called twice in one step; end each step with Wait", i)
	}
	b.setReady(i)
	b.startReady(ctx)
	return b.err
}

func (b *Buckets) setReady(i int) {
	b.ready[i] = true
	if b.err == nil {
		bucket, _ := slices.BinarySearch(b.ends, i+1)
		b.group.inner().Mark(&b.marks[bucket], b.bufs[i])
	}
}

// startRest starts the step's remaining buckets, as they are. ctx only limits the waiting.
func (b *Buckets) startRest(ctx context.Context) {
	for i, ready := range b.ready {
		if !ready {
			b.setReady(i)
		}
	}
	b.startReady(context.WithoutCancel(ctx))
}

func (b *Buckets) startReady(ctx context.Context) {
	for b.counted < len(b.ready) && b.ready[b.counted] {
		b.counted++
	}
	for b.err == nil && len(b.works) < len(b.buckets) && b.ends[len(b.works)] <= b.counted {
		var w *Work
		bucket, marks := b.buckets[len(b.works)], b.marks[len(b.works)]
		b.marks[len(b.works)] = gpu.Marks{} // they are the call's
		if len(bucket) == 1 {
			w, b.err = b.group.startAllReduce(ctx, bucket[0], b.op, marks, nil) // which is faster on a shared buffer
		} else {
			w, b.err = b.group.startAllReduceMany(ctx, bucket, b.op, marks, nil)
		}
		if b.err == nil {
			b.works = append(b.works, w)
		}
	}
}

// WaitOnStream is [Work.WaitOnStream] for all buckets, so that the optimizer's kernels can be
// queued behind them. Like Wait it starts those that remain. Wait must still end the step.
func (b *Buckets) WaitOnStream(ctx context.Context, stream uintptr) error {
	if b == nil || b.ready == nil {
		return errNoBuckets
	}
	if ctx == nil {
		return fmt.Errorf("dist: Buckets.WaitOnStream: %w", control.ContextError(ctx))
	}
	b.startRest(ctx)
	for _, w := range b.works {
		if err := w.WaitOnStream(ctx, stream); err != nil {
			return err
		}
	}
	return b.err
}

// Wait ends the step: it returns once all buffers hold their results, or with the step's
// first error. Buffers that were not announced with Ready, such as those of layers that
// the step skipped, are reduced as they are.
//
// If ctx ends first, the step goes on and still owns the buffers, as with [Work.Wait].
func (b *Buckets) Wait(ctx context.Context) error {
	if b == nil || b.ready == nil {
		return errNoBuckets
	}
	if ctx == nil {
		return fmt.Errorf("dist: Buckets.Wait: %w", control.ContextError(ctx))
	}
	b.startRest(ctx)
	var err error
	for _, w := range b.works {
		if cause := w.core.Wait(ctx); cause != nil {
			return fmt.Errorf("dist: Buckets.Wait gave up on a step, which goes on: %w", cause)
		}
		err = firstError(err, w.core.Err)
	}
	err = firstError(err, b.err)
	clear(b.ready)
	for i := len(b.works); i < len(b.marks); i++ { // those that an error kept from starting
		b.group.inner().Unmark(&b.marks[i])
	}
	b.counted, b.works, b.err = 0, b.works[:0], nil
	return err
}
