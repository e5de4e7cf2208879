package dist_test

import (
	"context"
	"fmt"

	"github.com/lockstep/lockstep/dist"
)

// Every rank gets the mean of each element.
func ExampleGroup_AllReduce() {
	mainOnRanks(3, func(ctx context.Context, world *dist.Group) error {
		gradients := []float32{float32(world.Rank()), 10}
		if err := world.AllReduce(ctx, dist.Slice(gradients), dist.Avg); err != nil {
			return err
		}
		fmt.Println(gradients)
		return nil
	})
	// Output:
	// [0] [1 10]
	// [1] [1 10]
	// [2] [1 10]
}

// Only the root's buffer changes.
func ExampleGroup_Reduce() {
	mainOnRanks(3, func(ctx context.Context, world *dist.Group) error {
		const root = 1
		counts := []int{1, world.Rank()}
		if err := world.Reduce(ctx, dist.Slice(counts), dist.Sum, root); err != nil {
			return err
		}
		fmt.Println(counts)
		return nil
	})
	// Output:
	// [0] [1 0]
	// [1] [3 3]
	// [2] [1 2]
}

// Rank i gets only part i of the sum.
func ExampleGroup_ReduceScatter() {
	mainOnRanks(3, func(ctx context.Context, world *dist.Group) error {
		votes := []int{1, 10, 100} // an element for each rank
		total := make([]int, 1)
		if err := world.ReduceScatter(ctx, dist.Slice(total), dist.Slice(votes), dist.Sum); err != nil {
			return err
		}
		fmt.Println(total)
		return nil
	})
	// Output:
	// [0] [3]
	// [1] [30]
	// [2] [300]
}

// Buffers of different lengths share one call.
func ExampleGroup_AllReduceMany() {
	mainOnRanks(2, func(ctx context.Context, world *dist.Group) error {
		weights := []float32{1, 2, 3}
		biases := []float32{float32(world.Rank() + 1)}
		layers := []dist.Buffer{dist.Slice(weights), dist.Slice(biases)}
		if err := world.AllReduceMany(ctx, layers, dist.Sum); err != nil {
			return err
		}
		fmt.Println(weights, biases)
		return nil
	})
	// Output:
	// [0] [2 4 6] [3]
	// [1] [2 4 6] [3]
}

// All ranks agree to stop when one of them has to.
func ExampleAllReduceScalar() {
	mainOnRanks(3, func(ctx context.Context, world *dist.Group) error {
		diverged := world.Rank() == 2
		stop, err := dist.AllReduceScalar(ctx, world, diverged, dist.Or)
		if err != nil {
			return err
		}
		fmt.Println("diverged:", diverged, "stop:", stop)
		return nil
	})
	// Output:
	// [0] diverged: false stop: true
	// [1] diverged: false stop: true
	// [2] diverged: true stop: true
}
