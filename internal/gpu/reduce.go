package gpu

import (
	"github.com/x448/float16"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/ncclbind"
)

// A reducer puts a reduction on the stream, for one of NCCL's types.
type reducer func(q *Queue, call control.Call, dst, src elem.Buffer, op elem.Op, root int) error

var reducers = [...]reducer{
	elem.Int8: reduceAs[int8], elem.Int32: reduceAs[int32], elem.Int64: reduceAs[int64],
	elem.Uint8: reduceAs[uint8], elem.Uint32: reduceAs[uint32], elem.Uint64: reduceAs[uint64],
	elem.Half: reduceAs[float16.Float16], elem.Brain: reduceAs[elem.BFloat16],
	elem.Float32: reduceAs[float32], elem.Float64: reduceAs[float64],
}

// translate returns NCCL's way to reduce t with op, or nil if it has none.
func translate(t elem.Type, op elem.Op) (reducer, elem.Op) {
	linear := op == elem.Sum || op == elem.Avg // these treat the parts of a complex number apart
	switch {
	case t == elem.Bool && op == elem.And:
		return reducers[elem.Uint8], elem.Min
	case t == elem.Bool && op == elem.Or:
		return reducers[elem.Uint8], elem.Max
	case t == elem.Complex64 && linear:
		return reducers[elem.Float32], op
	case t == elem.Complex128 && linear:
		return reducers[elem.Float64], op
	case int(t) < len(reducers) && (linear || op == elem.Prod || op == elem.Min || op == elem.Max):
		return reducers[t], op
	}
	return nil, 0
}

// reduces reports whether NCCL can reduce the call's type with its operation.
func reduces(h *control.Header) bool {
	r, _ := translate(h.Type, h.Op)
	return r != nil
}

// reduce puts the reduction that h describes on the stream.
func (q *Queue) reduce(h *control.Header, dst, src elem.Buffer) error {
	r, op := translate(h.Type, h.Op)
	return r(q, h.Call, dst, src, op, int(h.Root))
}

func reduceAs[T elem.Element](q *Queue, call control.Call, dst, src elem.Buffer, op elem.Op, root int) error {
	to, from, err := wrapBoth[T](q.device, dst, src)
	switch {
	case err != nil:
		return err
	case call == control.Reduce:
		return ncclbind.Reduce(inGroup, q.comm, to, from, op, root, q.stream)
	case call == control.ReduceScatter:
		return ncclbind.ReduceScatter(inGroup, q.comm, to, from, op, q.stream)
	}
	return ncclbind.AllReduce(inGroup, q.comm, to, from, op, q.stream)
}
