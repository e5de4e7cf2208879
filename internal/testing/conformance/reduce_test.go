package conformance

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/x448/float16"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/engine/shm"
)

// A model is the serial reference of one element type.
type model[T dist.Element] struct {
	ops   []dist.Op
	value func(bits uint64) T
	fold  func(op dist.Op, xs []T) T
	// Only types that round have this.
	rounding *rounding[T]
}

func (m model[T]) input(rank, n int) []T {
	return series(0, n, func(i int) T { return m.value(noise(rank, i)) })
}

func (m model[T]) result(ranks int, op dist.Op, first, n int) []T {
	xs := make([]T, ranks)
	return series(first, n, func(i int) T {
		for rank := range xs {
			xs[rank] = m.value(noise(rank, i))
		}
		return m.fold(op, xs)
	})
}

// inOrder folds from the first to the last, with one function for each operation.
func inOrder[T dist.Element](steps map[dist.Op]func(a, b T) T) func(dist.Op, []T) T {
	return func(op dist.Op, xs []T) T {
		acc, step := xs[0], steps[op]
		for _, x := range xs[1:] {
			acc = step(acc, x)
		}
		return acc
	}
}

func integers[T ~int | int8 | int16 | int32 | int64 | uint | uint8 | ~uint16 | uint32 | uint64 | uintptr]() model[T] {
	return model[T]{
		ops:   []dist.Op{dist.Sum, dist.Prod, dist.Min, dist.Max, dist.And, dist.Or, dist.Xor},
		value: func(bits uint64) T { return T(bits<<7 | bits&0x7e | min(bits&15, 1)) }, // mostly odd, or products would vanish
		fold: inOrder(map[dist.Op]func(a, b T) T{
			dist.Sum: func(a, b T) T { return a + b }, dist.Prod: func(a, b T) T { return a * b },
			dist.Min: func(a, b T) T { return min(a, b) }, dist.Max: func(a, b T) T { return max(a, b) },
			dist.And: func(a, b T) T { return a & b }, dist.Or: func(a, b T) T { return a | b },
			dist.Xor: func(a, b T) T { return a ^ b },
		}),
	}
}

// fraction returns a number between -2 and 2 that uses every bit, so that the order
// of a sum shows in its result.
func fraction(bits uint64) float64 { return float64(bits%(1<<53))/(1<<51) - 2 }

func floats[T ~float32 | float64]() model[T] {
	fold := inOrder(map[dist.Op]func(a, b T) T{
		dist.Sum: func(a, b T) T { return a + b }, dist.Prod: func(a, b T) T { return a * b },
		dist.Min: func(a, b T) T { return min(a, b) }, dist.Max: func(a, b T) T { return max(a, b) },
	})
	return model[T]{
		ops:   []dist.Op{dist.Sum, dist.Prod, dist.Min, dist.Max, dist.Avg},
		value: func(bits uint64) T { return T(fraction(bits)) },
		fold: func(op dist.Op, xs []T) T {
			if op == dist.Avg {
				return fold(dist.Sum, xs) / T(len(xs))
			}
			return fold(op, xs)
		},
		rounding: &rounding[T]{
			exact: func(op dist.Op, bits uint64) T { return T(exactReal(op, bits, 1000)) },
			widen: func(x T) complex128 { return complex(float64(x), 0) },
			slack: 1e-3,
		},
	}
}

func shortFloats[T dist.Element](narrow func(float32) T, widen func(T) float32) model[T] {
	wide := floats[float32]()
	return model[T]{
		ops:   wide.ops,
		value: func(bits uint64) T { return narrow(wide.value(bits)) },
		fold: func(op dist.Op, xs []T) T {
			return narrow(wide.fold(op, series(0, len(xs), func(i int) float32 { return widen(xs[i]) })))
		},
		rounding: &rounding[T]{
			exact: func(op dist.Op, bits uint64) T { return narrow(float32(exactReal(op, bits, 7))) },
			widen: func(x T) complex128 { return complex(float64(widen(x)), 0) },
			slack: 0.25,
		},
	}
}

