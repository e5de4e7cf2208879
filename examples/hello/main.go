// Hello adds up a number from every rank. Run it alone, or under mpirun.
package main

import (
	"context"
	"fmt"

	"github.com/lockstep/lockstep/dist"
)

func main() {
	dist.Main(func(ctx context.Context, world *dist.Group) error {
		fmt.Printf("hello from rank %d of %d\n", world.Rank(), world.Size())

		values := []float32{1, float32(world.Rank())}
		if err := world.AllReduce(ctx, dist.Slice(values), dist.Sum); err != nil {
			return err
		}
		dist.PrintOnce("sum over all ranks:", values)
		return nil
	})
}
