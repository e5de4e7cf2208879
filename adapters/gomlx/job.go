package gomlx

import (
	"context"

	"github.com/gomlx/gomlx/pkg/core/tensors"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/elastic"
	"github.com/lockstep/lockstep/dist/sampler"
)

// Job builds the trainer, and returns a job that trains for one epoch. Set its other fields,
// such as Steps, Dir and Finish, and give it to elastic.Run.
//
// load returns the samples with the given indices, of which there is at least one.
func (t *Trainer) Job(batches sampler.Sampler, load func(indices []int) (inputs, labels []*tensors.Tensor)) (elastic.Job, error) {
	// A rank that joins reads the state before its first step, so it needs the variables now.
	if err := t.Build(load([]int{0})); err != nil {
		return elastic.Job{}, err
	}
	return elastic.Job{
		State: t,
		Steps: batches.StepsPerEpoch(),
		Compute: func(ctx context.Context, world *dist.Group, step int64) error {
			var inputs, labels []*tensors.Tensor
			if indices := batches.Indices(step, world.Rank(), world.Size()); len(indices) > 0 {
				inputs, labels = load(indices)
			}
			result, err := t.Compute(ctx, world, inputs, labels)
			if err == nil && t.Report != nil {
				t.Report(step, result)
			}
			return err
		},
		Apply: func(int64) error { return t.Apply() },
	}, nil
}
