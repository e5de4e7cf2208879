package mpi

import "slices"

// Bsend is a [Send] that copies data, and returns without waiting for dest. There is no buffer to
// attach: the copy takes Go's memory until it has been sent. A long one moves only while this rank
// is in some call, at the latest in [Finalize].
//
// It does the work of MPI_Bsend.
func Bsend[T any](c *Comm, data []T, dest, tag int) error { return bsend(c, "Bsend", data, dest, tag) }

// Ibsend is a [Bsend] that returns a request, which is already complete.
//
// It does the work of MPI_Ibsend.
func Ibsend[T any](c *Comm, data []T, dest, tag int) (*Request, error) {
	if err := bsend(c, "Ibsend", data, dest, tag); err != nil {
		return nil, err
	}
	return &Request{name: "Ibsend", done: true}, nil
}

func bsend[T any](c *Comm, name string, data []T, dest, tag int) error {
	for _, r := range pending.sample(2) { // more than one, so that the copies do not pile up
		r.sweep()
	}
	data = slices.Clone(data)
	k := beginStarted(c, name, nil, data)
	k.send(mpiSend, memory(data), dest, tag)
	r, err := k.endStarted()
	if err == nil {
		r.checked.excuse()
		_, _, err = r.Test()
	}
	return err
}
