package gomlx_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gomlx/gomlx/backends/simplego"
	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/dtypes/bfloat16"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	ml "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/context/checkpoints"
	"github.com/gomlx/gomlx/pkg/ml/layers"
	"github.com/gomlx/gomlx/pkg/ml/layers/batchnorm"
	"github.com/gomlx/gomlx/pkg/ml/layers/regularizers"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/losses"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers/cosineschedule"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/adapters/gomlx"
	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/disttest"
	"github.com/lockstep/lockstep/dist/sampler"
)

func TestMain(m *testing.M) { disttest.Main(m) }

const features = 4

// samples returns rows lo to hi of a step's batch.
func samples(step, lo, hi int) (inputs, labels []*tensors.Tensor) {
	if lo == hi {
		return nil, nil
	}
	var xs, ys []float32
	for row := lo; row < hi; row++ {
		random := rand.New(rand.NewPCG(uint64(step), uint64(row)))
		for range features {
			xs = append(xs, random.Float32()*2-1)
		}
		ys = append(ys, 3*xs[len(xs)-1]-xs[len(xs)-2])
	}
	return []*tensors.Tensor{tensors.FromFlatDataAndDimensions(xs, hi-lo, features)}, []*tensors.Tensor{tensors.FromFlatDataAndDimensions(ys, hi-lo, 1)}
}

func shareOf(world *dist.Group, step, batch int) (inputs, labels []*tensors.Tensor) {
	lo, hi := sampler.Share(batch, world.Size()-1-world.Rank(), world.Size()) // so rank 0's is the first to be empty
	return samples(step, lo, hi)
}

func twoLayers(variables *ml.Context, _ any, inputs []*graph.Node) []*graph.Node {
	hidden := graph.Tanh(layers.DenseWithBias(variables.In("hidden"), inputs[0], 5))
	return []*graph.Node{layers.DenseWithBias(variables.In("output"), hidden, 1)}
}

// stateful has batch statistics and draws random numbers.
func stateful(variables *ml.Context, spec any, inputs []*graph.Node) []*graph.Node {
	normal := batchnorm.New(variables.In("norm"), inputs[0], -1).UseBackendInference(false).Done()
	return twoLayers(variables, spec, []*graph.Node{layers.DropoutStatic(variables, normal, 0.3)})
}

// scheduled has a learning rate that changes, a counter, a penalty and a constraint.
func scheduled(variables *ml.Context, spec any, inputs []*graph.Node) []*graph.Node {
	g := inputs[0].Graph()
	cosineschedule.New(variables, g, dtypes.Float32).PeriodInSteps(7).LearningRate(0.05).Done()
	variables.SetParam(regularizers.ParamL2, 0.01)
	train.AddPerStepUpdateGraphFn(variables.In("output").In("dense"), g, func(scope *ml.Context, g *graph.Graph) {
		weights := scope.GetVariable("weights")
		weights.SetValueGraph(graph.ClipScalar(weights.ValueGraph(g), -0.3, 0.3))
	})
	return twoLayers(variables, spec, inputs)
}

// plainDescent is an optimiser that has no method for given gradients.
type plainDescent struct{ optimizers.Interface }

func seeded(t *testing.T, seed int64) *ml.Context {
	variables := ml.New()
	require.NoError(t, variables.SetRNGStateFromSeed(seed))
	return variables
}

func built(t *testing.T, variables *ml.Context, model train.ModelFn, optimizer optimizers.Interface) *gomlx.Trainer {
	trainer := gomlx.NewTrainer(simplego.GetBackend(), variables, model, losses.MeanSquaredError, optimizer)
	require.NoError(t, trainer.Build(samples(0, 0, 1)))
	return trainer
}

func takeStep(t *testing.T, trainer *gomlx.Trainer, world *dist.Group, step, batch int) gomlx.Result {
	inputs, labels := shareOf(world, step, batch)
	result, err := trainer.Compute(t.Context(), world, inputs, labels)
	require.NoError(t, err)
	require.NoError(t, trainer.Apply())
	return result
}

func weightsOf(variables *ml.Context) (weights []float32) {
	for _, name := range []string{"/hidden/dense/weights", "/hidden/dense/biases", "/output/dense/weights", "/output/dense/biases"} {
		weights = append(weights, valuesOf(variables, name)...)
	}
	return weights
}

