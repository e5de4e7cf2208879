package elem

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// onHeap is what PairBatch.Add asks for.
var onHeap [][]byte

func TestPairBatchMatchesFoldPair(t *testing.T) {
	const size = 32 << 10
	rng := rand.New(rand.NewPCG(3, 4))
	for _, r := range []Reduction{{Float32, Avg, 2}, {Brain, Sum, 2}, {Int8, Max, 2}, {Complex64, Sum, 2}, {Complex128, Prod, 2}} {
		for _, refills := range []bool{false, true} {
			var want, got [5][]byte // own, shared, and the refill
			for i := range want {
				want[i] = awkward(rng, r.Type, size)
				got[i] = slices.Clone(want[i])
			}
			onHeap = got[:]
			b := PairBatch{Reduction: r}
			for lo, hi := 0, 0; lo < size; lo = hi {
				hi = min(lo+rng.IntN(400/r.Type.Size())*r.Type.Size(), size)
				part := func(of [5][]byte) (own, shared []byte, refill Refill) {
					if refills {
						refill = Refill{of[2][lo:hi], of[3][lo:hi], of[4][lo:hi]}
					}
					return of[0][lo:hi], of[1][lo:hi], refill
				}
				r.FoldPair(part(want))
				own, shared, refill := part(got)
				b.Add(own, shared, refill.Out, refill.Buffer, refill.In)
			}
			b.Flush()
			require.Equal(t, want, got, "%v of %v", r.Op, r.Type)
		}
	}
}
