package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/x448/float16"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/mpi"
)

// A datatype is a value of -d.
type datatype struct {
	name, goName string // the first is that of nccl-tests
	elem.Type
	// measure runs the session's benchmarks on this type.
	measure func(ctx context.Context, s *session) error
}

var datatypes = []*datatype{
	number[int8]("int8"), number[uint8]("uint8"),
	number[int32]("int32"), number[uint32]("uint32"), number[int64]("int64"), number[uint64]("uint64"),
	newDatatype("half", codec[float16.Float16]{float16.Fromfloat32, float16.Float16.Float32}),
	number[float32]("float"), number[float64]("double"),
	newDatatype("bfloat16", codec[dist.BFloat16]{dist.ToBFloat16, dist.BFloat16.Float32}),
}

// A codec converts the small numbers of a check.
type codec[T dist.Element] struct {
	encode func(float32) T
	decode func(T) float32
}

func number[T int8 | uint8 | int32 | uint32 | int64 | uint64 | float32 | float64](name string) *datatype {
	return newDatatype(name, codec[T]{func(x float32) T { return T(x) }, func(x T) float32 { return float32(x) }})
}

func newDatatype[T dist.Element](name string, c codec[T]) *datatype {
	d := &datatype{name: name, goName: elem.TypeOf[T]().String(), Type: elem.TypeOf[T]()}
	d.measure = func(ctx context.Context, s *session) error { return measureType(ctx, s, d, c) }
	return d
}

func findDatatype(name string) (*datatype, error) {
	var names []string
	for _, d := range datatypes {
		if strings.EqualFold(name, d.name) || strings.EqualFold(name, d.goName) {
			return d, nil
		}
		names = append(names, d.name)
	}
	return nil, fmt.Errorf("there is no type %q; use %s or all", name, strings.Join(names, ", "))
}

// An operation is a value of -o.
type operation struct {
	name string
	dist dist.Op
	mpi  mpi.Op // 0 if MPI lacks it
}

var operations = []operation{
	{"sum", dist.Sum, mpi.Sum}, {"prod", dist.Prod, mpi.Prod}, {"max", dist.Max, mpi.Max}, {"min", dist.Min, mpi.Min}, {"avg", dist.Avg, 0},
}

func findOperation(name string) (operation, error) {
	i := slices.IndexFunc(operations, func(op operation) bool { return strings.EqualFold(name, op.name) })
	if i < 0 {
		return operation{}, fmt.Errorf("there is no operation %q; use sum, prod, max, min, avg or all", name)
	}
	return operations[i], nil
}

// works reports whether the api can apply op to d.
func (op operation) works(d *datatype, api string) bool {
	return d.Has(op.dist) && (api == distAPI || op.mpi != 0)
}
