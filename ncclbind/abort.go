package ncclbind

import (
	"errors"
	"time"
)

// abortGrace is how long a call that has failed waits for the abort of its Comm.
const abortGrace = time.Second

// Abort ends c's work on the device, finished or not, and releases c. The other ranks
// have to abort too, and it may wait until they have.
//
// A call that aborts c because it has failed waits only a second, and leaves the rest to the
// background. Abort then waits for that. Otherwise it does nothing on a released Comm.
//
// It is ncclCommAbort.
func (c *Comm) Abort() error {
	if c != nil && c.aborted != nil {
		<-c.aborted
	}
	if c == nil || c.handle == 0 {
		return nil
	}
	in, err := c.abortable()
	if err != nil {
		return err
	}
	defer c.forget()
	return ncclError("ncclCommAbort", c.thread.do(func() cInt { return ncclCommAbort(in, c.handle) }))
}

func (c *Comm) abortable() (cuContext, error) {
	in, err := c.current()
	if err == nil && cGrouped() != 0 {
		err = bridgeError("ncclCommAbort", statusInGroup)
	}
	return in, err
}

// giveUp is Abort within abortGrace. ncclCommAbort joins NCCL's proxy thread, which can
// stay for as long as peers are connected.
func (c *Comm) giveUp() error {
	if c.handle == 0 {
		return nil
	}
	if _, err := c.abortable(); err != nil {
		return err
	}
	device, err := OpenDevice(c.device.index) // the caller may close its own meanwhile
	if err != nil {
		return err
	}
	rest, aborted := &Comm{device: device, handle: c.handle, thread: c.thread}, make(chan struct{})
	c.handle, c.thread, c.aborted = 0, nil, aborted
	var failure error
	go func() {
		defer close(aborted)
		failure = errors.Join(rest.Abort(), device.Close())
	}()
	select {
	case <-aborted:
		return failure
	case <-time.After(abortGrace):
		return nil
	}
}

// afterAbort calls then once no abort of c is under way, which is usually at once.
func (c *Comm) afterAbort(then func()) {
	if c.aborted == nil {
		then()
		return
	}
	select {
	case <-c.aborted:
		then()
	default:
		go func() {
			<-c.aborted
			then()
		}()
	}
}
