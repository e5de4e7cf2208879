package control

import (
	"crypto/sha256"

	"github.com/lockstep/lockstep/internal/mem/record"
)

// Many members hold the same value when it describes their node. So they first all-gather
// digests, which show who holds what. Then the holders of a value each send one piece of it.
// The value travels once, and the blocks are short even where a transport pads them to the longest.

// An AllGatherer is a group as AllGatherDistinct needs it.
type AllGatherer interface {
	Rank() int
	Size() int
	AllGather(all, mine []byte) error
	// AllGatherUneven puts member i's block in all[bounds[i]:bounds[i+1]]. None is longer than longest.
	AllGatherUneven(all []byte, bounds []int, mine []byte, longest int) error
}

// Distinct holds a value for each member, and stores equal ones once.
type Distinct[T any] struct {
	Values []T     // in the order of their lowest holders
	Index  []int32 // by member, into Values
}

// Of returns a member's value.
func (d *Distinct[T]) Of(member int) *T { return &d.Values[d.Index[member]] }

// A valueDigest stands for a value. If all MaxRanks values differ, two collide once in 2^29 jobs.
type valueDigest [8]byte

// AllGatherDistinct returns every member's value. T must hold no pointers.
func AllGatherDistinct[T any](c AllGatherer, mine T) (Distinct[T], error) {
	own := record.Of(&mine)
	sum := sha256.Sum256(own)
	digests := make([]valueDigest, c.Size())
	if err := c.AllGather(record.Bytes(digests), sum[:len(valueDigest{})]); err != nil {
		return Distinct[T]{}, err
	}
	index, holders := numberDigests(digests)

	starts, bounds := make([]int, len(index)), make([]int, len(index)+1) // of the pieces: in their values, and among all
	assigned, longest := make([]int, len(holders)), 0
	for member, value := range index {
		share := (len(own) + holders[value] - 1) / holders[value]
		length := min(share, len(own)-assigned[value])
		starts[member], bounds[member+1] = assigned[value], bounds[member]+length
		assigned[value] += length
		longest = max(longest, length)
	}
	pieces := make([]byte, bounds[len(index)])
	piece := func(member int) []byte { return pieces[bounds[member]:bounds[member+1]] }
	ownPiece := own[starts[c.Rank()]:][:len(piece(c.Rank()))]
	if err := c.AllGatherUneven(pieces, bounds, ownPiece, longest); err != nil {
		return Distinct[T]{}, err
	}

	all := Distinct[T]{Values: make([]T, len(holders)), Index: index}
	for member := range index {
		copy(record.Of(all.Of(member))[starts[member]:], piece(member))
	}
	return all, nil
}

// numberDigests returns the number of each member's value, and how many members hold each value.
func numberDigests(digests []valueDigest) (index []int32, holders []int) {
	index = make([]int32, len(digests))
	numbers := map[valueDigest]int32{}
	for member, digest := range digests {
		value, seen := numbers[digest]
		if !seen {
			value = int32(len(holders))
			numbers[digest], holders = value, append(holders, 0)
		}
		index[member] = value
		holders[value]++
	}
	return index, holders
}
