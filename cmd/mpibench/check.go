package main

import (
	"math"
	"slices"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/control"
)

// The inputs of a check differ by rank and position, and repeat after a prime
// period, so that a misplaced chunk shows. Inputs and results are whole numbers
// below 128, which every type holds exactly in any order of folding. To keep them
// so in a large job, only a few ranks contribute to each element of a sum or a
// product, and the others give the neutral value.
const (
	period       = 251
	contributors = 6
)

func input(op dist.Op, rank, ranks, i int) float32 {
	random := control.Mix(uint64(rank*period + i + 1))
	stride := (ranks + contributors - 1) / contributors
	contributes := (rank+i)%stride == 0
	switch {
	case op == dist.Prod && contributes:
		return float32(1 + random%2)
	case op == dist.Prod:
		return 1
	case op != dist.Sum && op != dist.Avg:
		return float32(1 + random%120)
	case contributes:
		return float32(1 + random%20)
	}
	return 0
}

// reduced folds the inputs of the first n ranks.
func reduced(op dist.Op, n, ranks, i int) float32 {
	x := input(op, 0, ranks, i)
	for rank := 1; rank < n; rank++ {
		y := input(op, rank, ranks, i)
		switch op {
		case dist.Prod:
			x *= y
		case dist.Min:
			x = min(x, y)
		case dist.Max:
			x = max(x, y)
		default:
			x += y
		}
	}
	if op == dist.Avg {
		x /= float32(n)
	}
	return x
}

// pattern returns one period of a rank's input, or of everyone's reduction, from
// element first on.
func (m *measurement[T]) pattern(rank, first int) []T {
	p := make([]T, period)
	for i := range p {
		at := (first + i) % period
		switch rank {
		case everyone:
			p[i] = m.codec.encode(reduced(m.op.dist, m.ranks, m.ranks, at))
		case upToThis:
			p[i] = m.codec.encode(reduced(m.op.dist, m.rank+1, m.ranks, at))
		default:
			p[i] = m.codec.encode(input(m.op.dist, rank, m.ranks, at))
		}
	}
	return p
}

// check makes one call on known data, and returns the number of wrong elements on
// this rank.
func (m *measurement[T]) check(call call[T]) (wrong int, err error) {
	s, at := m.advance()
	in := s.dst.host
	if m.src != absent {
		clear(s.dst.host) // no right result is zero
		in = s.src.host
	}
	mine := m.pattern(m.rank, 0)
	for part := range slices.Chunk(in, period) {
		copy(part, mine)
	}
	for _, step := range []func() error{s.dst.upload, s.src.upload, func() error { return call(s, at.root) }, s.dst.download} {
		if err := step(); err != nil {
			return 0, err
		}
	}
	for b := range m.dst.blocks(m.ranks) {
		if o := m.from(at, b); o.rank != nobody {
			block := s.dst.host[b*m.count:][:m.count]
			wrong += m.differences(block, m.pattern(o.rank, o.block*m.count))
		}
	}
	return wrong, nil
}

func (m *measurement[T]) differences(block, want []T) (wrong int) {
	for part := range slices.Chunk(block, period) {
		for i, got := range part {
			if got != want[i] && !m.nearAverage(got, want[i]) {
				wrong++
			}
		}
	}
	return wrong
}

// nearAverage allows for the rounding of a quotient, which NCCL does in each operand.
func (m *measurement[T]) nearAverage(got, want T) bool {
	tolerance := 1e-5
	if m.datatype.Widens() {
		tolerance = 1. / 64
	}
	return m.op.dist == dist.Avg && math.Abs(float64(m.codec.decode(got)/m.codec.decode(want))-1) <= tolerance
}
