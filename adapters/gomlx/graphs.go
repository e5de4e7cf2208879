package gomlx

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/shapes"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/train"
)

// GoMLX's trainer has one graph for a step. Here there are two, with the all-reduce between
// them. The gradient graph changes no variable, and the update graph sees no sample. Graph
// functions report errors by panics, which GoMLX recovers.

// A step holds the results of the gradient graph: as nodes, shapes or tensors.
type step[T any] struct {
	loss      T
	gradients []T // of layout.trained
	averages  []T // the new values of layout.averaged
	metrics   []T
	copies    []T // the new values of layout.copied
}

// summed returns the results that are added up over all ranks.
func (s step[T]) summed() []T {
	return slices.Concat([]T{s.loss}, s.gradients, s.averages, s.metrics)
}

func (s step[T]) flat() []T { return append(s.summed(), s.copies...) }

// A layout says which variables a step concerns, in the order in which the model first uses them.
type layout struct {
	trained  variables
	averaged variables // floats that the model changes, such as batch statistics
	copied   variables // others that it changes, such as counters
	metrics  int
}

func (l layout) used() variables { return slices.Concat(l.trained, l.averaged, l.copied) }

// unflatten is the inverse of step.flat.
func unflatten[T any](l layout, flat []T) step[T] {
	take := func(n int) []T {
		taken := flat[:n:n]
		flat = flat[n:]
		return taken
	}
	return step[T]{take(1)[0], take(len(l.trained)), take(len(l.averaged)), take(l.metrics), take(len(l.copied))}
}

// A share holds the arguments of the gradient graph.
type share[T any] struct {
	weight         T // the share's part of the batch, as a float32 from 0 to 1
	random         T
	inputs, labels []T
}

func (s share[T]) flat() []T { return slices.Concat([]T{s.weight, s.random}, s.inputs, s.labels) }

// gradientGraph returns a share's terms of the sums over the batch.
func (t *Trainer) gradientGraph(model *mlcontext.Context, in share[*graph.Node]) (layout, step[*graph.Node]) {
	g := in.weight.Graph()
	weigh := func(x *graph.Node) *graph.Node { return graph.Mul(x, graph.ConvertDType(in.weight, x.DType())) }
	model.SetTraining(g, true)
	random := randomVariable(model)
	random.SetValueGraph(in.random)
	predictions := t.modelFn(model, nil, in.inputs)
	if t.lossFn != nil {
		train.AddLoss(model, t.lossFn(in.labels, predictions))
	}
	if _, found := model.InAbsPath(train.TrainerAbsoluteScope).GetGraphParam(g, train.TrainerLossGraphParamKey); !found {
		panic(errors.New("there is no loss; give NewTrainer a loss function, or call train.AddLoss in the model"))
	}
	out := step[*graph.Node]{loss: weigh(train.GetLosses(model, g))}
	if t.Metrics != nil {
		out.metrics = t.Metrics(in.labels, predictions)
	}

	l := layout{metrics: len(out.metrics)}
	var weights []*graph.Node
	for _, v := range inOrderOfUse(model, g) {
		changed, value := v.ChangedInGraph(g), v.ValueGraph(g)
		v.SetValueGraph(parameter(v, g)) // which withdraws the change
		switch {
		case v == random:
		case v.Trainable && changed:
			panic(fmt.Errorf("the model changes the trainable variable %s; do that in train.AddPerStepUpdateGraphFn", v.ScopeAndName()))
		case v.Trainable:
			l.trained, weights = append(l.trained, v), append(weights, value)
		case changed && v.DType().IsFloat():
			l.averaged, out.averages = append(l.averaged, v), append(out.averages, weigh(value))
		case changed:
			l.copied, out.copies = append(l.copied, v), append(out.copies, value)
		}
	}
	if len(weights) == 0 {
		panic(errors.New("the model uses no trainable variable"))
	}
	out.gradients = graph.Gradient(out.loss, weights...)
	return l, out
}

// parameter returns the node that holds a variable's value when the graph begins.
func parameter(v *mlcontext.Variable, g *graph.Graph) *graph.Node {
	return g.GetParameterByName(v.ParameterName())
}

