package ncclbind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/lockstep/lockstep/internal/native/signals"
	"github.com/lockstep/lockstep/internal/proc/poll"
)

// A UniqueID lets the ranks of a new communicator find each other. One rank makes it
// and sends it to the others. It serves one call of [NewComm] on each, even if that
// call fails.
type UniqueID [128]byte

// NewUniqueID makes an ID. It needs no GPU. Until the ID is used, NCCL keeps a thread
// and a listening socket for it.
//
// It is ncclGetUniqueId.
func NewUniqueID() (UniqueID, error) {
	var id UniqueID
	if err := loadNCCL(); err != nil {
		return id, err
	}
	get := func() error { return ncclError("ncclGetUniqueId", ncclGetUniqueID(0, id.c())) }
	guarding.Lock()
	defer guarding.Unlock()
	var err error
	if pluginsGuarded.Load() {
		err = get()
	} else {
		err = signals.Keep(get) // before 2.22 this call loads the plug-in too
	}
	return id, err
}

func (id *UniqueID) c() *ncclUniqueID {
	// Both are NCCL_UNIQUE_ID_BYTES bytes, or this would not compile.
	return (*ncclUniqueID)(unsafe.Pointer((*[ncclUniqueIDBytes]byte)(id)))
}

// A Comm is one rank's end of an NCCL communicator. One goroutine at a time may use
// it. It is nonblocking in NCCL's sense, which is what lets a context end any wait.
// A wait that ends so, or with a failure, aborts the Comm, and gives that a second:
// see [Comm.Abort].
type Comm struct {
	device     *Device
	handle     ncclComm // 0 once released
	rank, size int
	latest     string // the latest C function, which an asynchronous error is about
	grouping   bool
	unsettled  bool // Start has returned, and Ready has not yet returned true
	thread     *commThread
	aborted    chan struct{} // nil unless c has been given up; closed once that abort has returned

	// What the next launch holds, and the C function of each.
	operations []cOperation
	names      []string
}

// NewComm joins, with device d, the communicator of the given size that id stands
// for. It returns when all ranks have joined. Each needs a GPU of its own.
//
// It is ncclCommInitRankConfig.
func NewComm(ctx context.Context, d *Device, id UniqueID, rank, size int) (*Comm, error) {
	const call = "ncclCommInitRankConfig"
	in, err := d.current()
	if err = cmp.Or(loadNCCL(), err, contextError(ctx)); err != nil {
		return nil, err
	}
	switch {
	case rank < 0 || rank >= size || size > math.MaxInt32:
		return nil, fmt.Errorf("ncclbind: NewComm: there is no rank %d of %d", rank, size)
	case id == UniqueID{}:
		return nil, errors.New("ncclbind: NewComm: the ID is zero; make it on one rank with NewUniqueID, and send it to the others")
	case cGrouped() != 0:
		return nil, bridgeError(call, statusInGroup)
	}
	// C memory, since before 2.18 a thread of NCCL's reads it until the init has ended.
	handle := newCommHandle()
	c := &Comm{device: d, rank: rank, size: size, latest: call, thread: newCommThread()}
	defer c.afterAbort(func() { freeCommHandle(handle) })
	if err := keepingSignals(func() error {
		var status cInt
		err := c.thread.doAndEndGroup(call, func() (cInt, bool) {
			status = cInitComm(in, handle, cInt(size), id.c(), cInt(rank))
			c.handle = *handle
			// NCCL 2.29 and 2.32 leave a group open when they cannot get the device.
			return status, status == ncclUnhandledCudaError && c.handle == 0
		})
		if err != nil {
			return errors.Join(err, c.giveUp())
		}
		if status == ncclSuccess && os.Getenv("NCCL_COMM_BLOCKING") == "1" {
			c.endThread() // a blocking call leaves nothing in its thread
		}
		return c.await(ctx, c.Ready)
	}); err != nil {
		c.endThread()
		return nil, err
	}
	return c, nil
}

