package mpi_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/x448/float16"

	"github.com/lockstep/lockstep/mpi"
)

// serial folds the operands of ranks 0 to ranks-1 with a plain loop.
func serial[T any](ranks int, operand func(rank int) []T, f func(a, b T) T) []T {
	result := operand(0)
	for rank := 1; rank < ranks; rank++ {
		for i, x := range operand(rank) {
			result[i] = f(result[i], x)
		}
	}
	return result
}

// seeded returns a function that gives each rank's n values.
func seeded[T any](n int, value func(*rand.Rand) T) func(rank int) []T {
	drawn := map[int][]T{}
	return func(rank int) []T {
		if drawn[rank] == nil {
			source, s := rand.New(rand.NewPCG(7, uint64(rank))), make([]T, n)
			for i := range s {
				s[i] = value(source)
			}
			drawn[rank] = s
		}
		return slices.Clone(drawn[rank])
	}
}

// checkOps all-reduces vectors that are long enough for a library's vector code.
func checkOps[T mpi.Number](t *testing.T, value func(*rand.Rand) T, ops map[mpi.Op]func(a, b T) T) {
	world, rank, size, _, _ := place()
	operand := seeded(131, value)
	for op := mpi.Sum; op <= mpi.LogicalXor; op++ {
		if f := ops[op]; f != nil {
			got := operand(rank)
			require.NoError(t, mpi.Allreduce(world, got, got, op))
			require.Equal(t, serial(size, operand, f), got, "%v of %T", op, got)
			got = operand(0)
			require.NoError(t, mpi.ReduceLocal(got, operand(1), op))
			require.Equal(t, serial(2, operand, f), got, "local %v of %T", op, got)
		}
	}
}

func TestReduceLocal(t *testing.T) {
	const n = 700_001 // several rounds
	sums, shorts := slices.Repeat([]int32{1}, n), slices.Repeat([]int16{1}, n)
	require.NoError(t, mpi.ReduceLocal(sums, series(-1, n), mpi.Sum))
	require.True(t, slices.Equal(series(-1, n+1)[1:], sums))
	require.NoError(t, mpi.ReduceLocal(shorts, slices.Repeat([]int16{math.MaxInt16}, n), mpi.Sum))
	require.Equal(t, []int16{math.MinInt16}, slices.Compact(shorts))
	require.ErrorContains(t, mpi.ReduceLocal(sums[:1], sums[1:3], mpi.Sum), "as many as src")
	require.ErrorContains(t, mpi.ReduceLocal(sums, sums, mpi.Sum), "overlap")
}

func arithmetic[T mpi.Integer | ~float32 | ~float64]() map[mpi.Op]func(a, b T) T {
	return map[mpi.Op]func(a, b T) T{
		mpi.Sum: func(a, b T) T { return a + b }, mpi.Prod: func(a, b T) T { return a * b },
		mpi.Min: func(a, b T) T { return min(a, b) }, mpi.Max: func(a, b T) T { return max(a, b) },
	}
}

func checkIntegers[T mpi.Integer](t *testing.T) {
	ops := arithmetic[T]()
	ops[mpi.And] = func(a, b T) T { return a & b }
	ops[mpi.Or] = func(a, b T) T { return a | b }
	ops[mpi.Xor] = func(a, b T) T { return a ^ b }
	number := map[bool]T{true: 1}
	ops[mpi.LogicalAnd] = func(a, b T) T { return number[a != 0 && b != 0] }
	ops[mpi.LogicalOr] = func(a, b T) T { return number[a != 0 || b != 0] }
	ops[mpi.LogicalXor] = func(a, b T) T { return number[(a != 0) != (b != 0)] }
	checkOps(t, func(r *rand.Rand) T { return T(r.Uint64() * min(r.Uint64N(5), 1)) }, ops)
}

