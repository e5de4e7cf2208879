package ncclbind

// #include "bridge.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"runtime"
)

// Group starts together the collectives and messages that calls makes on c, so that
// ranks that send to each other cannot deadlock. They reach their streams only when
// Group returns. calls must make them on its own goroutine. Groups may nest.
//
// If the outermost group fails, c is aborted: it may hold half of what its peers expect.
//
// It is ncclGroupStart and ncclGroupEnd.
func (c *Comm) Group(ctx context.Context, calls func() error) error {
	if c != nil && c.grouping {
		return calls()
	}
	if err := contextError(ctx); err != nil {
		return err
	}
	if _, err := c.idle("Group"); err != nil {
		return err
	}
	if err := c.Start(calls); err != nil {
		return errors.Join(err, c.Abort())
	}
	return c.poll(ctx, c.Ready)
}

// Start is [Comm.Group] for a caller that does its own waiting. Until [Comm.Ready]
// has returned true the calls are not on their streams, and c takes no other call
// but Wait and Abort. After an error, abort c.
func (c *Comm) Start(calls func() error) (err error) {
	in, err := c.idle("ncclGroupStart")
	if err != nil {
		return err
	}
	runtime.LockOSThread() // the group is the thread's
	defer runtime.UnlockOSThread()
	if err := ncclError("ncclGroupStart", C.start_group(c.handle)); err != nil {
		return err
	}
	c.grouping = true
	defer func() { // also in a panic, or the thread would stay in the group
		c.grouping, c.unsettled = false, true
		err = cmp.Or(err, ncclError("ncclGroupEnd", C.end_group(in)))
	}()
	return calls()
}

// A launch is one collective or message, with what has to hold for it.
type launch struct {
	call     string
	invalid  error
	dst, src span
	stream   Stream
}

// run makes the call, and unless that is inside a group waits until it is on its stream.
func (c *Comm) run(ctx context.Context, l launch, call func(in C.CUcontext, comm C.ncclComm_t, stream C.cudaStream_t) C.int) error {
	in, err := c.current()
	if err == nil && !c.grouping {
		_, err = c.idle(l.call)
	}
	_, closed := l.stream.current()
	if err = cmp.Or(err, closed, l.invalid, l.dst.check(), l.src.check(), contextError(ctx)); err != nil {
		return err
	}
	for _, d := range [...]*Device{l.stream.device, l.dst.device, l.src.device} {
		if d != nil && d.index != c.device.index {
			return errors.New("ncclbind: " + l.call + ": the stream and the buffers must be on the Comm's device")
		}
	}
	if !c.grouping {
		return c.settle(ctx, l.call, call(in, c.handle, l.stream.handle))
	}
	if C.grouped() != c.handle {
		return errors.New("ncclbind: " + l.call + " was called while another goroutine has the Comm in a group")
	}
	c.latest = l.call
	return ncclError(l.call, call(in, c.handle, l.stream.handle))
}
