// Package backend is the contract between dist and the libraries that carry data
// where shared memory does not. Each folder below it implements the contract for
// one library.
//
// A backend only sends and receives messages. Collectives, deadlines, the comparison of
// headers and all arithmetic are done above it, once. Three rules make that safe:
//
//   - A library call cannot be cancelled. So operations only start work, and the
//     caller polls it. The memory is not the user's, unless the Comm is a Canceler.
//     After a failure it is left to the operation, until an Abandoner gives it back.
//   - A library may crash or hang on sizes that differ between ranks. So the first
//     messages of each call carry the header, into buffers of a fixed size.
//   - A stuck library cannot say who is missing. That is package control's job.
//
// An ability that some libraries lack is a further interface.
package backend

import "context"

// A Backend is an open library, on one rank of a job.
type Backend interface {
	Name() string
	// Connect joins the given world ranks, in that order. Only they call it, all
	// with the same id, which differs from that of any open Comm of the same ranks.
	// It may block until all have called, and if it can, it gives up with ctx.
	Connect(ctx context.Context, ranks []int, id uint32) (Comm, error)
	// Close releases the library.
	Close() error
}

// A Bootstrap is the backend through which the ranks of a job have met. The other
// backends meet over it. Its Comms are Messengers.
type Bootstrap interface {
	Backend
	// Place returns this rank's place in the job.
	Place() Place
	// CloseWaitsForAll reports whether Close needs all ranks. If so, then during a panic
	// Close only readies the launcher for the end of this process, and returns an error.
	CloseWaitsForAll() bool
}

// An Aborter is a Bootstrap whose library runs the job's processes: none exits before
// the others have finalized, and it can end them all.
type Aborter interface {
	Abort(code int)
}

// A Place is where a rank is.
type Place struct {
	Rank, Size int
	// Node differs between ranks that the library holds to be on different nodes. It is
	// -1 if the library does not know.
	Node int
}

// A Comm connects the members of one group.
type Comm interface {
	Messenger
	// Share returns a second Comm on the same connections, for the channel Tagged, which one
	// goroutine may use while another uses the first. All members call it, once. It is closed or
	// abandoned before the first is.
	Share() Comm
	// Close waits for no other member. No operation may be unfinished.
	Close() error
}

// A Messenger can carry messages between two members of a Comm. They keep their
// order for each pair and channel. A message may be empty. Several may be under way at once.
type Messenger interface {
	Send(data []byte, dest int, ch Channel) (Operation, error)
	// Recv accepts a message that is no longer than buf.
	Recv(buf []byte, source int, ch Channel) (Operation, error)
}

// A Channel keeps one kind of message apart from the others.
type Channel uint8

// The channels.
const (
	Messages    Channel = iota // the program's own
	ClearToSend                // tells the sender of a long message that its receive is posted
	Collectives                // the steps of collectives
	Tagged                     // the packets of tagged messages
	Channels                   // how many there are
)

// A Message is one send or receive of an Exchanger.
type Message struct {
	Peer int
	Send bool
	Data []byte // of a receive: room for a message that may be shorter
}

// An Exchanger is a Messenger with a quicker way to start several messages at once.
type Exchanger interface {
	// Exchange starts the messages in their order. The operation is done when all are.
	// The list is free again at once. One exchange at a time may be under way.
	Exchange(messages []Message, ch Channel) (Operation, error)
}

// A Prober is a Comm that can tell of a message for which no receive is posted.
type Prober interface {
	// Probe returns the source of such a message, if one has arrived. It does not block.
	Probe(ch Channel) (source int, found bool)
}

// An EagerLimiter is a Comm whose longer messages wait for a handshake with their receiver.
type EagerLimiter interface {
	// EagerLimit returns the most bytes that go without one.
	EagerLimit() int
}

// A Comm may be a control.Sleeper, so that its caller need not poll to the end. Its Sleep
// blocks until one of the Comm's unfinished operations may advance, or has ended.

// A Canceler is a Comm whose operations can be stopped, so they may be given the user's memory.
type Canceler interface {
	// Cancel fails the unfinished operations. After it returns, the backend never reads or
	// writes their memory. A peer gets each of their messages whole and unchanged, or not
	// at all. The Comm can then only be closed, and other Comms go on working. Like the
	// other methods, it must not run at the same time as another call on the Comm.
	Cancel()
}

// An Abandoner is a Comm that can be closed while operations are unfinished.
type Abandoner interface {
	// Abandon is Close for such a Comm, whose operations are not polled again. It calls
	// release once the library is done with their memory, perhaps later and on another goroutine.
	Abandon(release func()) error
}

// Abandon closes a Comm that has unfinished operations, as an Abandoner does. One that can be
// neither abandoned nor cancelled is left, with their memory, to the library's own shutdown.
func Abandon(c Comm, release func()) error {
	switch able := c.(type) {
	case Abandoner:
		return able.Abandon(release)
	case Canceler:
		able.Cancel()
		release()
		return c.Close()
	}
	return nil
}

// An Operation is started work.
type Operation interface {
	// Poll advances the work, without blocking, and reports whether it is done.
	// It is not called again after it has returned true or an error.
	Poll() (bool, error)
}

// PollAll polls each operation once, and returns those that are not done, in the
// memory of ops.
func PollAll(ops []Operation) ([]Operation, error) {
	left := ops[:0]
	for _, op := range ops {
		done, err := op.Poll()
		if err != nil {
			return nil, err
		}
		if !done {
			left = append(left, op)
		}
	}
	clear(ops[len(left):])
	return left, nil
}
