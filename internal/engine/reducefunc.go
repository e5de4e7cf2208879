package engine

import (
	"slices"
	"unsafe"

	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/mem/record"
)

// AllReduceFunc folds all ranks' buf with combine, in rank order. T holds no pointers.
//
// If there is little, each rank gathers all operands and folds them. Otherwise each folds a
// share of every chunk, and the results are gathered.
func AllReduceFunc[T any](e *Engine, buf []T, combine func(a, b T) T) error {
	size := int(unsafe.Sizeof(*new(T)))
	if e.size == 1 {
		return nil
	}
	if e.size*len(buf)*size <= gatheredForFunc {
		operands := reserve[T](e, e.size*len(buf))
		if err := e.AllGather(record.Bytes(operands), record.Bytes(buf)); err != nil {
			return err
		}
		foldFunc(buf, operands, combine)
		return nil
	}
	for chunk := range slices.Chunk(buf, max(NetworkChunk(e.size)/size, 1)) {
		share := (len(chunk) + e.size - 1) / e.size
		e.bounds = e.bounds[:0]
		for rank := range e.size + 1 {
			e.bounds = append(e.bounds, min(rank*share, len(chunk))*size)
		}
		shares := Uneven(record.Bytes(chunk), e.bounds)
		mine := chunk[shares.Offset(e.rank)/size : shares.Offset(e.rank+1)/size]
		operands := reserve[T](e, e.size*len(mine))
		if err := e.AllToAll(Equal(record.Bytes(operands), len(mine)*size), shares, share*size); err != nil {
			return err
		}
		foldFunc(mine, operands, combine)
		if err := e.Gather(shares, record.Bytes(mine), share*size, Everyone); err != nil {
			return err
		}
	}
	return nil
}

// gatheredForFunc is small, since a call of combine costs more than moving its operands.
const gatheredForFunc = 4 << 10

// reserve returns working memory for n values, until the call ends.
func reserve[T any](e *Engine, n int) []T {
	room := e.packed.Reserve(max(n*int(unsafe.Sizeof(*new(T))), elem.MaxSize))
	// Go aligns memory of at least that size for any type, and T holds no pointers.
	return unsafe.Slice((*T)(unsafe.Pointer(&room[0])), n)
}

// foldFunc folds operands, which has a row as long as dst for each rank.
func foldFunc[T any](dst, operands []T, combine func(a, b T) T) {
	for operands = operands[copy(dst, operands):]; len(operands) > 0; operands = operands[len(dst):] {
		for i := range dst {
			dst[i] = combine(dst[i], operands[i])
		}
	}
}
