// Package backend is the contract between dist and the libraries that carry data
// where shared memory does not. Each folder below it implements the contract for
// one library.
//
// A backend only moves bytes. Validation, deadlines, the comparison of headers and
// all arithmetic are done above it, once. Three rules make that safe:
//
//   - A library call cannot be cancelled. So operations only start work, and the
//     caller polls it. The memory is never the user's, and after a failure it is
//     left to the operation and not used again.
//   - A library may crash or hang on sizes that differ between ranks. So the first
//     operation of each call has a fixed size and carries the header.
//   - A stuck library cannot say who is missing. That is package control's job.
//
// An ability that some libraries lack is a further interface.
package backend

// A Backend is an open library, on one rank of a job.
type Backend interface {
	Name() string
	// Place returns this rank's place in the job.
	Place() Place
	// Connect joins the given world ranks, in that order. Only they call it, all
	// with the same id, which differs from that of any Connect running beside it.
	// It may block until all have called.
	Connect(ranks []int, id uint32) (Comm, error)
	// Collective reports whether Close waits for all ranks.
	Collective() bool
	// Close releases the library. If that is collective, then during a panic it only
	// readies the launcher for the end of this process, and returns an error.
	Close() error
	// Abort ends all ranks of the job, if the library can.
	Abort(code int)
}

// A Place is where a rank is.
type Place struct {
	Rank, Size int
	// NodeLeader is the lowest world rank that can share memory with this one.
	NodeLeader int
}

// A Comm connects the members of one group. All members start the same
// collectives in the same order, each after the previous one is done.
type Comm interface {
	// AllGather puts each member's src in dst, in rank order.
	AllGather(dst, src []byte) (Operation, error)
	// Broadcast copies root's buf to all.
	Broadcast(buf []byte, root int) (Operation, error)
	// AllToAll sends block j of src to member j, and receives block i of dst from
	// member i. The blocks of src may overlap.
	AllToAll(dst, src Blocks) (Operation, error)
	// Close waits for no other member. No operation may be unfinished.
	Close() error
}

// A Messenger is a Comm that can carry messages between two members. They keep
// their order for each pair, and do not mix with collectives.
type Messenger interface {
	Send(data []byte, dest int) (Operation, error)
	// Recv accepts a message that is no longer than buf.
	Recv(buf []byte, source int) (Operation, error)
}

// Blocks is memory with a part for each member.
type Blocks struct {
	Data           []byte
	Offsets, Sizes []int
}

// An Operation is started work.
type Operation interface {
	// Poll advances the work, without blocking, and reports whether it is done.
	// It is not called again after it has returned true or an error.
	Poll() (bool, error)
}