func complexes[T complex64 | complex128]() model[T] {
	fold := inOrder(map[dist.Op]func(a, b T) T{
		dist.Sum: func(a, b T) T { return a + b }, dist.Prod: func(a, b T) T { return a * b },
	})
	return model[T]{
		ops: []dist.Op{dist.Sum, dist.Prod, dist.Avg},
		// Small whole parts keep products exact, with or without fused arithmetic.
		value: func(bits uint64) T { return T(complex(float64(bits%5+1), float64(bits>>8%3+1))) },
		fold: func(op dist.Op, xs []T) T {
			if op == dist.Avg {
				total, n := complex128(fold(dist.Sum, xs)), float64(len(xs))
				return T(complex(real(total)/n, imag(total)/n))
			}
			return fold(op, xs)
		},
		rounding: &rounding[T]{
			exact: func(op dist.Op, bits uint64) T { return T(exactComplex(op, bits)) },
			widen: func(x T) complex128 { return complex128(x) },
			slack: 1e-3,
		},
	}
}

func bools() model[bool] {
	return model[bool]{
		ops:   []dist.Op{dist.And, dist.Or, dist.Xor},
		value: func(bits uint64) bool { return bits&4 != 0 },
		fold: inOrder(map[dist.Op]func(a, b bool) bool{
			dist.And: func(a, b bool) bool { return a && b }, dist.Or: func(a, b bool) bool { return a || b },
			dist.Xor: func(a, b bool) bool { return a != b },
		}),
	}
}

func (m model[T]) allReduce(t *testing.T, g *dist.Group, op dist.Op, n int) {
	t.Helper()
	if m.rounding != nil && !inRankOrder(g) {
		buf := m.input(g.Rank(), n)
		require.NoError(t, on(t, g).AllReduce(ctx, dist.Slice(buf), op))
		sameOnAllRanks(t, g, buf, fmt.Sprintf("AllReduce %v of %T", op, buf))
	}
	m, same := m.within(g, op)
	buf := m.input(g.Rank(), n)
	require.NoError(t, on(t, g).AllReduce(ctx, dist.Slice(buf), op))
	same(t, m.result(g.Size(), op, 0, n), buf, fmt.Sprintf("AllReduce %v of %T", op, buf))
}

func (m model[T]) reduce(t *testing.T, g *dist.Group, op dist.Op, n, root int) {
	t.Helper()
	m, same := m.within(g, op)
	buf, want := m.input(g.Rank(), n), m.input(g.Rank(), n)
	if g.Rank() == root {
		want = m.result(g.Size(), op, 0, n)
	}
	require.NoError(t, on(t, g).Reduce(ctx, dist.Slice(buf), op, root))
	same(t, want, buf, fmt.Sprintf("Reduce %v of %T to %d", op, buf, root))
}

func (m model[T]) reduceScatter(t *testing.T, g *dist.Group, op dist.Op, n int, inPlace bool) {
	t.Helper()
	m, same := m.within(g, op)
	src, dst := m.input(g.Rank(), g.Size()*n), make([]T, n)
	wantSrc, want := slices.Clone(src), m.result(g.Size(), op, g.Rank()*n, n)
	if inPlace {
		dst = src[g.Rank()*n:][:n]
		copy(wantSrc[g.Rank()*n:], want)
	}
	require.NoError(t, on(t, g).ReduceScatter(ctx, dist.Slice(dst), dist.Slice(src), op))
	same(t, want, dst, fmt.Sprintf("ReduceScatter %v of %T", op, dst))
	same(t, wantSrc, src, "ReduceScatter's src")
}

