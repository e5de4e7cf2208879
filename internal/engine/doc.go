// Package engine holds the algorithms of the host collectives, once, for
// every way of moving bytes.
//
// A collective is a series of rounds. In a round each sender fills an outbox, a
// Transport delivers it, and each receiver reads one block from each sender. Blocks
// are bounded, so memory does not grow with the message, and they belong to the
// transport, so no library ever holds the caller's buffer. All arithmetic happens
// here, in rank order, which makes results the same on every transport.
//
// Arguments have been checked by the time they get here. Sizes are in bytes, and
// ranks are those of the group.
package engine
