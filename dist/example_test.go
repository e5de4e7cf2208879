package dist_test

import (
	"context"
	"fmt"

	"github.com/lockstep/lockstep/dist"
)

// The output of these examples is that of one rank, started with no launcher.

func ExampleMain() {
	dist.Main(func(ctx context.Context, world *dist.Group) error {
		gradients := []float32{0.5, -2}
		if err := world.AllReduce(ctx, dist.Slice(gradients), dist.Avg); err != nil {
			return err
		}
		dist.PrintOnce("mean gradients:", gradients)
		return nil
	})
	// Output: mean gradients: [0.5 -2]
}

func ExampleGroup_Exchange() {
	dist.Main(func(ctx context.Context, world *dist.Group) error {
		n := world.Size()
		left, right := (world.Rank()+n-1)%n, (world.Rank()+1)%n
		mine, theirs := []int{100 + world.Rank()}, []int{0}
		err := world.Exchange(ctx, dist.To(right, dist.Slice(mine)), dist.From(left, dist.Slice(theirs)))
		fmt.Println("from the left:", theirs)
		return err
	})
	// Output: from the left: [100]
}

func ExampleGroup_Split() {
	dist.Main(func(ctx context.Context, world *dist.Group) error {
		node, err := world.Split(ctx, dist.NodeRank(), world.Rank())
		if err != nil {
			return err
		}
		dist.PrintAll("the ranks on this node:", node.Ranks())
		return node.Close()
	})
	// Output: the ranks on this node: [0]
}

func ExampleAllGatherLists() {
	dist.Main(func(ctx context.Context, world *dist.Group) error {
		all, err := dist.AllGatherLists(ctx, world, [][]int{{7, 0, 0}, {}, {world.Rank()}})
		dist.PrintOnce(all)
		return err
	})
	// Output: [[7 0 0] [] [0]]
}
