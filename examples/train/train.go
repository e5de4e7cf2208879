package main

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/lockstep/lockstep/dist"
)

const (
	momentum = 0.9
	// bucketSize is small, as the model is, so that each layer has a bucket of its own.
	bucketSize = 4 << 10
)

// A trainer runs stochastic gradient descent with momentum.
type trainer struct {
	world       *dist.Group
	model       *model
	gradients   *dist.Buckets
	data        dataset
	cfg         config
	shuffler    *rand.Rand // in the same state on every rank
	velocity    []float32
	step, steps int
}

func newTrainer(world *dist.Group, m *model, data dataset, cfg config) (*trainer, error) {
	var layers []dist.Buffer
	for _, l := range m.gradients.backward() {
		layers = append(layers, dist.Slice(l.all))
	}
	// A sum, and not Avg, because the ranks' shares of a batch may differ in size.
	gradients, err := dist.NewBuckets(world, layers, dist.Sum, bucketSize)
	return &trainer{
		world: world, model: m, gradients: gradients, data: data, cfg: cfg,
		shuffler: rand.New(rand.NewPCG(cfg.seed, 1)),
		velocity: make([]float32, len(m.weights.all)),
		steps:    cfg.epochs * ((data.len()-1)/cfg.batch + 1),
	}, err
}

// epoch goes once through the data, and returns the mean loss.
func (t *trainer) epoch(ctx context.Context) (float64, error) {
	var loss float64
	for batch := range slices.Chunk(t.shuffler.Perm(t.data.len()), t.cfg.batch) {
		lo, hi := share(t.world, len(batch))
		// One layer's gradient is summed over the ranks while the next is computed.
		own, err := t.model.backpropagate(t.data, batch[lo:hi], func(layer int) error { return t.gradients.Ready(ctx, layer) })
		if err == nil {
			err = t.gradients.Wait(ctx)
		}
		if err != nil {
			return 0, err
		}
		loss += own
		t.update(len(batch))
	}
	loss, err := dist.AllReduceScalar(ctx, t.world, loss, dist.Sum)
	if err == nil && (math.IsNaN(loss) || math.IsInf(loss, 0)) {
		err = errors.New("the training has diverged; lower -rate")
	}
	return loss / float64(t.data.len()), err
}

// update applies the gradients, which are summed over n examples. All ranks have
// the same bits, so their models stay equal with no further communication.
func (t *trainer) update(n int) {
	// The rate falls to zero, so that the model settles instead of wandering.
	rate := float32(t.cfg.rate * (1 - float64(t.step)/float64(t.steps)))
	t.step++
	weights, scale := t.model.weights.all, 1/float32(n)
	for i, gradient := range t.model.gradients.all {
		v := momentum*t.velocity[i] + scale*gradient
		if math.Abs(float64(v)) < 1e-20 {
			v = 0 // or it would decay into subnormals, which CPUs handle slowly
		}
		t.velocity[i] = v
		weights[i] -= rate * v
	}
}

// share returns the bounds of this rank's part of n items.
func share(world *dist.Group, n int) (lo, hi int) {
	return n * world.Rank() / world.Size(), n * (world.Rank() + 1) / world.Size()
}
