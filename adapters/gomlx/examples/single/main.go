// This program teaches a small network to classify Fashion-MNIST, with GoMLX's backend in pure Go.
// The one in the folder single is a plain GoMLX program, and that in distributed runs on any number of ranks.
package main

import (
	"flag"
	"fmt"
	"log"
	"math/rand/v2"

	"github.com/gomlx/gomlx/backends"
	"github.com/gomlx/gomlx/backends/simplego"
	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	ml "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/layers"
	"github.com/gomlx/gomlx/pkg/ml/layers/activations"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/losses"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers/cosineschedule"

	"github.com/lockstep/lockstep/adapters/gomlx/examples/fashion"
)

const batch = 200

var (
	data  = flag.String("data", "/usr/share/datasets/fashion-mnist", "`folder` with the four .gz files of Fashion-MNIST")
	steps = flag.Int64("steps", 900, "steps to take, of 200 images each")
)

func main() {
	flag.Parse()
	trainSet, testSet := must(fashion.Load(*data, "train")), must(fashion.Load(*data, "t10k"))
	backend, variables := must(simplego.New("")), ml.New()
	check(variables.SetRNGStateFromSeed(1))
	loss, optimizer := losses.SparseCategoricalCrossEntropyLogits, optimizers.Adam().Done()

	trainer := train.NewTrainer(backend, variables, model, loss, optimizer, nil, nil)
	var order []int
	for range *steps {
		if len(order) < batch {
			order = rand.Perm(trainSet.Len())
		}
		inputs, labels := trainSet.Batch(order[:batch])
		must(trainer.TrainStep(nil, inputs, labels))
		order = order[batch:]
	}
	fmt.Println("test accuracy:", accuracy(backend, variables, testSet))
}

func model(variables *ml.Context, _ any, inputs []*graph.Node) []*graph.Node {
	cosineschedule.New(variables, inputs[0].Graph(), dtypes.Float32).PeriodInSteps(int(*steps)).LearningRate(0.02).Done()
	// The backward pass is slow in pure Go, so the network is small and sees 14×14 pixels.
	blocks := graph.Reshape(inputs[0], -1, 14, 2, 14, 2)
	pixels := graph.AddScalar(graph.Reshape(graph.ReduceMean(blocks, 2, 4), -1, 14*14), -0.3)
	hidden := activations.Swish(layers.DenseWithBias(variables.In("hidden"), pixels, 40))
	return []*graph.Node{layers.DenseWithBias(variables.In("output"), hidden, 10)}
}

func accuracy(backend backends.Backend, variables *ml.Context, set fashion.Set) float32 {
	images, classes := set.All()
	return tensors.ToScalar[float32](must(ml.ExecOnce(backend, variables.Reuse(), func(variables *ml.Context, images, classes *graph.Node) *graph.Node {
		answers := graph.ArgMax(model(variables, nil, []*graph.Node{images})[0], -1, dtypes.Int32)
		return graph.ReduceAllMean(graph.ConvertDType(graph.Equal(answers, graph.Squeeze(classes, -1)), dtypes.Float32))
	}, images, classes)))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
