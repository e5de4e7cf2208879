package gpusuite

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/ncclbind"
)

func view[T dist.Element](b ncclbind.Buffer[T]) dist.Buffer {
	return dist.DeviceSlice[T](b.Ptr(), b.Len()).OnStream(stream.Handle())
}

// fresh returns a new group of all ranks, so that a failure stays in its test.
func fresh(t *testing.T, opts ...dist.Option) *dist.Group {
	g := must(dist.World().NewGroup(ctx, dist.World().Ranks(), opts...))
	t.Cleanup(func() {
		require.NoError(t, dist.World().Barrier(ctx))
		require.NoError(t, g.Close())
	})
	return g
}

func TestHostAndDeviceInOneCall(t *testing.T) {
	g, ranks := dist.World(), byRank(func(rank int) int { return rank })
	host, all, one := make([]int, n), put(t, make([]int, n)...), put(t, me)

	require.NoError(t, g.Gather(ctx, dist.Slice(host), view(one), 0))
	if me == 0 {
		require.Equal(t, ranks, host)
	}
	require.NoError(t, g.AllGather(ctx, view(all), dist.Slice([]int{me})))
	require.Equal(t, ranks, get(t, all))
	require.NoError(t, g.Scatter(ctx, view(one), dist.Slice(byRank(func(rank int) int { return -rank })), n-1))
	require.Equal(t, []int{-me}, get(t, one))

	// AllToAllV, and what NCCL lacks, take a host buffer on one rank and a device buffer on another.
	ones, mine := slices.Repeat([]int{1}, n), dist.Slice(host)
	if me%2 == 1 {
		mine = view(all)
	}
	held := func() []int { return [][]int{host, get(t, all)}[me%2] }
	require.NoError(t, g.AllToAllV(ctx, mine, ones, view(put(t, slices.Repeat([]int{me + 1}, n)...)), ones))
	require.Equal(t, byRank(func(rank int) int { return rank + 1 }), held())
	require.NoError(t, g.AllReduce(ctx, mine, dist.Xor))
	require.Equal(t, byRank(func(rank int) int { return (rank + 1) * (n % 2) }), held())
}

func TestAHostBufferFollowsItsStream(t *testing.T) {
	host, pinned, err := ncclbind.AllocPinned[int](device, 1)
	require.NoError(t, err)
	defer func() { require.NoError(t, pinned.Free()) }()
	require.NoError(t, ncclbind.Copy(pinned, put(t, 5), stream))
	require.NoError(t, dist.World().AllReduce(ctx, dist.Slice(host).OnStream(stream.Handle()), dist.Sum))
	require.Equal(t, 5*n, host[0])
}

func TestManyAndStarted(t *testing.T) {
	g, a, b := dist.World(), put[float32](t, 1, 2), put[float32](t, 3)
	require.NoError(t, g.AllReduceMany(ctx, []dist.Buffer{view(a), {}, view(b)}, dist.Sum))
	require.Equal(t, []float32{float32(n), float32(2 * n), float32(3 * n)}, slices.Concat(get(t, a), get(t, b)))

	host := []float32{1}
	require.NoError(t, g.AllReduceMany(ctx, []dist.Buffer{view(b), dist.Slice(host)}, dist.Sum))
	require.Equal(t, []float32{float32(3 * n * n), float32(n)}, slices.Concat(get(t, b), host))

	require.NoError(t, must(g.StartAllReduce(ctx, view(a), dist.Sum)).Wait(ctx))
	require.Equal(t, []float32{float32(n * n), float32(2 * n * n)}, get(t, a))
}

func TestAStreamWaitsForStartedCalls(t *testing.T) {
	const calls = 8
	b, result, other := put(t, slices.Repeat([]int{1}, calls)...), put(t, make([]int, calls)...), must(device.NewStream())
	var works []*dist.Work
	for i := range calls {
		works = append(works, must(dist.World().StartAllReduce(ctx, view(b.Sub(i, i+1)), dist.Sum)))
	}
	require.NoError(t, works[calls-1].WaitOnStream(ctx, other.Handle()))
	require.NoError(t, ncclbind.Copy(result, b, other))
	require.NoError(t, errors.Join(other.Synchronize(), other.Close()))
	require.Equal(t, slices.Repeat([]int{n}, calls), get(t, result))
	for _, w := range works {
		require.NoError(t, w.Wait(ctx))
	}
}

func TestAnExchangeMeetsSingleCalls(t *testing.T) {
	needPeers(t)
	g, b, long := dist.World(), put(t, me, 10+me, 20+me), make([]int, 1<<17)
	switch me {
	case 0:
		long[len(long)-1] = 7
		require.NoError(t, g.Exchange(ctx,
			dist.To(1, view(b.Sub(0, 1))), dist.To(1, dist.Slice(long)), dist.To(1, view(b.Sub(1, 2))), dist.To(1, view(b.Sub(2, 3)))))
	case 1:
		for _, buf := range []dist.Buffer{view(b.Sub(0, 1)), dist.Slice(long), view(b.Sub(1, 2)), view(b.Sub(2, 3))} {
			require.NoError(t, g.Recv(ctx, buf, 0))
		}
		require.Equal(t, []int{0, 10, 20, 7}, append(get(t, b), long[len(long)-1]))
	}

	host := []int{0}
	require.NoError(t, g.Exchange(ctx, dist.To(me, view(put(t, 8))), dist.From(me, dist.Slice(host))))
	require.Equal(t, 8, host[0])
}

