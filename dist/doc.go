// Package dist runs a Go program as a group of cooperating processes, called
// ranks, and gives them the collectives that distributed training needs.
//
// The same binary runs alone and under mpirun. [Main], or [Init] and [Finalize],
// bracket the job; a [Group] has the collectives, which work on a [Buffer].
//
// # Rules
//
// All members of a group make the same collective calls in the same order, one
// goroutine at a time. Different groups can be used side by side. A call returns
// when its result is complete.
//
// Every rank gets the same bits from a reduction. Elements fold in rank order, so
// the bits are also the same in every run and at any buffer length.
//
// # Errors
//
// Calls that differ between ranks give a [MismatchError], a rank that is late a
// [TimeoutError], and one that has gone a [PeerLostError]. After any of these, or
// a cancellation in the middle of a call, the buffers' contents are undefined and
// the group's later calls fail at once with that first cause.
//
// A call with a bad argument, or a context that has already ended, returns an
// error at once and changes nothing. If that happens on every member the group
// carries on. Members that did make the call get a MismatchError.
package dist