func inOrderOfUse(model *mlcontext.Context, g *graph.Graph) variables {
	used := slices.DeleteFunc(variablesOf(model), func(v *mlcontext.Variable) bool { return !v.InUseByGraph(g) })
	slices.SortFunc(used, func(a, b *mlcontext.Variable) int {
		return cmp.Compare(parameter(a, g).GetParameterHandle(), parameter(b, g).GetParameterHandle())
	})
	return used
}

// updateGraph lets the optimiser apply the batch's gradients.
//
// An optimiser takes a loss and finds the gradients itself. So it gets a loss that has the batch's
// value and is linear in each variable, with that variable's gradient as its slope.
func (t *Trainer) updateGraph(model *mlcontext.Context, loss *graph.Node, gradients []*graph.Node) {
	g := loss.Graph()
	model.SetTraining(g, true)
	if t.ClipNorm > 0 {
		gradients = clip(gradients, t.ClipNorm)
	}
	for i, v := range t.layout.trained {
		value := v.ValueGraph(g)
		zero := graph.Sub(value, graph.StopGradient(value))
		loss = graph.Add(loss, graph.ConvertDType(graph.ReduceAllSum(graph.Mul(zero, gradients[i])), loss.DType()))
	}
	t.optimizer.UpdateGraph(model, g, loss)
	for _, update := range t.perStepUpdates {
		update.fn(model.InAbsPath(update.scope), g)
	}
}

// clip scales all gradients alike, so that their joint Euclidean norm is at most limit.
func clip(gradients []*graph.Node, limit float64) []*graph.Node {
	g := gradients[0].Graph()
	squares := graph.ScalarZero(g, dtypes.Float32)
	for _, gradient := range gradients {
		squares = graph.Add(squares, graph.ReduceAllSum(graph.Square(graph.ConvertDType(gradient, dtypes.Float32))))
	}
	bound := graph.Scalar(g, dtypes.Float32, limit)
	factor := graph.Div(bound, graph.Max(graph.Sqrt(squares), bound))
	return mapped(gradients, func(gradient *graph.Node) *graph.Node {
		return graph.Mul(gradient, graph.ConvertDType(factor, gradient.DType()))
	})
}

// A perStepUpdate is what the model gave to train.AddPerStepUpdateGraphFn, such as a constraint.
type perStepUpdate struct {
	scope string
	fn    train.ContextGraphFn
}

func perStepUpdatesOf(model *mlcontext.Context, g *graph.Graph) (updates []perStepUpdate) {
	model.EnumerateGraphParams(g, func(scope, key string, value any) {
		if fn, ok := value.(train.ContextGraphFn); ok && key == train.TrainerPerStepUpdateGraphFnParamKey {
			updates = append(updates, perStepUpdate{scope, fn})
		}
	})
	slices.SortFunc(updates, func(a, b perStepUpdate) int { return cmp.Compare(a.scope, b.scope) })
	return updates
}

// trace builds both graphs without running them. That makes every variable, the optimiser's too.
func (t *Trainer) trace(in share[shapes.Shape]) {
	g := graph.NewGraph(t.backend, "gradients")
	defer g.Finalize()
	l, out := t.gradientGraph(t.model, t.shareOf(parameters(g, in.flat())))
	t.layout, t.perStepUpdates = l, perStepUpdatesOf(t.model, g)
	t.shapes = unflatten(l, mapped(out.flat(), (*graph.Node).Shape))

	update := graph.NewGraph(t.backend, "update")
	defer update.Finalize()
	nodes := parameters(update, append([]shapes.Shape{t.shapes.loss}, t.shapes.gradients...))
	t.updateGraph(t.model.Checked(false), nodes[0], nodes[1:])
}

// shareOf is the inverse of share.flat.
func (t *Trainer) shareOf(flat []*graph.Node) share[*graph.Node] {
	data := flat[2:]
	return share[*graph.Node]{flat[0], flat[1], data[:t.inputs], data[t.inputs:]}
}

func parameters(g *graph.Graph, of []shapes.Shape) []*graph.Node {
	nodes := make([]*graph.Node, len(of))
	for i, shape := range of {
		nodes[i] = graph.Parameter(g, fmt.Sprint("argument", i), shape)
	}
	return nodes
}

func mapped[T, U any](xs []T, f func(T) U) []U {
	ys := make([]U, len(xs))
	for i, x := range xs {
		ys[i] = f(x)
	}
	return ys
}
