package main

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/lockstep/lockstep/coordinator"
	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/checkpoint"
	"github.com/lockstep/lockstep/dist/elastic"
	"github.com/lockstep/lockstep/dist/sampler"
)

const (
	momentum = 0.9
	// bucketSize is small, as the model is, so that each layer has a bucket of its own.
	bucketSize = 4 << 10
	saveEvery  = 250
)

// A trainer runs stochastic gradient descent with momentum.
type trainer struct {
	cfg         config
	train, test dataset
	batches     sampler.Sampler
	progress    progress

	// The state is the model's weights and these.
	model     *model
	velocity  []float32
	epochLoss [1]float64 // summed over the current epoch's examples so far
	order     [3]uint64

	// setup makes these for each world.
	coordinator *coordinator.Coordinator
	gradients   *dist.Buckets

	batchLoss float64 // from compute, for apply
}

func (t *trainer) run(ctx context.Context) error {
	t.model.randomize(t.cfg.seed)
	t.velocity = make([]float32, len(t.model.weights.all))
	t.order = t.cfg.order()
	err := elastic.Run(ctx, elastic.Job{
		State: checkpoint.Tensors{
			"weights": vector(t.model.weights.all), "velocity": vector(t.velocity),
			"loss": vector(t.epochLoss[:]), "order": vector(t.order[:]),
		},
		Setup: t.setup, Compute: t.compute, Apply: t.apply, Finish: t.finish,
		Dir: t.cfg.resume, Every: saveEvery,
	})
	t.progress.clear()
	if errors.Is(err, elastic.ErrStopped) && t.cfg.resume != "" {
		dist.PrintOnce("stopped; the same command goes on from", t.cfg.resume)
		return nil
	}
	return err
}

func vector[T dist.Element](s []T) checkpoint.Tensor {
	return checkpoint.Tensor{Shape: []int{len(s)}, Data: dist.Slice(s)}
}

func (t *trainer) setup(ctx context.Context, world *dist.Group) (err error) {
	if t.order != t.cfg.order() {
		return fmt.Errorf("the job began with -epochs %d -batch %d -seed %d; give those, or another folder with -resume", t.order[0], t.order[1], t.order[2])
	}
	if t.coordinator, err = coordinator.Get(); err != nil {
		return err
	}
	// Rank 0 unpacks the data into the cache, and the others then find it there.
	if err := t.coordinator.PriorityExecution(ctx, 0, t.loadData); err != nil {
		return err
	}
	t.batches = sampler.Sampler{Len: t.train.len(), Batch: t.cfg.batch, Seed: t.cfg.seed, Shuffle: true}
	t.coordinator.PrintOnMaster(fmt.Sprintf("training on %d examples; ranks: %d, backend: %s", t.train.len(), world.Size(), world.Backend()))
	dist.PrintAll("ranks on this node:", dist.LocalSize())

	var buffers []dist.Buffer
	for _, l := range t.model.gradients.backward() {
		buffers = append(buffers, dist.Slice(l.all))
	}
	// A sum, and not Avg, because the ranks' shares of a batch may differ in size.
	t.gradients, err = dist.NewBuckets(world, buffers, dist.Sum, bucketSize)
	return err
}

func (t *trainer) loadData() (err error) {
	if t.test.len() > 0 { // an earlier world has loaded it
		return nil
	}
	if t.train, err = load(t.cfg.data, t.cfg.cache, "train"); err == nil {
		t.test, err = load(t.cfg.data, t.cfg.cache, "t10k")
	}
	return err
}

// compute sums the gradients and the loss of one batch over the ranks.
func (t *trainer) compute(ctx context.Context, world *dist.Group, step int64) error {
	perEpoch := t.batches.StepsPerEpoch()
	epoch := int(step / perEpoch)
	if step > 0 && step%perEpoch == 0 {
		if err := t.report(epoch); err != nil {
			return err
		}
	}
	if t.coordinator.IsMaster() {
		t.progress.show(epoch+1, t.cfg.epochs, step%perEpoch, perEpoch)
	}

	// One layer's gradient is summed over the ranks while the next is computed.
	examples := t.batches.Indices(step, world.Rank(), world.Size())
	loss, err := t.model.backpropagate(t.train, examples, func(layer int) error { return t.gradients.Ready(ctx, layer) })
	if err == nil {
		err = t.gradients.Wait(ctx)
	}
	if err != nil {
		return err
	}
	t.batchLoss, err = dist.AllReduceScalar(ctx, world, loss, dist.Sum)
	if err == nil && (math.IsNaN(t.batchLoss) || math.IsInf(t.batchLoss, 0)) {
		err = errors.New("the training has diverged; lower -rate")
	}
	return err
}

// apply updates the state. All ranks have the same bits in their gradients, so their
// models stay equal with no further communication.
func (t *trainer) apply(step int64) error {
	perEpoch := t.batches.StepsPerEpoch()
	steps := int64(t.cfg.epochs) * perEpoch
	if step%perEpoch == 0 {
		t.epochLoss[0] = 0
	}
	t.epochLoss[0] += t.batchLoss

	// The rate falls to zero, so that the model settles instead of wandering.
	rate := float32(t.cfg.rate * (1 - float64(step)/float64(steps)))
	examples := min(t.cfg.batch, t.train.len()-int(step%perEpoch)*t.cfg.batch)
	weights, scale := t.model.weights.all, 1/float32(examples)
	for i, gradient := range t.model.gradients.all {
		v := momentum*t.velocity[i] + scale*gradient
		if math.Abs(float64(v)) < 1e-20 {
			v = 0 // or it would decay into subnormals, which CPUs handle slowly
		}
		t.velocity[i] = v
		weights[i] -= rate * v
	}
	if step+1 == steps { // Job.Steps cannot say so, as the data is loaded after Run has begun
		return elastic.Done
	}
	return nil
}

// report prints the loss of an epoch that has just ended, and exports the weights.
func (t *trainer) report(epoch int) error {
	t.progress.clear()
	t.coordinator.PrintOnMaster(fmt.Sprintf("epoch %d of %d: loss %.4f", epoch, t.cfg.epochs, t.epochLoss[0]/float64(t.train.len())))
	return t.coordinator.OnMasterOnly(func() error { return writeCheckpoint(t.cfg.checkpoint, t.model, epoch) })
}

func (t *trainer) finish(ctx context.Context, world *dist.Group) error {
	if err := t.report(t.cfg.epochs); err != nil {
		return err
	}
	t.coordinator.PrintOnMaster("checkpoint:", t.cfg.checkpoint)
	return evaluate(ctx, world, t.model, t.test)
}
