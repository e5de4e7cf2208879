// Package trade gives dist's backend a way into package mpi that is not part of that
// package's API: a message to and from every other rank, in one call into C. A request
// for each would add a quarter to a small call between two hosts.
package trade

// MaxRanks is the most ranks that can trade.
const MaxRanks = 8

// A Post makes one trade at a time on a communicator.
type Post interface {
	// Start sends mine[:lengths[i]] to each other rank i, and receives that rank's
	// message in block i of all. A block is as long as mine.
	Start(all, mine []byte, lengths []int) error
	// Poll advances the trade, and reports whether it is done.
	Poll() (bool, error)
	// Close must not be called while a trade is unfinished.
	Close()
}

// NewPost is set by package mpi. comm is a raw handle.
var NewPost func(comm uintptr, rank, size, tag int) Post
