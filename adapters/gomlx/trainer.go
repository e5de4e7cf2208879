package gomlx

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/gomlx/gomlx/backends"
	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/shapes"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/train"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"
	"github.com/gomlx/gomlx/pkg/support/exceptions"

	"github.com/lockstep/lockstep/dist"
)

// A Trainer takes the steps that train.Trainer would take on whole batches, though each rank
// has only a share. Set its fields before the first call of a method. One goroutine at a time may use it.
type Trainer struct {
	// ClipNorm limits the Euclidean norm of the batch's gradient, over all variables. 0 is no limit.
	ClipNorm float64
	// Metrics returns sums over the samples of a share, such as the number of right answers.
	// Compute adds them up over all ranks. It is optional.
	Metrics func(labels, predictions []*graph.Node) []*graph.Node
	// Report gets the result of each step of a [Trainer.Job], on every rank. It may get a step
	// twice if a rank is lost. It is optional.
	Report func(step int64, result Result)

	backend   backends.Backend
	model     *mlcontext.Context
	modelFn   train.ModelFn
	lossFn    train.LossFn
	optimizer optimizers.Interface

	// Build sets these.
	inputs, labels    int // how many tensors a share has
	all               variables
	layout            layout
	shapes            step[shapes.Shape]
	perStepUpdates    []perStepUpdate
	gradients, update *mlcontext.Exec

	agreed  *dist.Group            // the last world whose ranks have compared their variables
	pending *step[*tensors.Tensor] // from Compute, for Apply
}

// A Result describes a whole batch, and is the same on all ranks.
type Result struct {
	Samples int
	Loss    float64           // the mean, with regularisation
	Metrics []*tensors.Tensor // the sums of [Trainer.Metrics]
}

var errNotBuilt = errors.New("gomlx: there are no variables yet; call Trainer.Build first")

// NewTrainer takes the first arguments of train.NewTrainer. The loss must be a mean over the
// samples, as GoMLX's own losses are. modelFn gets a spec of nil.
func NewTrainer(backend backends.Backend, model *mlcontext.Context, modelFn train.ModelFn, lossFn train.LossFn, optimizer optimizers.Interface) *Trainer {
	return &Trainer{backend: backend, model: model, modelFn: modelFn, lossFn: lossFn, optimizer: optimizer}
}

// Build makes the variables of the model and of the optimiser, and gives them their first values.
// It uses only the shapes of inputs and labels, whose first axis counts samples. It makes no
// call on a group, and does nothing the second time.
func (t *Trainer) Build(inputs, labels []*tensors.Tensor) error {
	if t.all != nil {
		return nil
	}
	if _, err := countSamples(inputs, labels); err != nil {
		return err
	}
	switch {
	case len(inputs) == 0:
		return errors.New("gomlx: Build needs inputs, for their shapes; give it a sample, also on a rank whose share is empty")
	case t.backend == nil || t.model == nil || t.modelFn == nil || t.optimizer == nil:
		return errors.New("gomlx: give NewTrainer a backend, a context, a model and an optimiser")
	case !(t.ClipNorm >= 0):
		return fmt.Errorf("gomlx: ClipNorm is %v; make it positive, or 0 for no limit", t.ClipNorm)
	}
	if err := exceptions.TryCatch[error](func() { t.build(inputs, labels) }); err != nil {
		return fmt.Errorf("gomlx: building the model: %w", err)
	}
	return nil
}

func (t *Trainer) build(inputs, labels []*tensors.Tensor) {
	must := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	if randomVariable(t.model) == nil {
		must(t.model.ResetRNGState())
	}
	randomVariable(t.model).SetTrainable(false) // GoMLX loads every variable as trainable
	notEmpty := func(value *tensors.Tensor) shapes.Shape {
		shape := value.Shape().Clone()
		shape.Dimensions[0] = max(shape.Dimensions[0], 1)
		return shape
	}
	t.inputs, t.labels = len(inputs), len(labels)
	t.trace(share[shapes.Shape]{shapes.Make(dtypes.Float32), graph.RNGStateShape, mapped(inputs, notEmpty), mapped(labels, notEmpty)})
	must(t.model.InitializeVariables(t.backend, nil))

	built := t.model.Checked(false)
	t.gradients = mlcontext.MustNewExec(t.backend, built, func(model *mlcontext.Context, in []*graph.Node) []*graph.Node {
		l, out := t.gradientGraph(model, t.shareOf(in))
		if !slices.Equal(l.used(), t.layout.used()) || !slices.EqualFunc(mapped(out.flat(), (*graph.Node).Shape), t.shapes.flat(), shapes.Shape.Equal) {
			panic(errors.New("the variables in use, or the shapes of Metrics, change with the shape of the share; make each metric a sum over the samples"))
		}
		return out.flat()
	})
	t.gradients.SetMaxCache(-1) // each number of ranks brings shares of new lengths
	t.update = mlcontext.MustNewExec(t.backend, built, func(model *mlcontext.Context, in []*graph.Node) {
		t.updateGraph(model, in[0], in[1:])
	})
	t.all = variablesOf(t.model)
}

