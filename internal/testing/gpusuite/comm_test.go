package gpusuite

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/x448/float16"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/ncclbind"
)

func newID(t *testing.T) (id ncclbind.UniqueID) {
	if me == 0 {
		id = must(ncclbind.NewUniqueID())
	}
	require.NoError(t, dist.World().Broadcast(ctx, dist.Slice(id[:]), 0))
	return id
}

func newComm(t *testing.T) *ncclbind.Comm {
	c := must(ncclbind.NewComm(ctx, device, newID(t), me, n))
	t.Cleanup(func() { require.NoError(t, c.Finalize(ctx)) })
	return c
}

// reduces checks each operation, on numbers that every type holds exactly.
func reduces[T ncclbind.Element](t *testing.T, c *ncclbind.Comm, from func(int) T) {
	operand := 1
	if me == 0 {
		operand = 3
	}
	wants := map[ncclbind.Op]int{ncclbind.Sum: n + 2, ncclbind.Prod: 3, ncclbind.Min: 1, ncclbind.Max: 3}
	if n == 1 {
		wants[ncclbind.Min] = 3
	}
	for _, op := range []ncclbind.Op{ncclbind.Sum, ncclbind.Prod, ncclbind.Min, ncclbind.Max} {
		b := put(t, from(operand), from(0))
		require.NoError(t, ncclbind.AllReduce(ctx, c, b.Sub(1, 2), b.Sub(0, 1), op, stream))
		require.NoError(t, c.Wait(ctx, stream))
		require.Equal(t, []T{from(operand), from(wants[op])}, get(t, b), "%v of %T", op, from(0))
	}
}

func convert[T int8 | uint8 | int32 | uint32 | int64 | uint64 | float32 | float64](x int) T {
	return T(x)
}

func TestEveryTypeAndOperation(t *testing.T) {
	c := newComm(t)
	reduces(t, c, convert[int8])
	reduces(t, c, convert[uint8])
	reduces(t, c, convert[int32])
	reduces(t, c, convert[uint32])
	reduces(t, c, convert[int64])
	reduces(t, c, convert[uint64])
	reduces(t, c, convert[float32])
	reduces(t, c, convert[float64])
	reduces(t, c, func(x int) float16.Float16 { return float16.Fromfloat32(float32(x)) })
	reduces(t, c, func(x int) ncclbind.BFloat16 { return dist.ToBFloat16(float32(x)) })

	whole, fraction := put(t, int32(2*me)), put(t, float64(me))
	require.NoError(t, ncclbind.AllReduce(ctx, c, whole, whole, ncclbind.Avg, stream))
	require.NoError(t, ncclbind.AllReduce(ctx, c, fraction, fraction, ncclbind.Avg, stream))
	require.NoError(t, c.Wait(ctx, stream))
	require.EqualValues(t, n-1, get(t, whole)[0])
	require.InDelta(t, float64(n-1)/2, get(t, fraction)[0], 1e-12)
}

func TestCollectives(t *testing.T) {
	c, last := newComm(t), n-1
	require.Equal(t, []int{me, n}, []int{c.Rank(), c.Size()})
	result := func(err error, b ncclbind.Buffer[int]) []int {
		require.NoError(t, err)
		require.NoError(t, c.Wait(ctx, stream))
		return get(t, b)
	}
	ranks := byRank(func(rank int) int { return rank })

	one := put(t, me)
	require.Equal(t, []int{last}, result(ncclbind.Broadcast(ctx, c, one, one, last, stream), one))

	one, want := put(t, -1), -1
	if me == last {
		want = n * last / 2
	}
	require.Equal(t, []int{want}, result(ncclbind.Reduce(ctx, c, one, put(t, me), ncclbind.Sum, last, stream), one))

	all := put(t, slices.Repeat([]int{me}, n)...)
	require.Equal(t, ranks, result(ncclbind.AllGather(ctx, c, all, all.Sub(me, me+1), stream), all))
	require.Equal(t, []int{n * me}, result(ncclbind.ReduceScatter(ctx, c, one, all, ncclbind.Sum, stream), one))

	src := put(t, byRank(func(to int) int { return 100*me + to })...)
	require.Equal(t, byRank(func(from int) int { return 100*from + me }), result(ncclbind.AllToAll(ctx, c, all, src, stream), all))

	left, right := (me+last)%n, (me+1)%n
	require.Equal(t, []int{100 * left}, result(c.Group(ctx, func() error {
		return errors.Join(ncclbind.Send(ctx, c, src.Sub(0, 1), right, stream),
			c.Group(ctx, func() error { return ncclbind.Recv(ctx, c, one, left, stream) }))
	}), one))

	odd := put(t, complex(float32(me), 1)) // a type that NCCL does not know
	require.NoError(t, ncclbind.Broadcast(ctx, c, odd, odd, 0, stream))
	require.NoError(t, c.Wait(ctx, stream))
	require.Equal(t, []complex64{1i}, get(t, odd))
}