func valuesOf(variables *ml.Context, name string) []float32 {
	return tensors.MustCopyFlatData[float32](variables.GetVariableByScopeAndName(ml.SplitScope(name)).MustValue())
}

func stateOf(t *testing.T, trainer *gomlx.Trainer) []byte {
	var state bytes.Buffer
	_, err := trainer.WriteTo(&state)
	require.NoError(t, err)
	return state.Bytes()
}

func requireSameOnAllRanks(t *testing.T, world *dist.Group, state []byte) {
	first, err := dist.BroadcastObject(t.Context(), world, state, 0)
	require.NoError(t, err)
	require.Equal(t, first, state)
}

func TestStepsAreThoseOfOneProcess(t *testing.T) {
	cases := []struct {
		name      string
		model     train.ModelFn
		optimizer optimizers.Interface
	}{
		{"adam", twoLayers, optimizers.Adam().LearningRate(0.01).WeightDecay(0.01).Done()},
		{"rmsprop", twoLayers, optimizers.RMSProp().Done()},
		{"one's own", twoLayers, plainDescent{optimizers.StochasticGradientDescent()}},
		{"a schedule", scheduled, optimizers.StochasticGradientDescent()},
	}
	for _, ranks := range []int{1, 3} {
		t.Run(fmt.Sprint(ranks, " ranks"), func(t *testing.T) {
			disttest.Run(t, ranks, func(t *testing.T, world *dist.Group) {
				for _, c := range cases {
					ours, theirs := seeded(t, 1), seeded(t, 1)
					trainer := built(t, ours, c.model, c.optimizer)
					reference := train.NewTrainer(simplego.GetBackend(), theirs, c.model, losses.MeanSquaredError, c.optimizer, nil, nil)
					for step, batch := range []int{9, 10, 1, 2, 11, 9, 9, 1, 10, 9} {
						inputs, labels := samples(step, 0, batch)
						metrics, err := reference.TrainStep(nil, inputs, labels)
						require.NoError(t, err)
						result := takeStep(t, trainer, world, step, batch)
						require.Equal(t, batch, result.Samples)
						require.InDelta(t, metrics[0].Value(), result.Loss, 1e-4, "%s, step %d", c.name, step)
					}
					require.InDeltaSlice(t, weightsOf(theirs), weightsOf(ours), 1e-5, c.name)
					requireSameOnAllRanks(t, world, stateOf(t, trainer))
				}
			})
		})
	}
}

func TestClippingGoesByTheNormOfTheWholeBatch(t *testing.T) {
	disttest.Run(t, 3, func(t *testing.T, world *dist.Group) {
		// With a learning rate of 1, the change is the gradient.
		change := func(limit float64) (change []float64, norm float64) {
			variables := seeded(t, 1)
			trainer := gomlx.NewTrainer(simplego.GetBackend(), variables, twoLayers, losses.MeanSquaredError, optimizers.StochasticGradientDescent().WithLearningRate(1))
			trainer.ClipNorm = limit
			require.NoError(t, trainer.Build(samples(0, 0, 1)))
			before := weightsOf(variables)
			takeStep(t, trainer, world, 0, 8)
			for i, after := range weightsOf(variables) {
				change = append(change, float64(after-before[i]))
				norm = math.Hypot(norm, change[i])
			}
			return change, norm
		}
		free, norm := change(0)
		loose, _ := change(2 * norm)
		require.InDeltaSlice(t, free, loose, 1e-6)
		clipped, _ := change(norm / 4)
		for i := range free {
			require.InDelta(t, free[i]/4, clipped[i], 1e-6)
		}
	})
}

