package gomlx

import (
	"encoding/binary"
	"math/rand/v2"

	"github.com/gomlx/gomlx/pkg/core/tensors"
	mlcontext "github.com/gomlx/gomlx/pkg/ml/context"
)

// The random state must be equal on all ranks, yet each needs dropout masks of its own, and
// ranks with other shares draw other amounts. So the model never advances the variable. It
// draws from a state that is derived from the variable and the rank, and Apply derives the next.

// nextState is the stream from which Apply takes the state of the next step. A rank's stream is its rank.
const nextState = -1

func randomVariable(model *mlcontext.Context) *mlcontext.Variable {
	return model.GetVariableByScopeAndName(mlcontext.RootScope, mlcontext.RNGStateVariableName)
}

func deriveRandomState(model *mlcontext.Context, stream int) (*tensors.Tensor, error) {
	current, err := randomVariable(model).Value()
	if err != nil {
		return nil, err
	}
	words, err := tensors.CopyFlatData[uint64](current)
	if err != nil {
		return nil, err
	}
	var seed [32]byte
	if _, err := binary.Encode(seed[:], binary.LittleEndian, append(words, uint64(stream))); err != nil {
		return nil, err
	}
	source := rand.NewChaCha8(seed)
	for i := range words {
		words[i] = source.Uint64()
	}
	return tensors.FromFlatDataAndDimensions(words, len(words)), nil
}
