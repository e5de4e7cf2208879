package sampler

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/stat"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestEachSampleOnceAnEpochForAnyRanks(t *testing.T) {
	for _, length := range []int{1, 2, 7, 255, 256, 257, 1025} {
		for _, batch := range []int{1, 3, 64, 2000, math.MaxInt} {
			for _, shuffle := range []bool{false, true} {
				s := Sampler{Len: length, Batch: batch, Seed: 5, Shuffle: shuffle}
				var seen []int
				for step := 2 * s.StepsPerEpoch(); step < 3*s.StepsPerEpoch(); step++ {
					whole := s.Indices(step, 0, 1)
					require.Len(t, whole, min(batch, length-len(seen)))
					for _, size := range []int{2, 3, 7} {
						var parts []int
						for rank := range size {
							part := s.Indices(step, rank, size)
							require.Contains(t, []int{0, 1}, len(part)-len(whole)/size)
							parts = append(parts, part...)
						}
						require.Equal(t, whole, parts)
					}
					seen = append(seen, whole...)
				}
				require.True(t, shuffle || slices.IsSorted(seen))
				slices.Sort(seen)
				require.Len(t, slices.Compact(seen), length)
				require.Equal(t, []int{0, length - 1}, []int{seen[0], seen[length-1]})
			}
		}
	}
}

func TestOrdersAreEquallyLikely(t *testing.T) {
	const orders, each = 24, 500
	counts := map[string]float64{}
	for epoch := range int64(orders * each) {
		counts[fmt.Sprint(Sampler{Len: 4, Batch: 4, Shuffle: true}.Indices(epoch, 0, 1))]++
	}
	require.Len(t, counts, orders)
	chiSquare := 0.0
	for _, count := range counts {
		chiSquare += (count - each) * (count - each) / each
	}
	require.Less(t, chiSquare, 49.7, "the 99.9th percentile for 23 degrees of freedom")
}

func TestSeedsAndEpochsAreUnrelated(t *testing.T) {
	const n = 10000
	order := func(seed uint64, epoch int64, shuffle bool) (values []float64) {
		for _, index := range (Sampler{Len: n, Batch: n, Seed: seed, Shuffle: shuffle}).Indices(epoch, 0, 1) {
			values = append(values, float64(index))
		}
		return values
	}
	all := [][]float64{order(0, 0, false), order(0, 0, true), order(0, 1, true), order(1, 0, true), order(1, 1, true)}
	for i := range all {
		for j := range i {
			require.InDelta(t, 0, stat.Correlation(all[i], all[j], nil), 0.04)
		}
	}
}

func TestHugeDataSetsTakeNoMemory(t *testing.T) {
	for _, length := range []int{1e10, math.MaxInt} {
		s := Sampler{Len: length, Batch: 1000, Shuffle: true}
		last := s.Indices(s.StepsPerEpoch()-1, 0, 1)
		require.Len(t, last, (length-1)%1000+1)
		require.GreaterOrEqual(t, slices.Min(last), 0)
		require.Less(t, slices.Max(last), length)
		require.Greater(t, slices.Max(last), length/10*9)
		require.Equal(t, 1, testjob.Allocations(5, func() { last = s.Indices(math.MaxInt64, 2, 3) }))
		_, hi := Share(length, 6, 7)
		require.Equal(t, length, hi)
	}
}

// A job may resume under a later release, and must then go on in the same order.
func TestOrderIsFixed(t *testing.T) {
	require.Equal(t, "[8569 39992 44782 7539]", fmt.Sprint(Sampler{Len: 60000, Batch: 4, Seed: 1, Shuffle: true}.Indices(20000, 0, 1)))
}

func TestBadArgumentsAreNamed(t *testing.T) {
	require.PanicsWithValue(t, "sampler: Len is 5 and Batch is 0; both must be at least 1", func() { Sampler{Len: 5}.Indices(0, 0, 1) })
	require.PanicsWithValue(t, "sampler: the step is -1; steps count from 0", func() { Sampler{Len: 5, Batch: 1}.Indices(-1, 0, 1) })
	for _, bad := range [][3]int{{-1, 0, 1}, {5, -1, 2}, {5, 2, 2}, {5, 0, 0}} {
		require.Panics(t, func() { Share(bad[0], bad[1], bad[2]) })
	}
}
