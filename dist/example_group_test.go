package dist_test

import (
	"context"
	"fmt"

	"github.com/lockstep/lockstep/dist"
)

// World rank 3 is the new group's rank 0. On the ranks that are left out, its
// collectives do nothing.
func ExampleGroup_NewGroup() {
	mainOnRanks(4, func(ctx context.Context, world *dist.Group) error {
		pair, err := world.NewGroup(ctx, []int{3, 1})
		if err != nil {
			return err
		}
		value := []int{100 + world.Rank()}
		if err := pair.Broadcast(ctx, dist.Slice(value), 0); err != nil {
			return err
		}
		fmt.Println("rank in the pair:", pair.Rank(), "value:", value)
		return pair.Close()
	})
	// Output:
	// [0] rank in the pair: -1 value: [100]
	// [1] rank in the pair: 1 value: [103]
	// [2] rank in the pair: -1 value: [102]
	// [3] rank in the pair: 0 value: [103]
}

// The rows of a grid of ranks reduce side by side.
func ExampleGroup_Split_grid() {
	mainOnRanks(4, func(ctx context.Context, world *dist.Group) error {
		const columns = 2
		row, err := world.Split(ctx, world.Rank()/columns, world.Rank()%columns)
		if err != nil {
			return err
		}
		sum, err := dist.AllReduceScalar(ctx, row, world.Rank(), dist.Sum)
		if err != nil {
			return err
		}
		fmt.Println("row:", row.Ranks(), "sum:", sum)
		return row.Close()
	})
	// Output:
	// [0] row: [0 1] sum: 1
	// [1] row: [0 1] sum: 1
	// [2] row: [2 3] sum: 5
	// [3] row: [2 3] sum: 5
}

// Each rank has elements of its own. Another rank's writes reach it only through a
// collective.
func ExampleShared_ownElements() {
	mainOnRanks(2, func(ctx context.Context, world *dist.Group) error {
		gradients, err := dist.Shared[float32](ctx, world, 2)
		if err != nil {
			return err
		}
		gradients.Data()[world.Rank()] = 1
		before := fmt.Sprint(gradients.Data())
		if err := world.AllReduce(ctx, gradients.Buffer(), dist.Sum); err != nil {
			return err
		}
		fmt.Println(before, gradients.Data())
		return gradients.Close()
	})
	// Output:
	// [0] [1 0] [1 1]
	// [1] [0 1] [1 1]
}
