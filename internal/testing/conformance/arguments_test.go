package conformance

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
)

func second[T any](_ T, err error) error { return err }

func TestBadArgumentsLeaveTheGroupUsable(t *testing.T) {
	g := fresh(t)
	n, me := g.Size(), g.Rank()
	f32 := func(length int) dist.Buffer { return dist.Slice(make([]float32, length)) }
	ints, big := dist.Slice([]int32{1}), f32(4*n)
	ones := series(0, n, func(int) int { return 1 })
	canceled, cancel := context.WithCancel(ctx)
	cancel()

	for _, c := range []struct {
		err  error
		want string
	}{
		{on(t, g).Broadcast(ctx, ints, n), "is out of range: ranks within the group run from 0 to"},
		{on(t, g).Reduce(ctx, ints, dist.Sum, -1), "root -1 is out of range"},
		{on(t, g).Gather(ctx, f32(n), f32(1), 1<<32), "root 4294967296 is out of range"},
		{on(t, g).Scatter(ctx, f32(1), f32(n), -1), "root -1 is out of range"},
		{second(dist.GatherConcat(ctx, g, ones, -1)), "root -1 is out of range"},
		{second(dist.BroadcastObject(ctx, g, 1, -1)), "root -1 is out of range"},
		{on(t, g).Send(ctx, ints, -1), "dest -1 is out of range"},
		{on(t, g).Recv(ctx, ints, -2), "source -2 is out of range"},

		{on(t, g).AllReduce(ctx, ints, dist.Avg), "operation Avg is not defined on int32; use one of Sum, Prod, Min, Max, And, Or, Xor"},
		{on(t, g).AllReduce(ctx, f32(1), dist.Xor), "operation Xor is not defined on float32"},
		{on(t, g).AllReduce(ctx, f32(1), 0), "operation Op(0) is not defined"},
		{on(t, g).Reduce(ctx, f32(1), 99, 0), "operation Op(99) is not defined"},
		{on(t, g).ReduceScatter(ctx, f32(1), f32(n), dist.And), "operation And is not defined"},
		{second(dist.AllReduceScalar(ctx, g, 1i, dist.Min)), "operation Min is not defined on complex128"},
		{second(dist.AllReduceScalar(ctx, g, true, dist.Sum)), "operation Sum is not defined on bool"},

		{on(t, g).AllGather(ctx, f32(n+1), f32(1)), "its length must be"},
		{on(t, g).ReduceScatter(ctx, f32(1), f32(n+1), dist.Sum), "its length must be"},
		{on(t, g).Gather(ctx, f32(n+1), f32(1), me), "its length must be"},
		{on(t, g).Scatter(ctx, f32(1), f32(n+1), me), "its length must be"},
		{on(t, g).AllToAll(ctx, f32(n), f32(2*n)), "lengths must be equal"},
		{on(t, g).AllGatherV(ctx, f32(n), ones[1:], f32(1)), "one entry for each"},
		{on(t, g).AllGatherV(ctx, f32(n+1), ones, f32(1)), "must be the sum of counts"},
		{on(t, g).AllGatherV(ctx, f32(n), ones, f32(2)), "src has 2 elements"},
		{on(t, g).AllToAllV(ctx, f32(n), append([]int{-1}, ones[1:]...), f32(n), ones), "dstCounts[0] is -1"},
		{on(t, g).AllGather(ctx, f32(n), ints), "dst holds float32 but src holds int32"},
		{on(t, g).AllReduce(ctx, ints.Sub(0, 2), dist.Sum), "Sub(0, 2) is out of range"},

		{on(t, g).AllGather(ctx, big.Sub(1, 2*n+1), big.Sub(0, 2)), "overlap"},
		{on(t, g).ReduceScatter(ctx, big.Sub(0, 2), big.Sub(1, 2*n+1), dist.Sum), "overlap"},
		{on(t, g).AllToAll(ctx, big, big), "overlap"},
		{on(t, g).Exchange(ctx, to(0, big), to(0, big.Sub(0, 1)), from(0, big.Sub(2, 3))), "transfers 0 and 2 overlap"},
		{on(t, g).Exchange(ctx, to(me, f32(1)), from(me, f32(2))), "sends itself float32×1 but expects float32×2"},
		{g.Exchange(ctx, dist.Transfer{}), "make each with To or From"},
		{on(t, g).Recv(ctx, ints, me), "this rank itself"},

		{second(g.NewGroup(ctx, nil)), "the list of ranks is empty"},
		{second(g.NewGroup(ctx, []int{0, 0})), "rank 0 is listed twice"},
		{second(g.NewGroup(ctx, []int{0, -3})), "rank -3 is out of range"},
		{second(g.NewGroup(ctx, []int{0}, dist.WithBackend("smoke"))), `there is no backend "smoke"`},
		{second(g.Split(ctx, 0, 0, dist.WithRanksPerNode(2))), "give the other options to Init"},
		{second(dist.AllGatherObjects(ctx, g, func() {})), "cannot travel as gob"},
		{dist.World().Close(), "call Finalize"},

		{g.Barrier(nil), "the context is nil"}, //nolint:staticcheck // that is the mistake under test
		{g.Barrier(canceled), "context canceled"},
	} {
		require.ErrorContains(t, c.err, c.want)
	}
	require.ErrorIs(t, g.Barrier(canceled), context.Canceled)
	floats[float32]().allReduce(t, g, dist.Sum, 10)
}
