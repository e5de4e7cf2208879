package dist_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
)

// The checks of this file are part of TestCallsForTraining.

func bucketsReduceInAnyOrder(t *testing.T, _, g *dist.Group) {
	single, double := make([]float32, 1000), make([]float64, 10)
	s := dist.Slice(single)
	bufs := []dist.Buffer{s.Sub(990, 1000), s.Sub(900, 990), dist.Slice(double), s.Sub(5, 900), s.Sub(5, 5), s.Sub(0, 5)}
	rng := rand.New(rand.NewPCG(4, uint64(g.Rank())))
	for _, size := range []int{0, 1, 400} {
		b, err := dist.NewBuckets(g, bufs, dist.Sum, size)
		require.NoError(t, err)
		for step := 1; step <= 5; step++ {
			copy(single, slices.Repeat([]float32{float32(step)}, len(single)))
			copy(double, slices.Repeat([]float64{float64(step)}, len(double)))
			for _, i := range rng.Perm(len(bufs))[:rng.IntN(len(bufs)+1)] {
				require.NoError(t, b.Ready(ctx, i))
			}
			require.NoError(t, b.Wait(ctx))
			require.Equal(t, slices.Repeat([]float32{float32(step * g.Size())}, len(single)), single)
			require.Equal(t, slices.Repeat([]float64{float64(step * g.Size())}, len(double)), double)
		}
	}
}

// A full bucket is reduced before the next buffer is ready, and a cancelled Wait loses nothing.
func bucketsStartEarly(t *testing.T, world, g *dist.Group) {
	x := []int{1, 1, 1}
	s := dist.Slice(x)
	b, err := dist.NewBuckets(g, []dist.Buffer{s.Sub(0, 1), s.Sub(1, 2), s.Sub(2, 3)}, dist.Sum, 16)
	require.NoError(t, err)
	require.NoError(t, b.Ready(ctx, 1))
	require.NoError(t, b.Ready(ctx, 0))
	require.NoError(t, g.Barrier(ctx)) // which comes after what has been started
	require.Equal(t, []int{g.Size(), g.Size(), 1}, x)
	if g.Rank() == 0 {
		require.ErrorIs(t, b.Wait(endedContext()), context.Canceled)
	}
	require.NoError(t, world.Barrier(ctx))
	require.NoError(t, b.Wait(ctx))
	require.Equal(t, slices.Repeat([]int{g.Size()}, 3), x)
}

func bucketsCheckTheirUse(t *testing.T, _, g *dist.Group) {
	buf := floats(1 + g.Rank())
	_, err := dist.NewBuckets(g, []dist.Buffer{buf, buf}, dist.Sum, 1)
	require.ErrorContains(t, err, "buffers 0 and 1 overlap")
	_, err = dist.NewBuckets(g, []dist.Buffer{buf}, dist.Or, 0)
	require.ErrorContains(t, err, "buffer 0: operation Or is not defined")
	_, err = dist.NewBuckets(g, nil, dist.Sum, -1)
	require.ErrorContains(t, err, "the size is -1")
	require.ErrorContains(t, new(dist.Buckets).Wait(ctx), "did not come from NewBuckets")

	b, err := dist.NewBuckets(g, []dist.Buffer{buf}, dist.Sum, 0)
	require.NoError(t, err)
	require.ErrorContains(t, b.Ready(ctx, 1), "there are 1 buffers")
	require.NoError(t, b.Ready(ctx, 0))
	require.ErrorContains(t, b.Ready(ctx, 0), "twice in one step")
	require.ErrorAs(t, b.Wait(ctx), new(*dist.MismatchError))
}

func ExampleBuckets() {
	dist.Main(func(ctx context.Context, world *dist.Group) error {
		gradients := [][]float32{make([]float32, 2), make([]float32, 3)} // the last layer's first
		buckets, err := dist.NewBuckets(world, []dist.Buffer{dist.Slice(gradients[0]), dist.Slice(gradients[1])}, dist.Avg, 0)
		if err != nil {
			return err
		}
		for layer, gradient := range gradients {
			gradient[0] = float32(layer + 1) // the backward pass
			if err := buckets.Ready(ctx, layer); err != nil {
				return err
			}
		}
		if err := buckets.Wait(ctx); err != nil {
			return err
		}
		dist.PrintOnce(fmt.Sprint(gradients))
		return nil
	})
	// Output: [[1 0] [2 0 0]]
}

func ExampleGroup_StartAllReduce() {
	dist.Main(func(ctx context.Context, world *dist.Group) error {
		counts := []int{3, 4}
		work, err := world.StartAllReduce(ctx, dist.Slice(counts), dist.Sum)
		if err != nil {
			return err
		}
		// Compute here, on anything but counts.
		if err := work.Wait(ctx); err != nil {
			return err
		}
		dist.PrintOnce(counts)
		return nil
	})
	// Output: [3 4]
}