func TestEveryOpOnEveryType(t *testing.T) {
	type celsius float32
	for _, check := range []func(*testing.T){
		checkIntegers[int8], checkIntegers[int16], checkIntegers[int32], checkIntegers[int],
		checkIntegers[uint8], checkIntegers[uint16], checkIntegers[uint32], checkIntegers[uint64],
	} {
		check(t)
	}
	// Small whole numbers make every order of evaluation exact.
	checkOps(t, func(r *rand.Rand) celsius { return celsius(r.IntN(4) + 1) }, arithmetic[celsius]())
	checkOps(t, func(r *rand.Rand) float64 { return float64(r.IntN(9) - 4) }, arithmetic[float64]())
	checkOps(t, func(r *rand.Rand) complex64 { return complex(float32(r.IntN(3)), 1) }, map[mpi.Op]func(a, b complex64) complex64{
		mpi.Sum: func(a, b complex64) complex64 { return a + b }, mpi.Prod: func(a, b complex64) complex64 { return a * b },
	})
	checkOps(t, func(r *rand.Rand) complex128 { return complex(1, float64(r.IntN(3))) }, map[mpi.Op]func(a, b complex128) complex128{
		mpi.Sum: func(a, b complex128) complex128 { return a + b },
	})
	and, or, xor := func(a, b bool) bool { return a && b }, func(a, b bool) bool { return a || b }, func(a, b bool) bool { return a != b }
	checkOps(t, func(r *rand.Rand) bool { return r.IntN(2) == 0 }, map[mpi.Op]func(a, b bool) bool{
		mpi.And: and, mpi.Or: or, mpi.Xor: xor, mpi.LogicalAnd: and, mpi.LogicalOr: or, mpi.LogicalXor: xor,
	})
}

// Rank 0's large value would swallow each of the others' ones in 16 bits.
func TestHalfFloatsAccumulateInFloat32(t *testing.T) {
	world, rank, size, _, _ := place()
	half, brain := []float16.Float16{float16.Fromfloat32(1)}, []mpi.BFloat16{mpi.ToBFloat16(1)}
	if rank == 0 {
		half[0], brain[0] = float16.Fromfloat32(2048), mpi.ToBFloat16(256)
	}
	require.NoError(t, mpi.Allreduce(world, half, half, mpi.Sum))
	require.Equal(t, float16.Fromfloat32(float32(2047+size)), half[0])
	require.NoError(t, wait(mpi.Iallreduce(world, brain, brain, mpi.Sum)))
	require.Equal(t, mpi.ToBFloat16(float32(255+size)), brain[0])

	half[0] = float16.Fromfloat32(float32(-rank - 1))
	require.NoError(t, mpi.Allreduce(world, half, half, mpi.Max))
	require.EqualValues(t, -1, half[0].Float32())
}

// A reduction is the four shapes of call, blocking and not, for one operation.
type reduction[T comparable] struct {
	blocking [4]func(dst, src []T, root int) error
	started  [4]func(dst, src []T, root int) (*request, error)
}

func bind[T comparable, O any](op O,
	all, scan, exscan func(*mpi.Comm, []T, []T, O) error, rooted func(*mpi.Comm, []T, []T, O, int) error,
	iall, iscan, iexscan func(*mpi.Comm, []T, []T, O) (*request, error), irooted func(*mpi.Comm, []T, []T, O, int) (*request, error),
) (r reduction[T]) {
	world := mpi.World()
	for i, f := range []func(*mpi.Comm, []T, []T, O) error{all, scan, exscan} {
		r.blocking[i] = func(dst, src []T, _ int) error { return f(world, dst, src, op) }
	}
	for i, f := range []func(*mpi.Comm, []T, []T, O) (*request, error){iall, iscan, iexscan} {
		r.started[i] = func(dst, src []T, _ int) (*request, error) { return f(world, dst, src, op) }
	}
	r.blocking[3] = func(dst, src []T, root int) error { return rooted(world, dst, src, op, root) }
	r.started[3] = func(dst, src []T, root int) (*request, error) { return irooted(world, dst, src, op, root) }
	return r
}

func sums[T mpi.Number]() reduction[T] {
	return bind(mpi.Sum, mpi.Allreduce[T], mpi.Scan[T], mpi.Exscan[T], mpi.Reduce[T], mpi.Iallreduce[T], mpi.Iscan[T], mpi.Iexscan[T], mpi.Ireduce[T])
}

func (r reduction[T]) check(t *testing.T, v variant, value func(*rand.Rand) T, f func(a, b T) T) {
	_, rank, size, _, _ := place()
	operand, root := seeded(v.n, value), size-1
	for shape, covered := range []int{size, rank + 1, rank, size * (rank / max(root, 1))} {
		if size == 1 && shape == 3 {
			covered = 1
		}
		dst, src := make([]T, v.n), operand(rank)
		if v.inPlace {
			dst = src
		}
		want := slices.Clone(dst) // what a rank without a result must keep
		if covered > 0 {
			want = serial(covered, operand, f)
		}
		v.run(t, func() error { return r.blocking[shape](dst, src, root) }, func() (*request, error) { return r.started[shape](dst, src, root) })
		if !slices.Equal(want, dst) { // far quicker than testify on long vectors
			require.Equal(t, want, dst, "shape %d of %T", shape, dst)
		}
	}
}