func TestSplit(t *testing.T) {
	c, color := newComm(t), me%2
	if me == 2 {
		color = -5
	}
	child, err := c.Split(ctx, color, -me)
	if must(ncclbind.Version()) < 21800 {
		require.ErrorIs(t, err, errors.ErrUnsupported)
		return
	}
	require.NoError(t, err)
	if me == 2 {
		require.Nil(t, child)
		return
	}
	var want []int
	for rank := color; rank < n; rank += 2 {
		if rank != 2 {
			want = slices.Insert(want, 0, rank)
		}
	}
	require.Equal(t, []int{slices.Index(want, me), len(want)}, []int{child.Rank(), child.Size()})
	all := put(t, make([]int, len(want))...)
	require.NoError(t, ncclbind.AllGather(ctx, child, all, put(t, me), stream))
	require.NoError(t, child.Wait(ctx, stream))
	require.Equal(t, want, get(t, all))
	require.NoError(t, child.Finalize(ctx))
}

func TestMistakesLeaveTheCommUsable(t *testing.T) {
	c, b, short := newComm(t), put(t, make([]int32, 4*n)...), put[int16](t, 1)
	ended, cancel := context.WithCancel(ctx)
	cancel()
	for want, err := range map[string]error{
		"cannot reduce int16":     ncclbind.AllReduce(ctx, c, short, short, ncclbind.Sum, stream),
		"has no operation Xor":    ncclbind.AllReduce(ctx, c, b, b, dist.Xor, stream),
		"its length must be 1":    ncclbind.AllReduce(ctx, c, b, b.Sub(0, 1), ncclbind.Sum, stream),
		"not as the call does":    ncclbind.AllGather(ctx, c, b.Sub(1, 2*n+1), b.Sub(0, 2), stream),
		"ncclAlltoAll: dst and":   ncclbind.AllToAll(ctx, c, b, b, stream),
		"root -1 is out of range": ncclbind.Broadcast(ctx, c, b, b, -1, stream),
		"dest 99 is out of range": ncclbind.Send(ctx, c, b, 99, stream),
		"context canceled":        ncclbind.AllReduce(ended, c, b, b, ncclbind.Sum, stream),
		"the Comm is nil":         ncclbind.AllReduce(ctx, nil, b, b, ncclbind.Sum, stream),
		"the ID is zero":          second(ncclbind.NewComm(ctx, device, ncclbind.UniqueID{}, 0, 1)),
		"no rank 1 of 1":          second(ncclbind.NewComm(ctx, device, ncclbind.UniqueID{1}, 1, 1)),
	} {
		require.ErrorContains(t, err, want)
	}
	require.NoError(t, c.Group(ctx, func() error {
		require.ErrorContains(t, c.Finalize(ctx), "inside a group")
		require.ErrorContains(t, c.Wait(ctx, stream), "inside a group")
		require.ErrorContains(t, second(ncclbind.NewComm(ctx, device, ncclbind.UniqueID{1}, 0, 1)), "inside a group")
		return nil
	}))
	require.NoError(t, c.Start(func() error { return ncclbind.AllReduce(ctx, c, b, b, ncclbind.Sum, stream) }))
	require.ErrorContains(t, ncclbind.AllReduce(ctx, c, b, b, ncclbind.Sum, stream), "before Ready")
	require.NoError(t, c.Wait(ctx, stream))
	reduces(t, c, convert[int32])
}

func TestAContextEndsAWait(t *testing.T) {
	needPeers(t)
	c, b := newComm(t), put(t, 1)
	require.NoError(t, ncclbind.AllReduce(ctx, c, b, b, ncclbind.Sum, stream))
	require.NoError(t, c.Wait(ctx, stream))
	if me == 0 { // a kernel that waits for the others
		short, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
		defer cancel()
		require.NoError(t, ncclbind.AllReduce(ctx, c, b, b, ncclbind.Sum, stream))
		require.ErrorIs(t, c.Wait(short, stream), context.DeadlineExceeded)
		require.NoError(t, stream.Synchronize())
		require.ErrorContains(t, second(c.Ready()), "aborted")
	}
	require.NoError(t, dist.World().Barrier(ctx))
	require.NoError(t, c.Abort())
}