func TestMetricsAreSummed(t *testing.T) {
	disttest.Run(t, 3, func(t *testing.T, world *dist.Group) {
		trainer := gomlx.NewTrainer(simplego.GetBackend(), seeded(t, 1), twoLayers, losses.MeanSquaredError, optimizers.Adam().Done())
		trainer.Metrics = func(labels, _ []*graph.Node) []*graph.Node {
			return []*graph.Node{graph.ReduceAllSum(graph.ConvertDType(graph.OnesLike(labels[0]), dtypes.Int64)), graph.ReduceAllSum(labels[0])}
		}
		require.NoError(t, trainer.Build(samples(0, 0, 1)))
		for _, batch := range []int{2, 7} {
			_, labels := samples(0, 0, batch)
			var sum float32
			for _, label := range tensors.MustCopyFlatData[float32](labels[0]) {
				sum += label
			}
			metrics := takeStep(t, trainer, world, 0, batch).Metrics
			require.Equal(t, int64(batch), metrics[0].Value())
			require.InDelta(t, sum, metrics[1].Value(), 1e-5)
		}

		count, half := tensors.FromValue([]int32{1, int32(world.Rank())}), tensors.FromScalar(bfloat16.FromFloat32(0.5))
		require.NoError(t, gomlx.Sum(t.Context(), world, count, half))
		require.Equal(t, []int32{3, 3}, count.Value())
		require.Equal(t, bfloat16.FromFloat32(1.5), half.Value())
		require.ErrorContains(t, gomlx.Sum(t.Context(), world, count, count), "given before")
	})
}

func TestOnlyApplyChangesTheState(t *testing.T) {
	disttest.Run(t, 3, func(t *testing.T, world *dist.Group) {
		variables := seeded(t, 1)
		trainer := built(t, variables, stateful, optimizers.Adam().Done())
		before := stateOf(t, trainer)
		inputs, labels := shareOf(world, 0, 10)
		first, err := trainer.Compute(t.Context(), world, inputs, labels)
		require.NoError(t, err)
		again, err := trainer.Compute(t.Context(), world, inputs, labels)
		require.NoError(t, err)
		require.Equal(t, first, again)
		require.Equal(t, before, stateOf(t, trainer))

		require.NoError(t, trainer.Apply())
		require.ErrorContains(t, trainer.Apply(), "call Compute before each Apply")
		whole, _ := samples(0, 0, 10)
		mean := make([]float32, features)
		for i, x := range tensors.MustCopyFlatData[float32](whole[0]) {
			mean[i%features] += x / 10
		}
		require.InDeltaSlice(t, mean, valuesOf(variables, "/norm/batch_normalization/mean"), 1e-6)
		takeStep(t, trainer, world, 1, 2)
		requireSameOnAllRanks(t, world, stateOf(t, trainer))
	})
}

func TestEachRankAndStepDrawsItsOwnNumbers(t *testing.T) {
	disttest.Run(t, 3, func(t *testing.T, world *dist.Group) {
		var draw *graph.Node
		model := func(variables *ml.Context, spec any, inputs []*graph.Node) []*graph.Node {
			draw = variables.RandomUniform(inputs[0].Graph(), graph.Scalar(inputs[0].Graph(), dtypes.Float32, 0).Shape())
			return twoLayers(variables, spec, inputs)
		}
		trainer := gomlx.NewTrainer(simplego.GetBackend(), seeded(t, 1), model, losses.MeanSquaredError, optimizers.Adam().Done())
		trainer.Metrics = func(_, _ []*graph.Node) []*graph.Node {
			return []*graph.Node{graph.Mul(draw, graph.OneHot(graph.Const(draw.Graph(), int32(world.Rank())), world.Size(), dtypes.Float32))}
		}
		var draws []float32
		for step := range 4 {
			draws = append(draws, tensors.MustCopyFlatData[float32](takeStep(t, trainer, world, step, 3).Metrics[0])...)
		}
		slices.Sort(draws)
		require.Len(t, slices.Compact(draws), 12)
	})
}

func TestAJoinerGetsTheOptimisersSlots(t *testing.T) {
	disttest.Run(t, 2, func(t *testing.T, world *dist.Group) {
		member := built(t, seeded(t, 1), stateful, optimizers.Adam().Done())
		for step := range 3 {
			takeStep(t, member, world, step, 9)
		}
		joiner := built(t, seeded(t, 2), stateful, optimizers.Adam().Done())
		_, err := joiner.ReadFrom(bytes.NewReader(stateOf(t, member)))
		require.NoError(t, err)
		require.Equal(t, takeStep(t, member, world, 3, 9), takeStep(t, joiner, world, 3, 9))
		require.Equal(t, stateOf(t, member), stateOf(t, joiner))

		_, err = built(t, seeded(t, 1), stateful, optimizers.RMSProp().Done()).ReadFrom(bytes.NewReader(stateOf(t, member)))
		require.ErrorContains(t, err, "1st_moment")
	})
}

