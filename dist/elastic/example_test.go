package elastic_test

import (
	"context"
	"fmt"
	"log"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/checkpoint"
	"github.com/lockstep/lockstep/dist/elastic"
	"github.com/lockstep/lockstep/dist/sampler"
)

// This finds the mean of some numbers by gradient descent.
func ExampleRun() {
	data := []float64{1, 2, 3, 6}
	batches := sampler.Sampler{Len: len(data), Batch: 4, Shuffle: true}
	mean, gradient := []float64{0}, []float64{0}

	err := elastic.Run(context.Background(), elastic.Job{
		State: checkpoint.Tensors{"mean": {Data: dist.Slice(mean)}},
		Steps: 100,
		Compute: func(ctx context.Context, world *dist.Group, step int64) error {
			gradient[0] = 0
			for _, i := range batches.Indices(step, world.Rank(), world.Size()) {
				gradient[0] += mean[0] - data[i]
			}
			return world.AllReduce(ctx, dist.Slice(gradient), dist.Sum)
		},
		Apply: func(int64) error {
			mean[0] -= 0.1 * gradient[0]
			return nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.3f\n", mean[0])
	// Output: 3.000
}