func TestReductionsAndScans(t *testing.T) {
	// This neither commutes nor associates, so only the rank order gives the serial result.
	type triple [3]int16
	mix := func(a, b triple) triple { return triple{3*a[0] - b[1], a[1] ^ b[2], b[0] - a[2]} }
	custom := bind(mix, mpi.AllreduceFunc[triple], mpi.ScanFunc[triple], mpi.ExscanFunc[triple], mpi.ReduceFunc[triple],
		mpi.IallreduceFunc[triple], mpi.IscanFunc[triple], mpi.IexscanFunc[triple], mpi.IreduceFunc[triple])
	body := func(t *testing.T, v variant) {
		sums[int32]().check(t, v, (*rand.Rand).Int32, arithmetic[int32]()[mpi.Sum])
		if v.started == v.inPlace {
			sums[uint8]().check(t, v, func(r *rand.Rand) uint8 { return uint8(r.Uint32()) }, arithmetic[uint8]()[mpi.Sum])
		} else {
			custom.check(t, v, func(r *rand.Rand) triple { return triple{int16(r.Uint32()), int16(r.Uint32()), 1} }, mix)
		}
	}
	eachVariant(t, body)
	for _, v := range []variant{{n: 9001}, {n: 200003, inPlace: true}} { // in shares, and in several rounds
		t.Run(fmt.Sprintf("%+v", v), func(t *testing.T) { body(t, v) })
	}
}

func checkReduceScatter[T mpi.Integer](t *testing.T, v variant, equal bool) {
	world, rank, size, _, _ := place()
	counts, total, offset := make([]int, size), 0, 0
	for r := range counts {
		counts[r] = v.n
		if !equal {
			counts[r] *= (r + 2) % 3
		}
		total += counts[r]
		if r < rank {
			offset = total
		}
	}
	operand := seeded(total, func(r *rand.Rand) T { return T(r.Uint64()) })
	dst, src := make([]T, counts[rank]), operand(rank)
	result := dst
	if v.inPlace {
		dst, result = src, src[offset:][:counts[rank]]
	}
	if equal {
		v.run(t, func() error { return mpi.ReduceScatter(world, dst, src, mpi.Max) },
			func() (*request, error) { return mpi.IreduceScatter(world, dst, src, mpi.Max) })
	} else {
		v.run(t, func() error { return mpi.ReduceScatterv(world, dst, src, counts, mpi.Max) },
			func() (*request, error) { return mpi.IreduceScatterv(world, dst, src, counts, mpi.Max) })
	}
	require.Equal(t, serial(size, operand, arithmetic[T]()[mpi.Max])[offset:][:counts[rank]], result)
}

func TestReduceScatter(t *testing.T) {
	eachVariant(t, func(t *testing.T, v variant) {
		for _, equal := range []bool{true, false} {
			checkReduceScatter[int16](t, v, equal)
			checkReduceScatter[uint32](t, v, equal)
		}
	})
}

func TestMinLocAndMaxLoc(t *testing.T) {
	type located = mpi.Located[float64]
	world, rank, size, _, _ := place()
	src := []located{{Value: float64(rank), Index: rank}, {Value: 5, Index: size - rank}, {Value: 1, Index: rank}}
	if rank == size/2 {
		src[2].Value = math.NaN()
	}
	least, most := make([]located, 3), make([]located, 3)
	require.NoError(t, mpi.AllreduceFunc(world, least, src, mpi.MinLoc))
	require.NoError(t, mpi.AllreduceFunc(world, most, src, mpi.MaxLoc))
	require.Equal(t, []located{{Value: 0, Index: 0}, {Value: 5, Index: 1}}, least[:2])
	require.Equal(t, []located{{Value: float64(size - 1), Index: size - 1}, {Value: 5, Index: 1}}, most[:2])
	require.Equal(t, []int{size / 2, size / 2}, []int{least[2].Index, most[2].Index})
}

func TestOnlySomeRanksWorkInPlace(t *testing.T) {
	world, rank, size, _, _ := place()
	for _, v := range []variant{{n: 20000}, {n: 20000, started: true}} {
		dst, src := make([]int32, v.n), slices.Repeat([]int32{1}, v.n)
		if rank == 0 {
			dst = src
		}
		v.run(t, func() error { return mpi.Allreduce(world, dst, src, mpi.Sum) },
			func() (*request, error) { return mpi.Iallreduce(world, dst, src, mpi.Sum) })
		require.Equal(t, []int32{int32(size)}, slices.Compact(dst))
	}
}