func TestAnExchangeBothWaysNeedsAnother(t *testing.T) {
	needPeers(t)
	b := put(t, 1, 2)
	transfers := func(peer int) []dist.Transfer {
		return []dist.Transfer{dist.To(peer, view(b.Sub(0, 1))), dist.From(peer, view(b.Sub(1, 2)))}
	}
	for first, name := range []string{"Send, then Recv", "Recv, then Send"} {
		t.Run(name, func(t *testing.T) {
			g := fresh(t, dist.WithTimeout(20*time.Second))
			var err error
			switch me {
			case 0:
				err = g.Exchange(ctx, transfers(1)...)
			case 1:
				err = errors.Join(g.Exchange(ctx, transfers(0)[first]), g.Exchange(ctx, transfers(0)[1-first]))
			default:
				return
			}
			require.ErrorContains(t, err, "rank 0 sends to and receives from rank 1 in one Exchange")
		})
	}
}

func TestBadDeviceBuffersLeaveTheGroupUsable(t *testing.T) {
	g, b, host := dist.World(), put[int32](t, 1), make([]int32, 1<<16)
	for _, c := range []struct {
		buf  dist.Buffer
		want string
	}{
		{dist.DeviceSlice[int32](uintptr(unsafe.Pointer(&host[0])), 1), "is not the address of device memory"}, // only a number
		{dist.DeviceSlice[int32](b.Ptr(), 1<<30), "its allocation ends after"},
		{dist.DeviceSlice[int32](0, 1), "the address 0"},
		{view(b).Sub(0, 2), "out of range"},
		{view(b).OnStream(2), "per-thread default stream"},
	} {
		require.ErrorContains(t, g.AllReduce(ctx, c.buf, dist.Sum), c.want)
		require.ErrorContains(t, g.Exchange(ctx, dist.To(me, c.buf), dist.From(me, dist.Slice(host[8:9]))), "dist: Exchange")
	}
	require.NoError(t, g.AllReduce(ctx, view(b), dist.Sum))
	require.EqualValues(t, n, get(t, b)[0])
}

func TestMismatches(t *testing.T) {
	needPeers(t)
	b := put(t, 1, 2)
	whole, half, host := view(b), view(b.Sub(0, 1)), dist.Slice([]int{1, 2})
	allReduce := func(g *dist.Group, buf dist.Buffer) error { return g.AllReduce(ctx, buf, dist.Sum) }
	message := func(g *dist.Group, buf dist.Buffer) error {
		var err error
		switch me {
		case 0:
			err = g.Send(ctx, buf, 1)
		case 1:
			err = g.Recv(ctx, buf, 0)
		}
		if err == nil {
			err = g.Barrier(ctx)
		}
		return err
	}
	for _, c := range []struct {
		name          string
		call          func(*dist.Group, dist.Buffer) error
		first, others dist.Buffer
		want          string
	}{
		{"counts", allReduce, half, whole, "AllReduce(int64×1, Sum, in device memory)"},
		{"places", allReduce, host, whole, "AllReduce(int64×2, Sum, in device memory)"},
		{"a message's counts", message, half, whole, "sent int64×1 in device memory"},
		{"device to host", message, whole, host, "host memory, or both device memory"},
		{"host to device", message, host, whole, "host memory, or both device memory"},
	} {
		t.Run(c.name, func(t *testing.T) {
			err := c.call(fresh(t), []dist.Buffer{c.first, c.others}[min(me, 1)])
			require.ErrorAs(t, err, new(*dist.MismatchError))
			require.ErrorContains(t, err, c.want)
		})
	}
	require.Equal(t, []int{1, 2}, get(t, b))
}

func TestADeadlineAbortsNCCL(t *testing.T) {
	needPeers(t)
	g, long := fresh(t), must(ncclbind.Alloc[byte](device, 64<<20)) // more than NCCL buffers
	defer func() { require.NoError(t, long.Free(), "freeing waits for the device, so the kernel has ended") }()
	// NCCL connects at first use, and launches no kernel until then.
	switch me {
	case 0:
		require.NoError(t, g.Send(ctx, view(long), 1))
	case 1:
		require.NoError(t, g.Recv(ctx, view(long), 0))
	}
	require.NoError(t, dist.World().Barrier(ctx))
	if me == 0 {
		short, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
		defer cancel()
		err := g.Send(short, view(long), 1)
		timeout, ok := errors.AsType[*dist.TimeoutError](err)
		require.True(t, ok, err)
		require.Equal(t, []int{1}, timeout.Missing)
	}
	require.NoError(t, dist.World().Barrier(ctx))
	one := put(t, 1)
	require.NoError(t, dist.World().AllReduce(ctx, view(one), dist.Sum), "other groups carry on")
	require.Equal(t, []int{n}, get(t, one))
}