func TestVariablesFromACheckpointOfGoMLX(t *testing.T) {
	disttest.Run(t, 3, func(t *testing.T, world *dist.Group) {
		dir, saved := t.TempDir(), seeded(t, 1)
		original := built(t, saved, stateful, optimizers.Adam().Done())
		takeStep(t, original, world, 0, 9)
		handler, err := checkpoints.Build(saved).Dir(dir).Done()
		require.NoError(t, err)
		require.NoError(t, handler.Save())

		loaded := ml.New()
		_, err = checkpoints.Build(loaded).Dir(dir).Immediate().Done()
		require.NoError(t, err)
		restored := built(t, loaded.Reuse(), stateful, optimizers.Adam().Done())
		require.Equal(t, takeStep(t, original, world, 1, 9), takeStep(t, restored, world, 1, 9))
		require.Equal(t, stateOf(t, original), stateOf(t, restored))
	})
}

func TestRanksThatDifferGetAnError(t *testing.T) {
	disttest.Run(t, 3, func(t *testing.T, world *dist.Group) {
		chain := func(usual, onRank2 []string) train.ModelFn {
			if world.Rank() == 2 {
				usual = onRank2
			}
			return func(variables *ml.Context, spec any, inputs []*graph.Node) []*graph.Node {
				x := inputs[0]
				for _, name := range usual {
					x = layers.Dense(variables.In(name), x, false, features)
				}
				return twoLayers(variables, spec, []*graph.Node{x})
			}
		}
		compute := func(trainer *gomlx.Trainer) error {
			inputs, labels := shareOf(world, 0, 6)
			_, err := trainer.Compute(t.Context(), world, inputs, labels)
			return err
		}
		descent := optimizers.StochasticGradientDescent()

		variables := seeded(t, 1)
		renamed := built(t, variables, chain([]string{"a"}, []string{"b"}), descent)
		const names = "rank 2 has variable /b/dense/weights (Float32)[4 4] where rank 0 has variable /a/dense/weights"
		require.ErrorContains(t, gomlx.Broadcast(t.Context(), world, variables, 0), names)
		require.ErrorContains(t, compute(renamed), names)
		require.ErrorContains(t, compute(built(t, seeded(t, 1), chain([]string{"a", "b"}, []string{"b", "a"}), descent)), "in the same order")
		require.ErrorContains(t, compute(built(t, seeded(t, 1), chain(nil, []string{"z"}), descent)), "where rank 0 has no more variables")

		variables = seeded(t, int64(world.Rank()))
		trainer := built(t, variables, twoLayers, descent)
		require.ErrorContains(t, compute(trainer), "call Broadcast")
		require.NoError(t, gomlx.Broadcast(t.Context(), world, variables, 1))
		require.Equal(t, stateOf(t, built(t, seeded(t, 1), twoLayers, descent)), stateOf(t, trainer))
		require.NoError(t, compute(trainer))

		_, err := trainer.Compute(t.Context(), world, nil, nil)
		require.ErrorContains(t, err, "the share of every rank is empty")
		require.ErrorContains(t, gomlx.Broadcast(t.Context(), world, ml.New(), 0), "call Trainer.Build")
	})
}

func TestBadArguments(t *testing.T) {
	fresh := func(loss train.LossFn) *gomlx.Trainer {
		return gomlx.NewTrainer(simplego.GetBackend(), ml.New(), twoLayers, loss, optimizers.Adam().Done())
	}
	inputs, labels := samples(0, 0, 3)
	_, fewer := samples(0, 0, 2)
	require.ErrorContains(t, fresh(losses.MeanSquaredError).Build(inputs, fewer), "the first input has 3 samples")
	require.ErrorContains(t, fresh(losses.MeanSquaredError).Build(nil, nil), "Build needs inputs")
	require.ErrorContains(t, fresh(losses.MeanSquaredError).Build(inputs, inputs), "must have same shape")
	require.ErrorContains(t, fresh(nil).Build(inputs, labels), "there is no loss")
	_, err := fresh(losses.MeanSquaredError).WriteTo(&bytes.Buffer{})
	require.ErrorContains(t, err, "call Trainer.Build")
}
