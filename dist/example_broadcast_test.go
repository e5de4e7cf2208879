package dist_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/lockstep/lockstep/dist"
)

// No rank reads the file before rank 0 has written it, and rank 0 removes it only when
// all have read it.
func ExampleGroup_Barrier() {
	mainOnRanks(3, func(ctx context.Context, world *dist.Group) error {
		// The ranks of one machine have the same parent: their launcher.
		path := filepath.Join(os.TempDir(), fmt.Sprint("vocabulary-", os.Getppid()))
		if world.Rank() == 0 {
			if err := os.WriteFile(path, []byte("cat dog"), 0o600); err != nil {
				return err
			}
		}
		if err := world.Barrier(ctx); err != nil {
			return err
		}
		words, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		fmt.Println(string(words))
		if err := world.Barrier(ctx); err != nil {
			return err
		}
		if world.Rank() == 0 {
			return os.Remove(path)
		}
		return nil
	})
	// Output:
	// [0] cat dog
	// [1] cat dog
	// [2] cat dog
}

// All ranks start from the root's weights.
func ExampleGroup_Broadcast() {
	mainOnRanks(3, func(ctx context.Context, world *dist.Group) error {
		const root = 2
		weights := make([]float32, 2) // the same length on all ranks
		if world.Rank() == root {
			weights[0], weights[1] = 0.5, -1
		}
		if err := world.Broadcast(ctx, dist.Slice(weights), root); err != nil {
			return err
		}
		fmt.Println(weights)
		return nil
	})
	// Output:
	// [0] [0.5 -1]
	// [1] [0.5 -1]
	// [2] [0.5 -1]
}

// The other ranks need not know the size of the value.
func ExampleBroadcastObject() {
	mainOnRanks(2, func(ctx context.Context, world *dist.Group) error {
		type config struct {
			Name   string
			Layers []int
		}
		var cfg config
		if world.Rank() == 0 {
			cfg = config{"small", []int{784, 128, 10}}
		}
		cfg, err := dist.BroadcastObject(ctx, world, cfg, 0)
		if err != nil {
			return err
		}
		fmt.Println(cfg)
		return nil
	})
	// Output:
	// [0] {small [784 128 10]}
	// [1] {small [784 128 10]}
}

// The root deals out equal parts, and keeps one itself.
func ExampleGroup_Scatter() {
	mainOnRanks(3, func(ctx context.Context, world *dist.Group) error {
		var tasks dist.Buffer // only the root has any
		if world.Rank() == 0 {
			tasks = dist.Slice([]int{1, 2, 3, 4, 5, 6})
		}
		mine := make([]int, 2)
		if err := world.Scatter(ctx, dist.Slice(mine), tasks, 0); err != nil {
			return err
		}
		fmt.Println(mine)
		return nil
	})
	// Output:
	// [0] [1 2]
	// [1] [3 4]
	// [2] [5 6]
}