var (
	// pluginsGuarded says that an init has succeeded under signals.Keep, or is running there.
	pluginsGuarded atomic.Bool
	// guarding keeps an init from getting there ahead of a NewUniqueID that found none.
	guarding sync.Mutex
)

// keepingSignals runs an init. The first loads NCCL's network plug-in, which may load
// UCX. The others must not queue behind it, since it may be waiting for one of them.
func keepingSignals(start func() error) error {
	guarding.Lock()
	guarded := pluginsGuarded.Swap(true)
	guarding.Unlock()
	if guarded {
		return start()
	}
	err := signals.Keep(start)
	pluginsGuarded.Store(err == nil)
	return err
}

// Rank returns this rank's number.
func (c *Comm) Rank() int { return c.rank }

// Size returns the number of ranks.
func (c *Comm) Size() int { return c.size }

// Handle returns the ncclComm_t, for calls of NCCL that this package lacks, or 0 once c is
// released. Make them with the device's primary context current, and never while c is in use.
// They can return ncclInProgress: then poll [Comm.Ready]. Before NCCL 2.27 they need
// NCCL_COMM_BLOCKING=1, since a nonblocking communicator belongs to a thread of this package.
func (c *Comm) Handle() uintptr {
	if c == nil {
		return 0
	}
	return uintptr(c.handle)
}

func (c *Comm) current() (cuContext, error) {
	if c == nil || c.handle == 0 {
		return 0, errors.New("ncclbind: the Comm is nil, or was finalized or aborted")
	}
	return c.device.current()
}

// idle is current for a call that cannot be part of a group, and that needs NCCL to
// be through with the previous one.
func (c *Comm) idle(call string) (cuContext, error) {
	in, err := c.current()
	switch {
	case err != nil:
	case cGrouped() != 0:
		err = bridgeError(call, statusInGroup)
	case c.unsettled:
		err = fmt.Errorf("ncclbind: %s was called after Start, before Ready had returned true", call)
	}
	return in, err
}

// Split makes a communicator for each color, and returns this rank's. Its ranks are
// ordered by key. All ranks of c call it, and one with a negative color gets nil.
// Before NCCL 2.18 the error matches errors.ErrUnsupported.
//
// It is ncclCommSplit.
func (c *Comm) Split(ctx context.Context, color, key int) (*Comm, error) {
	const call = "ncclCommSplit"
	in, err := c.idle(call)
	if err = cmp.Or(err, contextError(ctx)); err != nil {
		return nil, err
	}
	if color > math.MaxInt32 || key != int(int32(key)) {
		return nil, fmt.Errorf("ncclbind: Split: color %d and key %d must fit in 32 bits", color, key)
	}
	// C memory, since a thread of NCCL's writes it after the call has returned. That
	// thread has ended once settle has succeeded, or its abort has returned.
	handle := newCommHandle()
	// With no configuration the child inherits c's.
	status := c.thread.do(func() cInt {
		return ncclCommSplit(in, c.handle, cInt(max(color, ncclSplitNoColor)), cInt(key), handle, nil)
	})
	if status == statusMissing {
		freeCommHandle(handle)
		return nil, ncclError(call, status)
	}
	needsThread := c.thread != nil
	adopt := func() *Comm {
		child := &Comm{device: c.device, handle: *handle}
		if needsThread && child.handle != 0 {
			child.thread = newCommThread()
		}
		return child
	}
	if err := c.settle(ctx, call, status); err != nil {
		c.afterAbort(func() { // NCCL hands out a child that failed, too
			child := adopt()
			freeCommHandle(handle)
			_ = child.giveUp() // the call already has its error
		})
		return nil, err
	}
	child := adopt()
	freeCommHandle(handle)
	if child.handle == 0 {
		return nil, nil
	}
	if err := child.settle(ctx, call, ncclInProgress); err != nil {
		return nil, err
	}
	var rank, size cInt
	if err := cmp.Or(ncclError("ncclCommUserRank", ncclCommUserRank(in, child.handle, &rank)),
		ncclError("ncclCommCount", ncclCommCount(in, child.handle, &size))); err != nil {
		return nil, errors.Join(err, child.giveUp())
	}
	child.rank, child.size = int(rank), int(size)
	return child, nil
}

