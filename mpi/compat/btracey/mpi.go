package mpi

import (
	"bytes"
	"fmt"
)

// Interface is an implementation of this package's functions.
type Interface interface {
	Init() error
	Finalize()
	Rank() int
	Size() int
	Send(data any, destination, tag int) error
	Receive(data any, source, tag int) error
}

var (
	current    Interface = new(transport)
	registered bool
)

// Register replaces MPI with another implementation. Call it before Init. A second
// call panics.
func Register(implementation Interface) {
	if registered {
		panic("mpi: Register was called twice")
	}
	current, registered = implementation, true
}

// Init joins the job. Call it once, before all else.
func Init() error { return current.Init() }

// Finalize leaves the job. The program may go on.
func Finalize() { current.Finalize() }

// Rank returns this process's rank, or -1 before Init.
func Rank() int { return current.Rank() }

// Size returns the number of processes, or 0 before Init.
func Size() int { return current.Size() }

// Send sends data, as a gob, and returns once destination has received it. Any int
// is a tag, and a process may send to itself. Sends that are under way at once
// must differ in destination or tag, or the later one returns [TagExists].
func Send(data any, destination, tag int) error { return current.Send(data, destination, tag) }

// Receive waits for the message with tag from source, and decodes it into what data
// points to. Receives that are under way at once must differ in source or tag.
func Receive(data any, source, tag int) error { return current.Receive(data, source, tag) }

// TagExists is the error for a tag that a call for the same peer is still using.
type TagExists struct{ Tag int } //nolint:errname // the original's name

func (e TagExists) Error() string {
	return fmt.Sprintf("mpi: tag %d is in use by another call for the same peer; give concurrent calls different tags", e.Tag)
}

// Raw is bytes that travel as they are.
type Raw []byte

// GobEncode returns a copy of r.
func (r Raw) GobEncode() ([]byte, error) { return bytes.Clone(r), nil }

// GobDecode sets r to a copy of data, in its own memory if that is long enough.
func (r *Raw) GobDecode(data []byte) error {
	if len(*r) < len(data) {
		*r = nil
	}
	*r = append((*r)[:0], data...)
	return nil
}
