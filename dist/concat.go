package dist

import (
	"context"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
)

// AllGatherConcat returns every member's xs, joined in rank order. Their lengths
// may differ, and may be zero. On a non-member it returns xs.
func AllGatherConcat[T Element](ctx context.Context, g *Group, xs []T) ([]T, error) {
	return concatCall(ctx, g, anyLength[T](control.AllGatherConcat), nil, xs, engine.Everyone)
}

// GatherConcat is AllGatherConcat with the result on root alone. The other members
// get nil, and a non-member gets xs.
func GatherConcat[T Element](ctx context.Context, g *Group, xs []T, root int) ([]T, error) {
	h := anyLength[T](control.GatherConcat)
	h.Root = int32(root)
	return concatCall(ctx, g, h, g.checkRank("root", root), xs, root)
}

func concatCall[T Element](ctx context.Context, g *Group, h control.Header, invalid error, xs []T, root int) ([]T, error) {
	all := xs
	err := g.inner().Call(ctx, &h, invalid, func() (err error) {
		all, _, err = concat(g, xs, root)
		return err
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

// AllGatherLists returns every member's lists: those of rank 0, then those of rank
// 1, and so on. Members may have different numbers of lists, of any lengths, and
// each comes back exactly as it was given, nil or empty ones too. Memory and
// traffic go by the total length, however uneven the lists. On a non-member it
// returns lists.
func AllGatherLists[T Element](ctx context.Context, g *Group, lists [][]T) ([][]T, error) {
	const nilList = -1
	all, h := lists, anyLength[T](control.AllGatherLists)
	err := g.inner().Call(ctx, &h, nil, func() error {
		lengths, total := make([]int, len(lists)), 0
		for i, list := range lists {
			lengths[i], total = len(list), total+len(list)
			if list == nil {
				lengths[i] = nilList
			}
		}
		flat := make([]T, 0, total)
		for _, list := range lists {
			flat = append(flat, list...)
		}

		lengths, _, err := concat(g, lengths, engine.Everyone)
		if err != nil {
			return err
		}
		if flat, _, err = concat(g, flat, engine.Everyone); err != nil {
			return err
		}
		all = make([][]T, len(lengths))
		for i, n := range lengths {
			if n != nilList {
				// The capacity keeps an append to one list out of the next.
				all[i], flat = flat[:n:n], flat[n:]
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

func anyLength[T Element](c control.Call) control.Header {
	return control.Header{Call: c, Type: elem.TypeOf[T](), Count: control.AnyCount}
}

// concat joins the members' xs on root, or on Everyone, as part of a call on g. It
// also returns their lengths.
func concat[T Element](g *Group, xs []T, root int) (all []T, counts []int, err error) {
	if counts, err = control.AllGatherValues(g.core.Engine, len(xs)); err != nil {
		return nil, nil, err
	}
	if err = g.checkLengths(counts, elem.TypeOf[T]().Size()); err != nil {
		return nil, nil, err
	}
	if root == engine.Everyone || root == g.Rank() {
		all = make([]T, sum(counts))
	}
	return all, counts, g.gatherUneven(Slice(all), counts, Slice(xs), root)
}