func countSamples(inputs, labels []*tensors.Tensor) (int, error) {
	samples := 0
	for i, value := range slices.Concat(inputs, labels) {
		switch {
		case value == nil || value.Rank() == 0:
			return 0, errors.New("gomlx: an input or label is nil or a scalar; the first axis of each must count the samples")
		case i > 0 && value.Shape().Dim(0) != samples:
			return 0, fmt.Errorf("gomlx: the first input has %d samples, and another input or label has the shape %s", samples, value.Shape())
		}
		samples = value.Shape().Dim(0)
	}
	return samples, nil
}

// Compute finds the gradient of the batch of which inputs and labels are this rank's share. All
// ranks call it. Shares may differ in length, and an empty one may be nil once the trainer is built.
//
// It changes no variable, so it may be repeated. The first call with a world returns an error if the
// ranks' variables differ in name, shape, order of use or value.
func (t *Trainer) Compute(ctx context.Context, world *dist.Group, inputs, labels []*tensors.Tensor) (Result, error) {
	t.discardPending()
	if err := t.Build(inputs, labels); err != nil {
		return Result{}, err
	}
	samples, err := countSamples(inputs, labels)
	if err != nil {
		return Result{}, err
	}
	if samples > 0 && (len(inputs) != t.inputs || len(labels) != t.labels) {
		return Result{}, fmt.Errorf("gomlx: the share has %d inputs and %d labels, but the model was built with %d and %d", len(inputs), len(labels), t.inputs, t.labels)
	}
	if err := t.compareRanks(ctx, world); err != nil {
		return Result{}, err
	}
	counts := make([]int, world.Size())
	if err := world.AllGather(ctx, dist.Slice(counts), dist.Slice([]int{samples})); err != nil {
		return Result{}, err
	}
	total := 0
	for _, count := range counts {
		total += count
	}
	if total == 0 {
		return Result{}, errors.New("gomlx: the share of every rank is empty; a batch needs a sample")
	}

	terms, err := t.runModel(world.Rank(), float32(samples)/float32(total), inputs, labels)
	if err != nil {
		return Result{}, fmt.Errorf("gomlx: %w", err)
	}
	batch := unflatten(t.layout, terms)
	if err := Sum(ctx, world, batch.summed()...); err != nil {
		return Result{}, err
	}
	firstWithSamples := slices.IndexFunc(counts, func(count int) bool { return count > 0 })
	if err := broadcastTensors(ctx, world, batch.copies, firstWithSamples); err != nil {
		return Result{}, err
	}
	t.pending = &batch
	return Result{total, shapes.ConvertTo[float64](batch.loss.Value()), batch.metrics}, nil
}

func (t *Trainer) runModel(rank int, weight float32, inputs, labels []*tensors.Tensor) ([]*tensors.Tensor, error) {
	if weight == 0 { // an empty share adds zeros, and GoMLX cannot multiply empty matrices
		return mapped(t.shapes.flat(), tensors.FromShape), nil
	}
	random, err := deriveRandomState(t.model, rank)
	if err != nil {
		return nil, err
	}
	return t.gradients.Exec(share[*tensors.Tensor]{tensors.FromScalar(weight), random, inputs, labels}.flat())
}

func (t *Trainer) compareRanks(ctx context.Context, world *dist.Group) error {
	if t.agreed == world {
		return nil
	}
	if err := agree(ctx, world, t.all.describe(), "give all ranks the same model and optimiser"); err != nil {
		return err
	}
	if err := agree(ctx, world, t.layout.used().describe(), "the model must use the same variables in the same order on all ranks"); err != nil {
		return err
	}
	checksum := crc32.NewIEEE()
	if _, err := t.WriteTo(checksum); err != nil {
		return err
	}
	values := []string{fmt.Sprintf("variables with the checksum %08x", checksum.Sum32())}
	if err := agree(ctx, world, values, "call Broadcast after Build"); err != nil {
		return err
	}
	t.agreed = world
	return nil
}

// Apply changes the variables by what the last Compute found. It makes no call on a group.
func (t *Trainer) Apply() error {
	if t.pending == nil {
		return errors.New("gomlx: there is nothing to apply; call Compute before each Apply")
	}
	batch := *t.pending
	t.pending = nil
	random, err := deriveRandomState(t.model, nextState)
	if err != nil {
		return fmt.Errorf("gomlx: %w", err)
	}
	// These come first, since the optimiser reads one of them: a learning rate that the model schedules.
	changed := slices.Concat(t.layout.averaged, t.layout.copied, variables{randomVariable(t.model)})
	for i, value := range slices.Concat(batch.averages, batch.copies, []*tensors.Tensor{random}) {
		if err := changed[i].SetValue(value); err != nil {
			return fmt.Errorf("gomlx: %w", err)
		}
	}
	arguments := append([]*tensors.Tensor{batch.loss}, batch.gradients...)
	defer release(arguments)
	if _, err := t.update.Exec(arguments); err != nil {
		return fmt.Errorf("gomlx: %w", err)
	}
	return nil
}

func (t *Trainer) discardPending() {
	if t.pending != nil {
		release(t.pending.gradients)
		t.pending = nil
	}
}
