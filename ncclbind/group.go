package ncclbind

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
// If the outermost group fails, c is aborted, since its peers expect those calls.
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
		return errors.Join(err, c.giveUp())
	}
	return c.await(ctx, c.Ready)
}

// Start is [Comm.Group] for a caller that does its own waiting. Until [Comm.Ready]
// has returned true the calls are not on their streams, and c takes no other call
// but Wait and Abort. After an error, abort c.
func (c *Comm) Start(calls func() error) error {
	in, err := c.idle("ncclGroupStart")
	if err != nil {
		return err
	}
	if err := c.collect(calls); err != nil {
		return err
	}
	c.unsettled = true
	status := c.flush(in)
	return ncclError(c.latest, status)
}

// collect leaves the operations that calls makes in c.operations.
func (c *Comm) collect(calls func() error) error {
	runtime.LockOSThread() // so that the mark tells this goroutine from the others
	defer runtime.UnlockOSThread()
	cMarkGroup(c.handle)
	c.grouping, c.operations, c.names = true, c.operations[:0], c.names[:0]
	defer func() { // also in a panic
		c.grouping = false
		cMarkGroup(0)
	}()
	return calls()
}

// flush gives NCCL the operations, as one group.
func (c *Comm) flush(in cuContext) cInt {
	// After an empty group NCCL 2.19 to 2.25 would launch the thread's previous one again.
	if len(c.operations) == 0 {
		return ncclSuccess
	}
	if c.thread == nil {
		return c.launchGroup(in) // with no closure to allocate
	}
	return c.thread.do(func() cInt { return c.launchGroup(in) })
}

func (c *Comm) launchGroup(in cuContext) cInt {
	o := cLaunchGroup(in, c.handle, &c.operations[0], cInt(len(c.operations)))
	c.latest = c.names[o.last]
	return o.status
}

// A launch is one collective or message, with what has to hold for it.
type launch struct {
	call     string
	invalid  error
	dst, src span
	stream   Stream
}

// run adds o, with l's buffers and stream, to the open group. If there is none it
// starts o, and waits until it is on its stream.
func (c *Comm) run(ctx context.Context, l launch, o cOperation) error {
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
		c.operations, c.names = c.operations[:0], c.names[:0]
	} else if cGrouped() != c.handle {
		return errors.New("ncclbind: " + l.call + " was called while another goroutine has the Comm in a group")
	}
	o.dst, o.src, o.stream = l.dst.c(), l.src.c(), l.stream.handle
	c.operations, c.names = append(c.operations, o), append(c.names, l.call)
	if c.grouping {
		return nil
	}
	return c.settle(ctx, l.call, c.flush(in))
}
