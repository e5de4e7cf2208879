package ncclbind

import "runtime"

// A commThread is an OS thread that makes all the calls of one Comm, and no others.
//
// Before 2.27, NCCL keeps the work of a nonblocking call in the variables of the thread
// that made it, until a later call clears them. Meanwhile another communicator's call
// on that thread fails or overwrites them, and they are freed if the thread ends.
// Before 2.19 an abort stops the calling thread's work, whoever's it is, and frees the
// communicator under any other. Only a query of the state is safe from everywhere.
//
// The nil commThread makes its calls in place.
type commThread struct {
	calls    chan func() cInt
	statuses chan cInt
}

// newCommThread returns nil if this NCCL needs none.
func newCommThread() *commThread {
	if ncclVersion >= 22700 {
		return nil
	}
	t := &commThread{make(chan func() cInt), make(chan cInt)}
	go func() {
		runtime.LockOSThread() // for good, so that what NCCL leaves in it ends with it
		for call := range t.calls {
			t.statuses <- call()
		}
		if ncclVersion < 21900 {
			// Only the start of a group joins NCCL's last thread, which writes to this one's variables.
			cLaunchGroup(0, 0, nil, 0)
		}
	}()
	return t
}

func (t *commThread) do(call func() cInt) cInt {
	if t == nil {
		return call()
	}
	t.calls <- call
	return <-t.statuses
}

// doAndEndGroup is do for a call that can fail inside a group of NCCL's own, which would put off
// the thread's later calls for ever. The error is made before the group is ended, because where
// none is open that overwrites NCCL's last message.
func (t *commThread) doAndEndGroup(name string, call func() (status cInt, inGroup bool)) (err error) {
	t.do(func() cInt {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		status, inGroup := call()
		err = ncclError(name, status)
		if inGroup {
			cEndGroup()
		}
		return status
	})
	return err
}

// endThread ends c's thread, if it has one.
func (c *Comm) endThread() {
	if c.thread != nil {
		close(c.thread.calls)
		c.thread = nil
	}
}
