package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/sampler"
)

// evaluate has each rank classify its share of the test set, and prints the result.
func evaluate(ctx context.Context, world *dist.Group, m *model, test dataset) error {
	var examples []int
	for i, hi := sampler.Share(test.len(), world.Rank(), world.Size()); i < hi; i++ {
		examples = append(examples, i)
	}
	mistakes := make([][]int, classes) // indices, by their true class
	for batch := range slices.Chunk(examples, 256) {
		for i, guess := range m.classify(test, batch) {
			if label := test.label(batch[i]); guess != label {
				mistakes[label] = append(mistakes[label], batch[i])
			}
		}
	}

	// The result is rank 0's ten lists, then rank 1's, and so on.
	lists, err := dist.AllGatherLists(ctx, world, mistakes)
	if err != nil {
		return err
	}
	byClass, wrong := make([][]int, classes), 0
	for i, list := range lists {
		byClass[i%classes] = append(byClass[i%classes], list...)
		wrong += len(list)
	}
	dist.PrintOnce("misclassified test images:")
	for class, list := range byClass {
		dist.PrintOnce(fmt.Sprintf("  %-12s %4d, the first %v", classNames[class], len(list), list[:min(len(list), 5)]))
	}
	dist.PrintOnce(fmt.Sprintf("test accuracy: %.4f", 1-float64(wrong)/float64(test.len())))
	return nil
}
