package elem

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/x448/float16"
)

// awkward returns bytes that, read as any type, are rich in zeros of both signs,
// infinities, NaNs, subnormals and extreme integers, among ordinary values.
func awkward(rng *rand.Rand, t Type, size int) []byte {
	b := make([]byte, size)
	edges := []byte{0x00, 0x00, 0x80, 0xff, 0x7f, 0x7c, 0xf0, 0x3f, 0x01}
	for e := range slices.Chunk(b, t.Size()) {
		style := rng.IntN(4)
		for i := range e {
			switch {
			case t == Bool:
				e[i] = byte(rng.IntN(2))
			case style == 0 && i >= len(e)-2:
				e[i] = edges[rng.IntN(len(edges))]
			case style == 1 && i == len(e)-1:
				e[i] = 0x3f // near 1, so that sums round
			case style != 0:
				e[i] = byte(rng.Uint32())
			}
		}
	}
	return b
}

func TestVectorKernelsMatchPortable(t *testing.T) {
	if runtime.GOARCH == "arm64" {
		require.Len(t, kernels, 1, "NEON is always there")
	}
	if len(kernels) == 0 {
		t.Skip("this CPU has no vector kernel")
	}
	for _, k := range kernels {
		t.Run(k.name, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(1, 2))
			for typ := Bool; typ < Record; typ++ {
				for op := Sum; op < numOps; op++ {
					if typ.Has(op) {
						matchPortable(t, rng, k, typ, op)
						matchPortablePair(t, rng, k, typ, op)
					}
				}
			}
		})
	}
}

func matchPortable(t *testing.T, rng *rand.Rand, k *kernel, typ Type, op Op) {
	for _, count := range []int{1, 2, 3, 7, 16} {
		for _, n := range []int{1, 2, 15, 16, 17, 45, 64, 255, 256, 1000} {
			r := Reduction{typ, op, count}
			size, shift := n*typ.Size(), rng.IntN(4)*typ.Size()
			stride := size + shift
			rows := Rows{
				Data: awkward(rng, typ, count*stride+shift)[shift:], Stride: stride, Count: count,
				Own: awkward(rng, typ, size), OwnIndex: rng.IntN(count),
			}
			want := make([]byte, size)
			r.foldWith(nil, want, nil, &rows)
			where := fmt.Sprintf("%v of %d rows of %v×%d", op, count, typ, n)

			// Fold's own choice of code, which includes floatsum.SumShort.
			chosen := rows
			chosen.Own = slices.Clone(rows.Own)
			r.Fold(chosen.Own, nil, &chosen)
			require.Equal(t, want, chosen.Own, where)

			// In place, with a dst2 whose neighbours must stay untouched.
			guarded := bytes.Repeat([]byte{0xaa}, size+2)
			r.foldWith(k, rows.Own, guarded[1:size+1], &rows)
			require.Equal(t, want, rows.Own, where)
			require.Equal(t, slices.Concat([]byte{0xaa}, want, []byte{0xaa}), guarded, where)

			if Half <= typ && typ <= Float64 && (op == Sum || op == Avg) {
				require.True(t, k.has(r), "%s: every build has vector code for this", where)
			}
			if k.has(r) && size >= 64 {
				require.Greater(t, k.fold(r, want, nil, &rows), size-64, "%s: the vector code must do the work", where)
			}
		}
	}
}

func matchPortablePair(t *testing.T, rng *rand.Rand, k *kernel, typ Type, op Op) {
	r := Reduction{typ, op, 2}
	for _, n := range []int{1, 64, 1001} {
		size := n * typ.Size()
		for _, refilled := range []int{0, size - 1, size} {
			where := fmt.Sprintf("%v of %v×%d, %d bytes refilled", op, typ, n, refilled)
			own, shared, want := awkward(rng, typ, size), awkward(rng, typ, size), make([]byte, size)
			r.foldWith(nil, want, nil, &Rows{Data: shared, Count: 2, Own: own, OwnIndex: rng.IntN(2)})
			buffer, in := awkward(rng, Uint8, size), awkward(rng, Uint8, refilled)
			refill := Refill{Out: make([]byte, refilled), Buffer: slices.Clone(buffer), In: in}

			r.pairWith(k, own, shared, refill)
			require.Equal(t, want, own, where)
			require.Equal(t, want, shared, where)
			require.Equal(t, buffer[:refilled], refill.Out, where)
			require.Equal(t, slices.Concat(in, buffer[refilled:]), refill.Buffer, where)
		}
	}
}

