// Package engine runs the host collectives on any Transport. select.go picks each call's
// algorithm, among those of this package and those that the transport offers.
//
// There are three kinds of transport: Rounds (package shm), Network (package network) and
// Hierarchy (package hierarchy), which joins the other two.
//
// On Rounds, each sender fills an outbox, the transport delivers it, and each receiver reads
// one block from each sender. Blocks are bounded, so memory does not grow with the message.
// Reductions fold in rank order, except that a Hierarchy folds within each node first.
//
// Arguments have been checked by the time they get here. Sizes are in bytes, and
// ranks are those of the group.
package engine
