package dist_test

import (
	"context"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/dist"
)

// Each rank fills in its own part, and gets the others' around it.
func ExampleGroup_AllGather() {
	mainOnRanks(3, func(ctx context.Context, world *dist.Group) error {
		rank := world.Rank()
		squares := make([]int, world.Size())
		squares[rank] = rank * rank
		all := dist.Slice(squares)
		if err := world.AllGather(ctx, all, all.Sub(rank, rank+1)); err != nil {
			return err
		}
		fmt.Println(squares)
		return nil
	})
	// Output:
	// [0] [0 1 4]
	// [1] [0 1 4]
	// [2] [0 1 4]
}

// The parts differ in length, and every rank knows the lengths.
func ExampleGroup_AllGatherV() {
	mainOnRanks(3, func(ctx context.Context, world *dist.Group) error {
		counts := []int{2, 0, 3} // the same on all ranks
		mine := slices.Repeat([]int{world.Rank()}, counts[world.Rank()])
		all := make([]int, 2+0+3)
		if err := world.AllGatherV(ctx, dist.Slice(all), counts, dist.Slice(mine)); err != nil {
			return err
		}
		fmt.Println(mine, all)
		return nil
	})
	// Output:
	// [0] [0 0] [0 0 2 2 2]
	// [1] [] [0 0 2 2 2]
	// [2] [2 2 2] [0 0 2 2 2]
}

// The root gets every rank's part, in rank order.
func ExampleGroup_Gather() {
	mainOnRanks(3, func(ctx context.Context, world *dist.Group) error {
		var losses []float64 // only the root needs room
		if world.Rank() == 0 {
			losses = make([]float64, world.Size())
		}
		loss := []float64{0.5 * float64(world.Rank()+1)}
		if err := world.Gather(ctx, dist.Slice(losses), dist.Slice(loss), 0); err != nil {
			return err
		}
		fmt.Println(losses)
		return nil
	})
	// Output:
	// [0] [0.5 1 1.5]
	// [1] []
	// [2] []
}

// No rank needs to know how much the others have.
func ExampleAllGatherConcat() {
	mainOnRanks(3, func(ctx context.Context, world *dist.Group) error {
		mine := slices.Repeat([]int{world.Rank()}, world.Rank())
		all, err := dist.AllGatherConcat(ctx, world, mine)
		if err != nil {
			return err
		}
		fmt.Println(mine, all)
		return nil
	})
	// Output:
	// [0] [] [1 2 2]
	// [1] [1] [1 2 2]
	// [2] [2 2] [1 2 2]
}

// Only the root gets the joined slices.
func ExampleGatherConcat() {
	mainOnRanks(3, func(ctx context.Context, world *dist.Group) error {
		const root = 1
		mine := slices.Repeat([]int{world.Rank()}, world.Rank())
		all, err := dist.GatherConcat(ctx, world, mine, root)
		if err != nil {
			return err
		}
		fmt.Println(mine, all)
		return nil
	})
	// Output:
	// [0] [] []
	// [1] [1] [1 2 2]
	// [2] [2 2] []
}

// The lists keep their bounds, with no padding.
func ExampleAllGatherLists_uneven() {
	mainOnRanks(2, func(ctx context.Context, world *dist.Group) error {
		sentences := [][]int{{7, 8, 9}}
		if world.Rank() == 1 {
			sentences = [][]int{{}, {4}}
		}
		all, err := dist.AllGatherLists(ctx, world, sentences)
		if err != nil {
			return err
		}
		fmt.Println(all)
		return nil
	})
	// Output:
	// [0] [[7 8 9] [] [4]]
	// [1] [[7 8 9] [] [4]]
}

// Element i of the result is rank i's value.
func ExampleAllGatherObjects() {
	mainOnRanks(2, func(ctx context.Context, world *dist.Group) error {
		word := []string{"cat", "dog"}[world.Rank()]
		counts := map[string]int{word: 1, "the": world.Rank() + 2}
		all, err := dist.AllGatherObjects(ctx, world, counts)
		if err != nil {
			return err
		}
		fmt.Println(all)
		return nil
	})
	// Output:
	// [0] [map[cat:1 the:2] map[dog:1 the:3]]
	// [1] [map[cat:1 the:2] map[dog:1 the:3]]
}