// everyOp tries each operation on each path: in the header, direct, in shares, and
// as a large one.
func (m model[T]) everyOp(t *testing.T) {
	g, size := fresh(t), len(bitsOf(make([]T, 1)))
	for i, op := range m.ops {
		for _, n := range []int{1, 67, 40_000/size + 1, shm.Tune(g.Size(), true, shm.ThisMachine()).LargeFrom/size + 3} {
			m.allReduce(t, g, op, n)
		}
		m.scan(t, g, op, 67)
		m.scan(t, g, op, 40_000/size+1)
		m.reduce(t, g, op, 67, i%g.Size())
		m.reduceScatter(t, g, op, 67, i%2 == 0)

		m, same := m.within(g, op)
		x, err := dist.AllReduceScalar(ctx, g, m.input(g.Rank(), 1)[0], op)
		require.NoError(t, err)
		same(t, m.result(g.Size(), op, 0, 1), []T{x}, fmt.Sprint("AllReduceScalar ", op))
	}
}

func TestEveryTypeAndOperation(t *testing.T) {
	type token uint16 // not a float, though float16.Float16 is a uint16 too
	type celsius float32
	t.Run("bool", bools().everyOp)
	t.Run("int", integers[int]().everyOp)
	t.Run("int8", integers[int8]().everyOp)
	t.Run("int16", integers[int16]().everyOp)
	t.Run("int32", integers[int32]().everyOp)
	t.Run("int64", integers[int64]().everyOp)
	t.Run("uint", integers[uint]().everyOp)
	t.Run("uint8", integers[uint8]().everyOp)
	t.Run("named uint16", integers[token]().everyOp)
	t.Run("uint32", integers[uint32]().everyOp)
	t.Run("uint64", integers[uint64]().everyOp)
	t.Run("uintptr", integers[uintptr]().everyOp)
	t.Run("float16", shortFloats(float16.Fromfloat32, float16.Float16.Float32).everyOp)
	t.Run("bfloat16", shortFloats(dist.ToBFloat16, dist.BFloat16.Float32).everyOp)
	t.Run("named float32", floats[celsius]().everyOp)
	t.Run("float64", floats[float64]().everyOp)
	t.Run("complex64", complexes[complex64]().everyOp)
	t.Run("complex128", complexes[complex128]().everyOp)
}

func TestAllReduce(t *testing.T) {
	g, m := fresh(t), floats[float32]()
	large := shm.Tune(g.Size(), true, shm.ThisMachine())
	for _, n := range boundaries(g, func(l engine.Limits) []int {
		return []int{l.OneRound, l.PerReceiver * g.Size(), large.LargeFrom, large.Chunk, 2 * large.Chunk, 6 * large.Chunk, large.Chunk * large.ChainDepth}
	}) {
		m.allReduce(t, g, dist.Sum, n)
	}
}

func TestReduce(t *testing.T) {
	g, m := fresh(t), floats[float32]()
	for i, n := range boundaries(g, func(l engine.Limits) []int { return []int{l.OneRound, l.PerReceiver * g.Size()} }) {
		m.reduce(t, g, dist.Avg, n, i%g.Size())
	}
}

func TestReduceScatter(t *testing.T) {
	g, m := fresh(t), floats[float32]()
	for i, n := range boundaries(g, personal) {
		m.reduceScatter(t, g, dist.Sum, n, i%2 == 0)
	}
}

func TestNaNWins(t *testing.T) {
	g := fresh(t)
	if throughNCCL(g) {
		return // a NaN is NCCL's affair
	}
	for _, op := range []dist.Op{dist.Min, dist.Max} {
		buf := make([]float64, 100*g.Size())
		for i := g.Rank(); i < len(buf); i += g.Size() {
			buf[i] = math.NaN()
		}
		require.NoError(t, on(t, g).AllReduce(ctx, dist.Slice(buf), op))
		require.Equal(t, -1, slices.IndexFunc(buf, func(x float64) bool { return !math.IsNaN(x) }))
	}
}

func TestScalarIsExact(t *testing.T) {
	g := fresh(t)
	x, err := dist.AllReduceScalar[int32](ctx, g, 16777217, dist.Max)
	require.NoError(t, err)
	require.EqualValues(t, 16777217, x)
	y, err := dist.AllReduceScalar[int64](ctx, g, 1<<53+1, dist.Sum)
	require.NoError(t, err)
	require.Equal(t, int64(g.Size())*(1<<53+1), y)
}