// Ready reports whether NCCL has put all of c's calls on their streams. An error is
// the communicator's asynchronous one, such as the loss of a peer: then abort c.
//
// It is ncclCommGetAsyncError.
func (c *Comm) Ready() (bool, error) {
	in, err := c.current()
	if err != nil {
		return false, err
	}
	status := cCommState(in, c.handle)
	if status == ncclSuccess {
		c.unsettled = false
	}
	return status == ncclSuccess, ncclError(c.latest, status)
}

// Wait waits for all work on s. Unlike [Stream.Synchronize] it ends with ctx, or when
// c fails, and then it aborts c.
func (c *Comm) Wait(ctx context.Context, s Stream) error {
	_, err := s.current()
	_, closed := c.current()
	if closed != nil || err != nil {
		return cmp.Or(closed, err)
	}
	if c.grouping {
		return bridgeError("Wait", statusInGroup)
	}
	return c.await(ctx, func() (bool, error) {
		if ready, err := c.Ready(); !ready {
			return false, err
		}
		if done, err := s.Done(); !done {
			return false, err
		}
		return c.Ready() // a kernel also ends when it fails
	})
}

// settle waits until NCCL is through with a call that has returned status.
func (c *Comm) settle(ctx context.Context, call string, status cInt) error {
	c.latest = call
	if err := ncclError(call, status); err != nil {
		return errors.Join(err, c.giveUp())
	}
	return c.await(ctx, c.Ready)
}

// spinFor covers most kernels, whose callers would notice a sleep.
const spinFor = 5 * time.Millisecond

// Only tests change yield.
var yield = poll.Yield

// await waits for ready. If that fails or ctx ends, it aborts c.
func (c *Comm) await(ctx context.Context, ready func() (bool, error)) error {
	var err error
	over := func() (done bool) {
		done, err = ready()
		if !done {
			err = cmp.Or(err, contextError(ctx))
		}
		return done || err != nil
	}
	for start := time.Now(); !over(); runtime.Gosched() {
		if time.Since(start) > spinFor {
			_ = poll.Until(context.Background(), over) // over watches ctx, which may be nil
			break
		}
		yield() // NCCL's thread may need this core
	}
	if err != nil {
		return errors.Join(err, c.giveUp())
	}
	return nil
}

func contextError(ctx context.Context) error {
	if ctx == nil {
		return errors.New("ncclbind: the context is nil; pass context.Background() if you have none")
	}
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("ncclbind: %w", err)
	}
	return nil
}

// Finalize completes c's work and releases it. All ranks call it, and it may wait for
// them. If ctx ends first, it aborts c. On a released Comm it does nothing.
//
// It is ncclCommFinalize, and then ncclCommDestroy.
func (c *Comm) Finalize(ctx context.Context) error {
	if c == nil || c.handle == 0 {
		return nil
	}
	in, err := c.idle("ncclCommFinalize")
	if err != nil {
		return err
	}
	status := c.thread.do(func() cInt { return ncclCommFinalize(in, c.handle) })
	if err := c.settle(ctx, "ncclCommFinalize", status); err != nil {
		return err
	}
	defer c.forget()
	return c.thread.doAndEndGroup("ncclCommDestroy", func() (cInt, bool) {
		status := ncclCommDestroy(in, c.handle)
		// From 2.24 on NCCL leaves a group open if the communicator has just got an error.
		return status, status > 0 && status != ncclInProgress
	})
}

// forget follows c's last call.
func (c *Comm) forget() {
	c.handle = 0
	c.endThread()
}
