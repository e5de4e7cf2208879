package coordinator_test

import (
	"context"
	"fmt"

	"github.com/lockstep/lockstep/coordinator"
	"github.com/lockstep/lockstep/dist"
)

func ExampleCoordinator_PriorityExecution() {
	dist.Main(func(ctx context.Context, _ *dist.Group) error {
		c, err := coordinator.Get()
		if err != nil {
			return err
		}
		// Rank 0 fills a cache. The others wait for it, and then find the cache full.
		return c.PriorityExecution(ctx, 0, func() error {
			fmt.Println("rank", c.Rank(), "loads the data")
			return nil
		})
	})
	// Output: rank 0 loads the data
}
