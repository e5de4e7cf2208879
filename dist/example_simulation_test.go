package dist_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/lockstep/lockstep/dist"
)

// Receive, send, wait: each rank passes a message of its own length to the next.
func ExampleGroup_StartRecv() {
	mainOnRanks(3, func(ctx context.Context, world *dist.Group) error {
		const tag = 7
		room, mine := make([]int, 10), make([]int, 1+world.Rank())
		recv, err := world.StartRecv(ctx, dist.Slice(room), dist.AnySource, tag)
		if err != nil {
			return err
		}
		send, err := world.StartSend(ctx, dist.Slice(mine), (world.Rank()+1)%3, tag)
		if err != nil {
			return err
		}
		if err := errors.Join(recv.Wait(ctx), send.Wait(ctx)); err != nil {
			return err
		}
		source, n := recv.Received()
		fmt.Println(n, "from rank", source)
		return nil
	})
	// Output:
	// [0] 3 from rank 2
	// [1] 1 from rank 0
	// [2] 2 from rank 1
}

// An exclusive scan of the counts gives each rank its first global index.
func ExampleGroup_Exscan() {
	mainOnRanks(3, func(ctx context.Context, world *dist.Group) error {
		first := []int{10 + world.Rank()}
		if err := world.Exscan(ctx, dist.Slice(first), dist.Sum); err != nil {
			return err
		}
		fmt.Println(first[0])
		return nil
	})
	// Output:
	// [0] 0
	// [1] 10
	// [2] 21
}

func ExampleGroup_GatherV() {
	type cell struct{ owner, index int32 }
	mainOnRanks(2, func(ctx context.Context, world *dist.Group) error {
		mine, all := []cell{{0, 0}}, make([]cell, 3)
		if world.Rank() == 1 {
			mine, all = []cell{{1, 0}, {1, 1}}, nil
		}
		if err := world.GatherV(ctx, dist.Records(all), []int{1, 2}, dist.Records(mine), 0); err != nil {
			return err
		}
		fmt.Println(all)
		return nil
	})
	// Output:
	// [0] [{0 0} {1 0} {1 1}]
	// [1] []
}

// This is MPI_MINLOC.
func ExampleAllReduceFunc() {
	type located struct {
		value float64
		rank  int
	}
	mainOnRanks(3, func(ctx context.Context, world *dist.Group) error {
		least := []located{{[]float64{4, 2.5, 3}[world.Rank()], world.Rank()}}
		err := dist.AllReduceFunc(ctx, world, least, func(a, b located) located {
			if b.value < a.value {
				return b
			}
			return a
		})
		fmt.Println(least[0])
		return err
	})
	// Output:
	// [0] {2.5 1}
	// [1] {2.5 1}
	// [2] {2.5 1}
}
