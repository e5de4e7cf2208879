package gpu_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/gpudouble"
	"github.com/lockstep/lockstep/ncclbind"
)

// A staged call gives the right result too, so the suites cannot tell which way it went.
func TestWhichCallsReachNCCL(t *testing.T) {
	onDouble(t, gpudouble.Build(t), 2, 2, func(rank int) {
		g := join(t, askNCCL)
		d, err := ncclbind.OpenDevice(dist.DeviceIndex())
		require.NoError(t, err)
		memory, err := ncclbind.Alloc[int64](d, 8)
		require.NoError(t, err)
		defer func() { require.NoError(t, errors.Join(memory.Free(), d.Close())) }()
		require.NoError(t, ncclbind.Upload(memory, make([]int64, 8), d.DefaultStream()))
		at, ones := memory.Ptr(), []int{1, 1}
		all := dist.DeviceSlice[int64](at, 8)
		a, b, shard := all.Sub(0, 2), all.Sub(2, 4), all.Sub(4, 5)

		before := 0
		launched := func(want int, what string, err error) {
			t.Helper()
			require.NoError(t, err, what)
			require.Equal(t, want, gpudouble.Launches()-before, what)
			before += want
		}
		launched(1, "AllReduce", g.AllReduce(ctx, a, dist.Min))
		launched(1, "AllReduceMany", g.AllReduceMany(ctx, []dist.Buffer{a, b, shard}, dist.Sum))
		launched(1, "Reduce", g.Reduce(ctx, a, dist.Prod, 1))
		launched(1, "ReduceScatter", g.ReduceScatter(ctx, shard, a, dist.Max))
		launched(1, "Broadcast", g.Broadcast(ctx, dist.DeviceSlice[int16](at, 3), 0))
		launched(1, "AllGather", g.AllGather(ctx, a, shard))
		launched(1, "AllGatherV", g.AllGatherV(ctx, a, ones, shard))
		launched(1, "Gather", g.Gather(ctx, a, shard, 0))
		launched(1, "Scatter", g.Scatter(ctx, shard, a, 1))
		launched(1, "AllToAll", g.AllToAll(ctx, a, b))
		launched(1, "AllToAllV", g.AllToAllV(ctx, a, ones, b, ones))
		launched(1, "Exchange", g.Exchange(ctx, dist.To(1-rank, a), dist.From(1-rank, b)))
		launched(1, "complex Avg", g.AllReduce(ctx, dist.DeviceSlice[complex64](at, 1), dist.Avg))
		launched(1, "bool Or", g.AllReduce(ctx, dist.DeviceSlice[bool](at, 1), dist.Or))

		launched(0, "complex Prod", g.AllReduce(ctx, dist.DeviceSlice[complex64](at, 1), dist.Prod))
		launched(0, "int16", g.AllReduce(ctx, dist.DeviceSlice[int16](at, 1), dist.Sum))
		launched(0, "Xor", g.AllReduce(ctx, a, dist.Xor))
		launched(0, "nothing", g.AllReduce(ctx, a.Sub(0, 0), dist.Sum))
		launched(0, "host memory", g.AllReduce(ctx, dist.Slice(ones), dist.Sum))

		node := dist.NodeGroup()
		launched(0, "a message before the communicator", node.Exchange(ctx, dist.To(1-rank, a), dist.From(1-rank, b)))
		launched(1, "the first collective", node.Broadcast(ctx, a, 0))
		launched(1, "a message after it", node.Exchange(ctx, dist.To(1-rank, a), dist.From(1-rank, b)))

		require.ErrorAs(t, node.AllReduce(ctx, a.Sub(0, 1+rank), dist.Sum), new(*dist.MismatchError))
		launched(0, "a mismatch", g.Barrier(ctx))
	})
}
