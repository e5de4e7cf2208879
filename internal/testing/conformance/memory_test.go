package conformance

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// Shared memory allocates nothing in a call. A backend may allocate for each of its
// operations, but the message is never copied whole.
func TestAllocation(t *testing.T) {
	g := fresh(t)
	n := g.Size()
	left, right := (g.Rank()+n-1)%n, (g.Rank()+1)%n
	for _, count := range []int{1, 256, 1 << 19 / n} {
		a, b := dist.Slice(make([]float32, n*count)), dist.Slice(make([]float32, n*count))
		counts, part := series(0, n, func(int) int { return count }), b.Sub(0, count)
		calls := func() {
			for _, err := range [...]error{
				g.Barrier(ctx), g.Broadcast(ctx, a, 0), g.AllReduce(ctx, a, dist.Sum), g.Reduce(ctx, a, dist.Sum, 0),
				g.AllGather(ctx, a, part), g.ReduceScatter(ctx, part, a, dist.Sum), g.Gather(ctx, a, part, 0),
				g.Scatter(ctx, part, a, 0), g.AllToAll(ctx, a, b), g.AllGatherV(ctx, a, counts, part),
				g.AllToAllV(ctx, a, counts, b, counts), g.Exchange(ctx, dist.To(right, a), dist.From(left, b)),
				second(dist.AllReduceScalar(ctx, g, 1.5, dist.Sum)),
			} {
				if err != nil {
					t.Fatal(err)
				}
			}
		}
		if g.Backend() == "shm" {
			require.Zero(t, testjob.Allocations(10, calls), "%d elements", count)
		}
	}

	if g.Backend() == "shm" {
		require.Zero(t, testjob.Allocations(3, func() {
			if g.Rank() == 0 {
				time.Sleep(45 * time.Millisecond)
			}
			if err := g.Barrier(ctx); err != nil {
				t.Fatal(err)
			}
		}), "a wait that is long enough to check on the peers")
	}

	huge := dist.Slice(make([]byte, 24<<20))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	require.NoError(t, g.AllReduce(ctx, huge, dist.Xor))
	runtime.ReadMemStats(&after)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(12<<20))
}
