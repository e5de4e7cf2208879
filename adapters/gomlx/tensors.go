package gomlx

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"unsafe"

	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/dtypes/bfloat16"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	"github.com/x448/float16"

	"github.com/lockstep/lockstep/dist"
)

// Sum replaces each tensor by its sum over all ranks, as for the counts of an evaluation.
// All ranks give tensors of the same types and sizes, and none gives a tensor twice.
func Sum(ctx context.Context, world *dist.Group, values ...*tensors.Tensor) error {
	byType := map[dtypes.DType][]*tensors.Tensor{}
	var types []dtypes.DType
	for i, value := range values {
		if value == nil || slices.Contains(values[:i], value) {
			return fmt.Errorf("gomlx: Sum: tensor %d is nil, or was given before", i)
		}
		if byType[value.DType()] == nil {
			types = append(types, value.DType())
		}
		byType[value.DType()] = append(byType[value.DType()], value)
	}
	for _, dtype := range types {
		err := withBuffers(byType[dtype], writing, func(buffers []dist.Buffer) error {
			return world.AllReduceMany(ctx, buffers, dist.Sum)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func broadcastTensors(ctx context.Context, world *dist.Group, values []*tensors.Tensor, root int) error {
	return withBuffers(values, writing, func(buffers []dist.Buffer) error {
		for _, buffer := range buffers {
			if err := world.Broadcast(ctx, buffer, root); err != nil {
				return err
			}
		}
		return nil
	})
}

// An access lends a tensor's elements, as a slice in host memory, for the time of a call.
type access func(t *tensors.Tensor, call func(flat any)) error

var (
	reading access = (*tensors.Tensor).ConstFlatData
	writing access = (*tensors.Tensor).MutableFlatData // which discards the copy on a device
)

// withBuffers calls use with a view of each tensor. A view is valid only inside its access,
// so the accesses nest.
func withBuffers(values []*tensors.Tensor, lend access, use func([]dist.Buffer) error) error {
	buffers := make([]dist.Buffer, len(values))
	var from func(i int) error
	from = func(i int) error {
		if i == len(values) {
			return use(buffers)
		}
		var inner error
		err := lend(values[i], func(flat any) {
			buffers[i], inner = bufferOf(flat)
			if inner == nil {
				inner = from(i + 1)
			}
		})
		return cmp.Or(err, inner)
	}
	return from(0)
}

func bufferOf(flat any) (dist.Buffer, error) {
	switch flat := flat.(type) {
	case []bool:
		return dist.Slice(flat), nil
	case []int8:
		return dist.Slice(flat), nil
	case []int16:
		return dist.Slice(flat), nil
	case []int32:
		return dist.Slice(flat), nil
	case []int64:
		return dist.Slice(flat), nil
	case []uint8:
		return dist.Slice(flat), nil
	case []uint16:
		return dist.Slice(flat), nil
	case []uint32:
		return dist.Slice(flat), nil
	case []uint64:
		return dist.Slice(flat), nil
	case []float16.Float16:
		return dist.Slice(flat), nil
	case []bfloat16.BFloat16:
		// Both types are the upper 16 bits of a float32.
		return dist.Slice(unsafe.Slice((*dist.BFloat16)(unsafe.Pointer(unsafe.SliceData(flat))), len(flat))), nil
	case []float32:
		return dist.Slice(flat), nil
	case []float64:
		return dist.Slice(flat), nil
	case []complex64:
		return dist.Slice(flat), nil
	case []complex128:
		return dist.Slice(flat), nil
	}
	return dist.Buffer{}, fmt.Errorf("gomlx: a tensor of %T cannot be sent or saved; convert it to another type", flat)
}

// release frees tensors now, since the garbage collector does not see a device's memory.
func release(values []*tensors.Tensor) {
	for _, value := range values {
		_ = value.FinalizeAll() // the values are no longer needed, so a failure changes no result
	}
}
