package sampler

import "math/bits"

// A permutation of 0 to n-1 is computed for one position at a time. A Feistel network
// permutes all numbers of an even count of bits. A result of n or more goes through the
// network again, which is cycle walking: it must return below n, since it started there.
type permutation struct {
	n        uint64
	halfBits int
	keys     [rounds]uint64
}

const (
	rounds = 8
	// minHalfBits keeps the orders of a few samples equally likely.
	minHalfBits = 4
	// golden is 2⁶⁴ over the golden ratio, the increment of SplitMix64.
	golden = 0x9e3779b97f4a7c15
)

func newPermutation(n int, seed uint64, epoch int64) permutation {
	p := permutation{n: uint64(n), halfBits: max(minHalfBits, (bits.Len64(uint64(n-1))+1)/2)}
	state := mix(mix(seed+golden) + uint64(epoch))
	for round := range p.keys {
		state += golden
		p.keys[round] = mix(state)
	}
	return p
}

func (p *permutation) at(position int) int {
	x := p.feistel(uint64(position))
	for x >= p.n {
		x = p.feistel(x)
	}
	return int(x)
}

func (p *permutation) feistel(x uint64) uint64 {
	mask := uint64(1)<<p.halfBits - 1
	left, right := x>>p.halfBits, x&mask
	for _, key := range p.keys {
		left, right = right, left^(mix(right^key)&mask)
	}
	return left<<p.halfBits | right
}

// mix is the output function of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
