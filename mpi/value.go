package mpi

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/lockstep/lockstep/internal/elem/exactgob"
)

// A value travels as its gob, or as no bytes if the sender could not encode it in
// a collective call. Every rank then returns an error, and none is left waiting.

func encode[T any](value T) ([]byte, error) {
	data, err := exactgob.Encode(value)
	if err != nil {
		return nil, fmt.Errorf("cannot encode %T: %w", value, err)
	}
	return data, nil
}

func decode[T any](data []byte, source int) (value T, err error) {
	if len(data) == 0 {
		return value, fmt.Errorf("rank %d sent no value; see its error", source)
	}
	if value, err = exactgob.Decode[T](data); err != nil {
		return value, fmt.Errorf("what rank %d sent is no %v: %w", source, reflect.TypeFor[T](), err)
	}
	return value, nil
}

// SendValue sends a Go value to [RecvValue].
//
// Exported data arrives exactly, at any depth: a pointer to zero is not nil, and an empty
// slice or map is not a nil one. Values travel as encoding/gob, so a named type behind an
// interface must be registered, and a GobEncoder encodes itself. Unexported fields do not
// travel, and get one warning for each type.
func SendValue[T any](c *Comm, value T, dest, tag int) error {
	k := begin[byte](c, "SendValue")
	data, err := encode(value)
	k.check(err)
	k.send(mpiSend, data, dest, tag)
	return k.end()
}

// IsendValue starts a [SendValue]. The value may be changed as soon as it returns.
func IsendValue[T any](c *Comm, value T, dest, tag int) (*Request, error) {
	data, err := encode(value)
	k := beginStarted(c, "IsendValue", nil, data)
	k.check(err)
	k.send(mpiSend, data, dest, tag)
	return k.endStarted()
}

// RecvValue receives a value of any size from [SendValue]. The status counts bytes.
// From [ProcNull] it returns the zero value.
func RecvValue[T any](c *Comm, source, tag int) (value T, status Status, err error) {
	m, err := mprobe[byte](c, "RecvValue", source, tag)
	if err != nil {
		return value, status, err
	}
	data := make([]byte, m.Count)
	if status, err = m.Recv(data); err != nil || source == ProcNull {
		return value, status, err
	}
	value, err = decode[T](data, status.Source)
	return value, status, named("RecvValue", err)
}

// BcastValue returns root's value on every rank. Root gets its own back, not a copy.
func BcastValue[T any](c *Comm, value T, root int) (T, error) {
	k := begin[byte](c, "BcastValue")
	defer k.reserve().release()
	var data []byte
	var fault error
	if k.isRoot(root) {
		data, fault = encode(value)
	}
	size := []int{len(data)}
	k.bcast(memory(size), root)
	if !k.isRoot(root) {
		data = make([]byte, size[0])
	}
	k.bcast(data, root)
	if !k.isRoot(root) && k.hasBlock(root) && !k.failed() {
		value, fault = decode[T](data, root)
	}
	k.check(fault)
	return value, k.end()
}

// GatherValues returns every rank's value in rank order on root, and nil elsewhere.
func GatherValues[T any](c *Comm, value T, root int) ([]T, error) {
	k := begin[byte](c, "GatherValues")
	defer k.reserve().release()
	data, fault := encode(value)
	sizes := make([]int, k.comm.peers())
	k.gather(memory(sizes), memory([]int{len(data)}), root)
	all := make([]byte, sum(sizes))
	k.gatherv(all, Layout{Counts: sizes}, data, root)
	k.check(fault)
	if !k.isRoot(root) {
		return nil, k.end()
	}
	return decodeEach[T](&k, all, sizes)
}

// AllgatherValues returns every rank's value in rank order.
func AllgatherValues[T any](c *Comm, value T) ([]T, error) {
	k := begin[byte](c, "AllgatherValues")
	defer k.reserve().release()
	data, fault := encode(value)
	sizes := make([]int, k.comm.peers())
	k.allgather(memory(sizes), memory([]int{len(data)}))
	all := make([]byte, sum(sizes))
	k.allgatherv(all, Layout{Counts: sizes}, data)
	k.check(fault)
	return decodeEach[T](&k, all, sizes)
}

// ScatterValues returns values[i] of root on rank i. Other ranks do not use values.
func ScatterValues[T any](c *Comm, values []T, root int) (value T, err error) {
	k := begin[byte](c, "ScatterValues")
	defer k.reserve().release()
	var all []byte
	var sizes []int
	var fault error
	if k.isRoot(root) {
		all, sizes, fault = encodeEach(values, k.comm.peers())
	}
	size := []int{0}
	k.scatter(memory(size), memory(sizes), root)
	data := make([]byte, size[0])
	k.scatterv(data, all, Layout{Counts: sizes}, root)
	k.check(fault)
	if !k.failed() && k.hasBlock(root) {
		value, k.err = decode[T](data, root)
	}
	return value, k.end()
}

// AlltoallValues sends values[i] to rank i, and returns what each rank sent here.
func AlltoallValues[T any](c *Comm, values []T) ([]T, error) {
	k := begin[byte](c, "AlltoallValues")
	defer k.reserve().release()
	src, srcSizes, fault := encodeEach(values, k.comm.peers())
	dstSizes := make([]int, k.comm.peers())
	k.alltoall(memory(dstSizes), memory(srcSizes))
	dst := make([]byte, sum(dstSizes))
	k.alltoallv(dst, Layout{Counts: dstSizes}, src, Layout{Counts: srcSizes})
	k.check(fault)
	return decodeEach[T](&k, dst, dstSizes)
}

// encodeEach returns a size for each rank, all 0 if it fails.
func encodeEach[T any](values []T, ranks int) (all []byte, sizes []int, err error) {
	sizes = make([]int, ranks)
	if len(values) != ranks {
		return nil, sizes, fmt.Errorf("there are %d values for %d ranks", len(values), ranks)
	}
	for i, value := range values {
		data, err := encode(value)
		if err != nil {
			return nil, make([]int, ranks), err
		}
		all, sizes[i] = append(all, data...), len(data)
	}
	return all, sizes, nil
}

func decodeEach[T any](k *call, all []byte, sizes []int) ([]T, error) {
	if k.failed() {
		return nil, k.end()
	}
	values := make([]T, len(sizes))
	for rank, size := range sizes {
		var err error
		values[rank], err = decode[T](all[:size], rank)
		k.err, all = errors.Join(k.err, err), all[size:]
	}
	if err := k.end(); err != nil {
		return nil, err
	}
	return values, nil
}

func sum(sizes []int) (total int) {
	for _, size := range sizes {
		total += size
	}
	return total
}
