package dist

import (
	"context"
	"fmt"
	"reflect"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem/exactgob"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/record"
)

// AllGatherObjects returns every member's v, in rank order. On a non-member it returns
// v alone.
//
// Exported data arrives exactly, at any depth: a pointer to zero is not nil, and an empty
// slice or map is not a nil one. Values travel as encoding/gob, so a named type behind an
// interface must be registered, and a GobEncoder encodes itself. Unexported fields do not
// travel, and get one warning for each type. A value may take up to 1 GiB.
func AllGatherObjects[T any](ctx context.Context, g *Group, v T) ([]T, error) {
	var wire []byte
	var counts []int
	mine, invalid := encode(v)
	err := g.inner().Call(ctx, &control.Header{Call: control.AllGatherObjects}, invalid, func() (err error) {
		wire, counts, err = concat(g, mine, engine.Everyone)
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case g.Rank() < 0:
		return []T{v}, nil
	}
	all := make([]T, len(counts))
	for i, n := range counts {
		if all[i], err = decode[T](wire[:n], control.AllGatherObjects, g.core.Ranks[i]); err != nil {
			return nil, err
		}
		wire = wire[n:]
	}
	return all, nil
}

// BroadcastObject returns root's v on every member. It travels as in
// [AllGatherObjects]. On root and on a non-member it returns v itself.
func BroadcastObject[T any](ctx context.Context, g *Group, v T, root int) (T, error) {
	var wire []byte
	var invalid error
	if g.Rank() == root {
		wire, invalid = encode(v)
	}
	h := control.Header{Call: control.BroadcastObject, Root: int32(root)}
	err := g.inner().Call(ctx, &h, firstError(g.checkRank("root", root), invalid), func() error {
		size := []int{len(wire), ^len(wire)}
		if err := g.core.Engine.Broadcast(record.Bytes(size), root); err != nil {
			return err
		}
		if size[0] != ^size[1] || size[0] < 0 || size[0] > maxObject {
			return g.core.Monitor.Fail(fmt.Errorf("the length from rank %d, %d, is corrupt; check that all ranks run the same build", g.core.Ranks[root], size[0]))
		}
		if g.Rank() != root {
			wire = make([]byte, size[0])
		}
		return g.core.Engine.Broadcast(wire, root)
	})
	switch {
	case err != nil:
		var zero T
		return zero, err
	case g.Rank() < 0 || g.Rank() == root:
		return v, nil
	}
	return decode[T](wire, control.BroadcastObject, g.core.Ranks[root])
}

func encode[T any](v T) ([]byte, error) {
	wire, err := exactgob.Encode(v)
	if err != nil {
		return nil, fmt.Errorf("a %v cannot travel as gob: %w", reflect.TypeFor[T](), err)
	}
	if len(wire) > maxObject {
		return nil, fmt.Errorf("the %v takes %d bytes as gob, and the limit is %d; send its large slices as buffers", reflect.TypeFor[T](), len(wire), maxObject)
	}
	return wire, nil
}

func decode[T any](wire []byte, c control.Call, sender int) (T, error) {
	v, err := exactgob.Decode[T](wire)
	if err != nil {
		err = fmt.Errorf("dist: %v: the value from rank %d is no %v; all ranks must use the same type: %w", c, sender, reflect.TypeFor[T](), err)
	}
	return v, err
}
