package dist_test

import (
	"context"
	"fmt"

	"github.com/lockstep/lockstep/dist"
)

// With a row of a matrix on each rank, the call transposes the matrix.
func ExampleGroup_AllToAll() {
	mainOnRanks(3, func(ctx context.Context, world *dist.Group) error {
		first := 10 * world.Rank()
		row := []int{first, first + 1, first + 2}
		column := make([]int, 3)
		if err := world.AllToAll(ctx, dist.Slice(column), dist.Slice(row)); err != nil {
			return err
		}
		fmt.Println(row, column)
		return nil
	})
	// Output:
	// [0] [0 1 2] [0 10 20]
	// [1] [10 11 12] [1 11 21]
	// [2] [20 21 22] [2 12 22]
}

// An AllToAll of the counts tells each rank how much it will receive.
func ExampleGroup_AllToAllV() {
	mainOnRanks(2, func(ctx context.Context, world *dist.Group) error {
		// Even keys belong to rank 0, and odd ones to rank 1.
		keys, keyCounts := []int{2, 1, 3}, []int{1, 2}
		if world.Rank() == 1 {
			keys, keyCounts = []int{4, 6, 8}, []int{3, 0}
		}
		ownCounts := make([]int, 2)
		if err := world.AllToAll(ctx, dist.Slice(ownCounts), dist.Slice(keyCounts)); err != nil {
			return err
		}
		own := make([]int, ownCounts[0]+ownCounts[1])
		if err := world.AllToAllV(ctx, dist.Slice(own), ownCounts, dist.Slice(keys), keyCounts); err != nil {
			return err
		}
		fmt.Println(own)
		return nil
	})
	// Output:
	// [0] [2 4 6 8]
	// [1] [1 3]
}

// A message involves only its two ranks.
func ExampleGroup_Send() {
	mainOnRanks(3, func(ctx context.Context, world *dist.Group) error {
		// Each rank is a stage of a pipeline.
		rank := world.Rank()
		value := []int{1}
		if rank > 0 {
			if err := world.Recv(ctx, dist.Slice(value), rank-1); err != nil {
				return err
			}
		}
		value[0] *= 10
		fmt.Println(value)
		if rank < world.Size()-1 {
			return world.Send(ctx, dist.Slice(value), rank+1)
		}
		return nil
	})
	// Output:
	// [0] [10]
	// [1] [100]
	// [2] [1000]
}

// The receiver chooses the order of the sources, whichever sent first.
func ExampleGroup_Recv() {
	mainOnRanks(3, func(ctx context.Context, world *dist.Group) error {
		if world.Rank() != 0 {
			return world.Send(ctx, dist.Slice([]int{100 + world.Rank()}), 0)
		}
		var results []int
		for _, source := range []int{2, 1} {
			result := make([]int, 1)
			if err := world.Recv(ctx, dist.Slice(result), source); err != nil {
				return err
			}
			results = append(results, result...)
		}
		fmt.Println(results)
		return nil
	})
	// Output:
	// [0] [102 101]
}

// All ranks send and receive at once. With Send and then Recv, each could wait for the
// next.
func ExampleGroup_Exchange_ring() {
	mainOnRanks(3, func(ctx context.Context, world *dist.Group) error {
		rank, n := world.Rank(), world.Size()
		left, right := (rank+n-1)%n, (rank+1)%n
		mine, theirs := []int{100 + rank}, []int{0}
		if err := world.Exchange(ctx, dist.To(right, dist.Slice(mine)), dist.From(left, dist.Slice(theirs))); err != nil {
			return err
		}
		fmt.Println("from the left:", theirs)
		return nil
	})
	// Output:
	// [0] from the left: [102]
	// [1] from the left: [100]
	// [2] from the left: [101]
}
