// Package engine runs the host collectives on any Transport. select.go picks each call's
// algorithm, among those of this package and those that the transport offers.
//
// A collective is a series of rounds. In a round each sender fills an outbox, a
// Transport delivers it, and each receiver reads one block from each sender. Blocks
// are bounded, so memory does not grow with the message, and they belong to the
// transport, so no library ever holds the caller's buffer. Reductions fold in rank
// order, except that a two-level one folds within each node first.
//
// Arguments have been checked by the time they get here. Sizes are in bytes, and
// ranks are those of the group.
package engine
