package mpi

import "errors"

// MPI pairs the collective calls on a communicator by their order. Two goroutines have no
// order, so the library would pair one's call with the other's on another rank.

var errReserved = errors.New("another goroutine is in a collective call on this communicator or file, and their data would be mixed; " +
	"give each goroutine a communicator of its own, from Dup")

func (c *Comm) tryReserve() bool { return c != nil && c.reserved.CompareAndSwap(false, true) }

// release undoes a reservation. For nil it does nothing.
func (c *Comm) release() {
	if c != nil {
		c.reserved.Store(false)
	}
}

// reserve keeps other collective calls off the communicator, and returns it, or nil if the
// call has failed. Defer the release, since the caller's functions and encoders may panic.
func (k *call) reserve() *Comm {
	if !k.failed() && k.comm.tryReserve() {
		if k.checked != nil {
			k.checked.collective = true
		}
		return k.comm
	}
	k.check(errReserved)
	k.comm = placeholder // the scratch memory is the other goroutine's
	return nil
}
