package gomlx

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/checkpoint"
)

// Broadcast gives the variables of every rank the values that they have on root. Ranks whose
// variables differ in name or shape get an error. GoMLX makes variables only when it builds a
// graph, so call [Trainer.Build] first. Under elastic.Run there is no need for Broadcast.
func Broadcast(ctx context.Context, world *dist.Group, model *mlcontext.Context, root int) error {
	all := variablesOf(model)
	if err := agree(ctx, world, all.describe(), "give all ranks the same model"); err != nil {
		return err
	}
	if len(all) == 0 {
		return errNotBuilt
	}
	values, err := all.values()
	if err != nil {
		return err
	}
	return broadcastTensors(ctx, world, values, root)
}

type variables []*mlcontext.Variable

// variablesOf sorts by name. The context's own order is that of a map after a checkpoint of
// GoMLX's was loaded, and so differs between processes.
func variablesOf(model *mlcontext.Context) variables {
	return slices.SortedFunc(model.IterVariables(), func(a, b *mlcontext.Variable) int {
		return cmp.Compare(a.ScopeAndName(), b.ScopeAndName())
	})
}

func (vs variables) describe() []string {
	lines := make([]string, len(vs))
	for i, v := range vs {
		lines[i] = fmt.Sprintf("variable %s %s", v.ScopeAndName(), v.Shape())
	}
	return lines
}

func (vs variables) values() ([]*tensors.Tensor, error) {
	values := make([]*tensors.Tensor, len(vs))
	for i, v := range vs {
		var err error
		if values[i], err = v.Value(); err != nil {
			return nil, fmt.Errorf("gomlx: %w; call Trainer.Build, or the context's InitializeVariables", err)
		}
	}
	return values, nil
}

// transfer calls a method of checkpoint.Tensors on views of the variables.
func (vs variables) transfer(lend access, method func(checkpoint.Tensors) (int64, error)) (n int64, err error) {
	if len(vs) == 0 {
		return 0, errNotBuilt
	}
	values, err := vs.values()
	if err != nil {
		return 0, err
	}
	err = withBuffers(values, lend, func(buffers []dist.Buffer) error {
		named := checkpoint.Tensors{}
		for i, v := range vs {
			named[v.ScopeAndName()] = checkpoint.Tensor{Shape: v.Shape().Dimensions, Data: buffers[i]}
		}
		n, err = method(named)
		return err
	})
	return n, err
}

// WriteTo writes every variable that [Trainer.Build] found as a safetensors file: the weights,
// the optimiser's slots, batch statistics and the random state. A name is such as /dense/weights.
func (t *Trainer) WriteTo(w io.Writer) (int64, error) {
	return t.all.transfer(reading, func(named checkpoint.Tensors) (int64, error) { return named.WriteTo(w) })
}

// ReadFrom reads what WriteTo wrote. A variable that differs in name, type or shape is an error.
func (t *Trainer) ReadFrom(r io.Reader) (int64, error) {
	t.discardPending()
	return t.all.transfer(writing, func(named checkpoint.Tensors) (int64, error) { return named.ReadFrom(r) })
}

// agree returns an error on all ranks unless they give the same lines.
func agree(ctx context.Context, world *dist.Group, lines []string, remedy string) error {
	reference, err := dist.BroadcastObject(ctx, world, lines, 0)
	if err != nil {
		return err
	}
	var difference string
	mine, theirs := append(slices.Clip(lines), "no more variables"), append(slices.Clip(reference), "no more variables")
	for i := range min(len(mine), len(theirs)) {
		if mine[i] != theirs[i] {
			difference = fmt.Sprintf("rank %d has %s where rank 0 has %s", world.Rank(), mine[i], theirs[i])
			break
		}
	}
	differences, err := dist.AllGatherObjects(ctx, world, difference)
	if err != nil {
		return err
	}
	if first := cmp.Or(differences...); first != "" {
		return fmt.Errorf("gomlx: %s; %s", first, remedy)
	}
	return nil
}
