package launch_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/launch"
)

func ExampleSpawn() {
	procs := 1 // from a flag; more than 1 starts this program that many times
	err := launch.Spawn(context.Background(), launch.Config{ProcsPerNode: procs}, func(ctx context.Context, world *dist.Group) error {
		total, err := dist.AllReduceScalar(ctx, world, 10, dist.Sum)
		dist.PrintOnce("total:", total)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: total: 10
}

func ExampleRun() {
	err := launch.Run(context.Background(), launch.Config{ProcsPerNode: 2, TagOutput: true}, "sh", "-c",
		`if [ $RANK = 1 ]; then echo no data; exit 3; fi`)
	if failure, ok := errors.AsType[*launch.RankError](err); ok {
		fmt.Println("rank", failure.Rank, "exited with", failure.ExitCode)
	}
	// Output:
	// [1] no data
	// rank 1 exited with 3
}
