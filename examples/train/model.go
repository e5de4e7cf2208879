package main

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"
)

// The network has one hidden layer of rectified units, and a softmax on top.
const hidden = 128

// A layer maps a row x to x·w + b.
type layer struct {
	w   blas32.General
	b   []float32
	all []float32 // w and then b
}

// parameters are both layers as views of one slice, so that one collective
// covers them.
type parameters struct {
	all           []float32
	first, second layer
}

func newParameters() parameters {
	p := parameters{all: make([]float32, (pixels+1)*hidden+(hidden+1)*classes)}
	rest := p.all
	next := func(inputs, outputs int) layer {
		l := layer{matrix(rest, inputs, outputs), rest[inputs*outputs:][:outputs], rest[:(inputs+1)*outputs]}
		rest = rest[(inputs+1)*outputs:]
		return l
	}
	p.first, p.second = next(pixels, hidden), next(hidden, classes)
	return p
}

// backward lists the layers in the order in which the backward pass reaches them.
func (p parameters) backward() []layer { return []layer{p.second, p.first} }

// matrix views the start of data as a matrix, or new memory if data is too small.
func matrix(data []float32, rows, cols int) blas32.General {
	return blas32.General{Rows: rows, Cols: cols, Stride: cols, Data: slices.Grow(data[:0], rows*cols)[:rows*cols]}
}

func row(m blas32.General, i int) []float32 { return m.Data[i*m.Stride:][:m.Cols] }

type model struct {
	weights, gradients parameters
	// One row for each example of the latest batch.
	inputs, units, scores, unitErrors blas32.General
}

func newModel() *model { return &model{weights: newParameters(), gradients: newParameters()} }

// randomize draws the weights with a variance of 1 over the number of inputs.
func (m *model) randomize(seed uint64) {
	rng := rand.New(rand.NewPCG(seed, 0))
	for _, l := range []layer{m.weights.first, m.weights.second} {
		for i := range l.w.Data {
			l.w.Data[i] = float32(rng.NormFloat64() / math.Sqrt(float64(l.w.Rows)))
		}
	}
}

func (l layer) apply(out *blas32.General, in blas32.General) {
	*out = matrix(out.Data, in.Rows, l.w.Cols)
	for i := range in.Rows {
		copy(row(*out, i), l.b)
	}
	blas32.Gemm(blas.NoTrans, blas.NoTrans, 1, in, l.w, 1, *out)
}

// accumulate adds a layer's gradient, given its inputs and its outputs' errors.
func (l layer) accumulate(in, errors blas32.General) {
	blas32.Gemm(blas.Trans, blas.NoTrans, 1, in, errors, 1, l.w)
	for i := range errors.Rows {
		for j, e := range row(errors, i) {
			l.b[j] += e
		}
	}
}

func (m *model) forward(data dataset, examples []int) {
	m.inputs = matrix(m.inputs.Data, len(examples), pixels)
	for i, example := range examples {
		data.image(row(m.inputs, i), example)
	}
	m.weights.first.apply(&m.units, m.inputs)
	for i, x := range m.units.Data {
		m.units.Data[i] = max(x, 0)
	}
	m.weights.second.apply(&m.scores, m.units)
}

// classify returns the likeliest class of each example.
func (m *model) classify(data dataset, examples []int) []int {
	m.forward(data, examples)
	guesses := make([]int, len(examples))
	for i := range guesses {
		guesses[i] = slices.Index(row(m.scores, i), slices.Max(row(m.scores, i)))
	}
	return guesses
}

// backpropagate sets the gradients to those of the examples' summed cross-entropy,
// and returns that sum. It calls done with the place of each layer in backward(), as
// soon as that layer's gradient is final.
func (m *model) backpropagate(data dataset, examples []int, done func(layer int) error) (loss float64, err error) {
	clear(m.gradients.all)
	if len(examples) == 0 {
		return 0, errors.Join(done(0), done(1))
	}
	m.forward(data, examples)
	for i, example := range examples {
		loss += scoresToErrors(row(m.scores, i), data.label(example))
	}
	m.gradients.second.accumulate(m.units, m.scores)
	if err := done(0); err != nil {
		return 0, err
	}

	m.unitErrors = matrix(m.unitErrors.Data, len(examples), hidden)
	blas32.Gemm(blas.NoTrans, blas.Trans, 1, m.scores, m.weights.second.w, 0, m.unitErrors)
	for i, x := range m.units.Data {
		if x == 0 {
			m.unitErrors.Data[i] = 0
		}
	}
	m.gradients.first.accumulate(m.inputs, m.unitErrors)
	return loss, done(1)
}

// scoresToErrors replaces scores with the loss's derivatives, and returns the loss.
func scoresToErrors(scores []float32, label int) float64 {
	top, total := slices.Max(scores), 0.0
	for _, s := range scores {
		total += math.Exp(float64(s - top))
	}
	loss := math.Log(total) - float64(scores[label]-top)
	for i, s := range scores {
		scores[i] = float32(math.Exp(float64(s-top)) / total)
	}
	scores[label]--
	return loss
}
