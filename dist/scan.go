package dist

import (
	"context"
	"errors"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
)

// Scan combines buf from ranks 0 to this one with op, element by element and in rank
// order, and leaves the result in buf. Avg divides by the number of those ranks.
func (g *Group) Scan(ctx context.Context, buf Buffer, op Op) error {
	return g.scan(ctx, control.Scan, buf, op, checkReduction(buf, op))
}

// Exscan is Scan without this rank's own buf. Rank 0 gets op's identity: 0 for Sum, Or and
// Xor, 1 for Prod, all bits for And, and for Min and Max the type's greatest and least value,
// which for a float is an infinity. Avg has none, and is an error.
func (g *Group) Exscan(ctx context.Context, buf Buffer, op Op) error {
	invalid := checkReduction(buf, op)
	if op == Avg {
		invalid = errors.New("rank 0 would get the Avg of nothing; use Sum, and divide by the rank")
	}
	return g.scan(ctx, control.Exscan, buf, op, invalid)
}

func (g *Group) scan(ctx context.Context, c control.Call, buf Buffer, op Op, invalid error) error {
	h := control.Header{Call: c, Type: elem.TypeIn(buf), Count: int64(buf.Len()), Op: op}
	return g.inner().Staged(ctx, &h, invalid, buf, buf, func(buf, _ Buffer) error {
		s := engine.Scan{Type: h.Type, Op: op, Exclusive: c == control.Exscan}
		err := g.core.Engine.Scan(elem.Bytes(buf), s)
		if err == nil && s.Exclusive && g.core.Rank == 0 {
			elem.FillIdentity(buf, op)
		}
		return err
	})
}