// Random operands seldom meet a given tie or subnormal, so here every 16-bit float has each role.
func TestVectorKernelsRoundEvery16BitFloat(t *testing.T) {
	if len(kernels) == 0 {
		t.Skip("this CPU has no vector kernel")
	}
	const count = 1 << 16
	operands := make([]uint16, 2*count)
	rows := Rows{Data: Bytes(Slice(operands)), Stride: 2 * count, Count: 2}
	want, got := make([]byte, 2*count), make([]byte, 2*count)
	for _, distance := range []int{0, 1, 0x3ff, 0x400, 0x2c00, 0x8000, 0x8001} {
		for i := range count {
			operands[i], operands[count+i] = uint16(i), uint16(i+distance)
		}
		for _, r := range []Reduction{{Half, Sum, 2}, {Half, Avg, 3}, {Brain, Sum, 2}, {Brain, Avg, 3}} {
			r.foldWith(nil, want, nil, &rows)
			for _, k := range kernels {
				require.Equal(t, len(got), k.fold(r, got, nil, &rows))
				require.True(t, bytes.Equal(want, got), "%s: %v of %v, %#x apart", k.name, r.Op, r.Type, distance)
			}
		}
	}
}

// foldOne folds one element from each row.
func foldOne[T Element](op Op, xs ...T) T {
	out := make([]T, 1)
	typ := TypeOf[T]()
	Reduction{typ, op, len(xs)}.Fold(Bytes(Slice(out)), nil, &Rows{Data: Bytes(Slice(xs)), Stride: typ.Size(), Count: len(xs)})
	return out[0]
}

func TestKnownResults(t *testing.T) {
	require.Equal(t, int8(-56), foldOne[int8](Sum, 100, 100), "integers wrap")
	require.Equal(t, uint8(144), foldOne[uint8](Prod, 20, 20))
	require.Equal(t, uint32(1), foldOne[uint32](Min, 1, math.MaxUint32), "unsigned order")
	require.Equal(t, int64(1), foldOne[int64](Max, 1, -1))
	require.Equal(t, 0b0110, foldOne(Xor, 0b1100, 0b1010))
	require.False(t, foldOne(And, true, false))
	require.True(t, foldOne(Or, true, false))
	require.Equal(t, float32(0), foldOne[float32](Sum, 1, 1e8, -1e8), "rank order")
	require.Equal(t, float32(1), foldOne[float32](Sum, 1e8, -1e8, 1), "rank order")
	require.Equal(t, 2.5, foldOne(Avg, 1.0, 4.0))
	require.Equal(t, complex64(-5+10i), foldOne[complex64](Prod, 1+2i, 3+4i))
	require.Equal(t, 2+3i, foldOne(Avg, 1+2i, 3+4i))

	negativeZero := math.Copysign(0, -1)
	require.True(t, math.Signbit(foldOne(Min, 0, negativeZero)))
	require.False(t, math.Signbit(foldOne(Max, negativeZero, 0)))
	for _, op := range []Op{Min, Max} {
		require.Equal(t, uint64(0x7ff8000000000000), math.Float64bits(foldOne(op, 1, -math.NaN(), 2)))
	}

	// Rounding after each addition would lose both ones.
	h, b := float16.Fromfloat32, ToBFloat16
	require.Equal(t, h(2050), foldOne(Sum, h(2048), h(1), h(1)))
	require.Equal(t, b(258), foldOne(Sum, b(256), b(1), b(1)))
}

func TestFoldChecksBounds(t *testing.T) {
	r := Reduction{Uint8, Sum, 2}
	require.Panics(t, func() { r.Fold(make([]byte, 128), nil, &Rows{Data: make([]byte, 255), Stride: 128, Count: 2}) })
}

func BenchmarkFold(b *testing.B) {
	for _, k := range append([]*kernel{nil}, kernels...) {
		for _, typ := range []Type{Float32, Half, Brain} {
			for _, size := range []int{64, 16 << 10} {
				name := "portable"
				if k != nil {
					name = k.name
				}
				b.Run(fmt.Sprintf("%s/%v/%d", name, typ, size), func(b *testing.B) {
					dst, rows := make([]byte, size), Rows{Data: make([]byte, 2*size), Stride: size, Count: 2}
					b.SetBytes(int64(size))
					for b.Loop() {
						Reduction{typ, Sum, 2}.foldWith(k, dst, nil, &rows)
					}
				})
			}
		}
	}
}
