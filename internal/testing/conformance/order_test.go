package conformance

import (
	"bytes"
	"hash/crc32"
	"math/cmplx"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
)

// inRankOrder reports whether g promises the very bits of a serial fold. Between
// nodes, and on NCCL, it promises only the same bits on all ranks. Then results are
// checked with data that no order and no rounding on the way can change.
func inRankOrder(g *dist.Group) bool { return dist.NumNodes() == 1 && !throughNCCL(g) }

// rounding is what a model needs where the order of a fold is free.
type rounding[T dist.Element] struct {
	exact func(op dist.Op, bits uint64) T
	widen func(T) complex128
	// slack bounds the error of NCCL's Avg, which rounds each operand times 1/n.
	slack float64
}

// exactReal returns a whole number up to limit, or for a product a power of two
// that is seldom far from 1.
func exactReal(op dist.Op, bits, limit uint64) float64 {
	if op == dist.Prod {
		return []float64{2, -0.5, 1, -1, 1, -1, 1, -1}[bits>>8%8]
	}
	return float64(bits>>8%(2*limit+1)) - float64(limit)
}

func exactComplex(op dist.Op, bits uint64) complex128 {
	if op == dist.Prod {
		return []complex128{1, 1i, -1, -1i, 1 + 1i, 1 - 1i, 2, 0.5i}[bits>>8%8]
	}
	return complex(exactReal(op, bits, 1000), exactReal(op, bits>>16, 1000))
}

// within returns the model that g has to match for op, and the comparison to use.
func (m model[T]) within(g *dist.Group, op dist.Op) (model[T], func(t *testing.T, want, got []T, what string)) {
	r := m.rounding
	if r == nil || inRankOrder(g) {
		return m, same[T]
	}
	m.value = func(bits uint64) T { return r.exact(op, bits) }
	slack := 0.0 // which still lets the signs of zeros differ
	if op == dist.Avg && throughNCCL(g) {
		slack = r.slack
	}
	return m, func(t *testing.T, want, got []T, what string) {
		t.Helper()
		if bytes.Equal(bitsOf(want), bitsOf(got)) {
			return
		}
		for i := range want {
			if want[i] != got[i] && !(cmplx.Abs(r.widen(want[i])-r.widen(got[i])) <= slack) {
				t.Fatalf("rank %d, %s: element %d of %d is %v, want %v", dist.Rank(), what, i, len(want), got[i], want[i])
			}
		}
	}
}

func sameOnAllRanks[T dist.Element](t *testing.T, g *dist.Group, result []T, what string) {
	t.Helper()
	mine, sums := []uint32{crc32.ChecksumIEEE(bitsOf(result))}, make([]uint32, g.Size())
	require.NoError(t, g.AllGather(ctx, dist.Slice(sums), dist.Slice(mine)))
	require.Equal(t, slices.Repeat(mine, g.Size()), sums, "%s: the ranks' results differ", what)
}
