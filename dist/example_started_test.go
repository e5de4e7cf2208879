package dist_test

import (
	"context"
	"fmt"

	"github.com/lockstep/lockstep/dist"
)

// A rank computes while its call waits for the others.
func ExampleGroup_StartAllReduce_overlap() {
	mainOnRanks(3, func(ctx context.Context, world *dist.Group) error {
		loss := []float64{float64(world.Rank())}
		work, err := world.StartAllReduce(ctx, dist.Slice(loss), dist.Avg)
		if err != nil {
			return err
		}
		nextBatch := world.Size() + world.Rank() // any work that leaves loss alone
		if err := work.Wait(ctx); err != nil {
			return err
		}
		fmt.Println("mean loss:", loss, "next batch:", nextBatch)
		return nil
	})
	// Output:
	// [0] mean loss: [1] next batch: 3
	// [1] mean loss: [1] next batch: 4
	// [2] mean loss: [1] next batch: 5
}

// A group's calls run in the order in which they were made, started or not.
func ExampleGroup_StartAllReduceMany() {
	mainOnRanks(2, func(ctx context.Context, world *dist.Group) error {
		weights, biases := []int{1, 2}, []int{world.Rank()}
		work, err := world.StartAllReduceMany(ctx, []dist.Buffer{dist.Slice(weights), dist.Slice(biases)}, dist.Sum)
		if err != nil {
			return err
		}
		examples, err := dist.AllReduceScalar(ctx, world, 32, dist.Sum)
		if err != nil {
			return err
		}
		if err := work.Wait(ctx); err != nil {
			return err
		}
		fmt.Println(weights, biases, examples)
		return nil
	})
	// Output:
	// [0] [2 4] [1] 64
	// [1] [2 4] [1] 64
}

// Each rank keeps a shard of every layer. The second layer arrives while the first is
// in use.
func ExampleGroup_StartAllGather() {
	mainOnRanks(2, func(ctx context.Context, world *dist.Group) error {
		shards := [][]int{{10 + world.Rank()}, {20 + world.Rank()}}
		layers := [][]int{make([]int, 2), make([]int, 2)}
		var works []*dist.Work
		for i, shard := range shards {
			work, err := world.StartAllGather(ctx, dist.Slice(layers[i]), dist.Slice(shard))
			if err != nil {
				return err
			}
			works = append(works, work)
		}
		var outputs []int
		for i, work := range works {
			if err := work.Wait(ctx); err != nil {
				return err
			}
			outputs = append(outputs, layers[i][0]+layers[i][1])
		}
		fmt.Println(layers, outputs)
		return nil
	})
	// Output:
	// [0] [[10 11] [20 21]] [21 41]
	// [1] [[10 11] [20 21]] [21 41]
}

// Each rank gets the summed gradients of the weights that it updates.
func ExampleGroup_StartReduceScatter() {
	mainOnRanks(2, func(ctx context.Context, world *dist.Group) error {
		gradients := []float32{1, 2, 3, 4}
		shard := make([]float32, 2)
		work, err := world.StartReduceScatter(ctx, dist.Slice(shard), dist.Slice(gradients), dist.Sum)
		if err != nil {
			return err
		}
		// Both buffers are the call's until Wait returns.
		if err := work.Wait(ctx); err != nil {
			return err
		}
		fmt.Println(shard)
		return nil
	})
	// Output:
	// [0] [2 4]
	// [1] [6 8]
}

// The inner cells are computed while the neighbour's edge is on its way.
func ExampleGroup_StartExchange() {
	mainOnRanks(3, func(ctx context.Context, world *dist.Group) error {
		rank, n := world.Rank(), world.Size()
		left, right := (rank+n-1)%n, (rank+1)%n
		cells := []int{10 * rank, 10*rank + 1, 10*rank + 2}
		halo := make([]int, 1)
		edge := dist.Slice(cells[2:])
		work, err := world.StartExchange(ctx, dist.To(right, edge), dist.From(left, dist.Slice(halo)))
		if err != nil {
			return err
		}
		inner := cells[1] - cells[0]
		if err := work.Wait(ctx); err != nil {
			return err
		}
		fmt.Println("differences:", cells[0]-halo[0], inner)
		return nil
	})
	// Output:
	// [0] differences: -22 1
	// [1] differences: 8 1
	// [2] differences: 8 1
}

// Rank 1's step skips a layer. Wait reduces that layer's gradient all the same.
func ExampleBuckets_skippedLayer() {
	mainOnRanks(2, func(ctx context.Context, world *dist.Group) error {
		last, first := []float32{0}, []float32{0}
		buckets, err := dist.NewBuckets(world, []dist.Buffer{dist.Slice(last), dist.Slice(first)}, dist.Sum, 0)
		if err != nil {
			return err
		}
		last[0] = 1
		if err := buckets.Ready(ctx, 0); err != nil {
			return err
		}
		if world.Rank() == 0 {
			first[0] = 5
			if err := buckets.Ready(ctx, 1); err != nil {
				return err
			}
		}
		if err := buckets.Wait(ctx); err != nil {
			return err
		}
		fmt.Println(last, first)
		return nil
	})
	// Output:
	// [0] [2] [5]
	// [1] [2] [5]
}
