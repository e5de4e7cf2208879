package engine

import (
	"math"
	"math/bits"
)

// These are the sizes by which select.go picks an algorithm between nodes.

// MessageCost is the fixed cost of a message, as the bytes that could be sent in its time.
const MessageCost = 32 << 10

// doublingLimit is the block size from which a direct all-gather beats recursive doubling.
const doublingLimit = 8 * MessageCost

// steps returns ⌈log₂ ranks⌉, the steps of a hypercube.
func steps(ranks int) int { return bits.Len(uint(ranks - 1)) }

// HypercubeLimit returns the most bytes that a rank may bring to a Network's hypercube, or
// take from it. Its members must keep room for them in every call.
func HypercubeLimit(ranks int) int { return min(max(ranks*MessageCost, 128<<10), 2<<20) }

// NetworkChunk returns how much of a large call crosses between so many nodes at a time. It
// grows with them, so that each node's share stays well above the cost of its message.
func NetworkChunk(nodes int) int { return max(4<<20, nodes*2*MessageCost) }

// gatheredLimit returns the largest total size, ranks × buffer, at which gathering all operands
// beats a reduce-scatter.
func gatheredLimit(ranks int) int {
	if ranks == 2 { // neither way sends less
		return HypercubeLimit(ranks)
	}
	return steps(ranks) * MessageCost
}

// suitsHypercube reports whether an all-to-all of such blocks is cheaper in the hypercube, where
// half of them move in each step, than with a message to each rank.
func suitsHypercube(ranks, block int) bool {
	extraBlocks, savedMessages := steps(ranks)*ranks/2-(ranks-1), ranks-1
	return ranks*block <= HypercubeLimit(ranks) && extraBlocks*block <= savedMessages*MessageCost
}

// chainSegment returns the segment that balances the cost of a chain's messages against the
// time in which its links wait for their first.
func chainSegment(size, links int) int {
	const shortest, longest = 4 * MessageCost, 1 << 20
	if links == 1 { // which waits for nothing
		return longest
	}
	best := math.Sqrt(float64(size) * MessageCost / float64(links-1))
	return min(max(int(best), shortest), longest) &^ (BlockAlign - 1)
}

// combines reports whether a two-level all-to-all goes through the leaders. That saves most
// messages, for a few more copies of each block, and the leader must hold its node's blocks.
func (e *Engine) combines(block int) bool {
	nodes, widest := e.hierarchy.Shape()
	return block <= MessageCost/2 && nodes*widest*widest*block <= NetworkChunk(nodes)
}
