package conformance

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/engine"
)

func (m *mirror) Scan(ctx context.Context, buf dist.Buffer, op dist.Op) error {
	return m.with(func(b []dist.Buffer) error { return m.Group.Scan(ctx, b[0], op) }, buf)
}

func (m *mirror) Exscan(ctx context.Context, buf dist.Buffer, op dist.Op) error {
	return m.with(func(b []dist.Buffer) error { return m.Group.Exscan(ctx, b[0], op) }, buf)
}

// scan checks both scans bit for bit, since they fold in rank order in every placement.
func (m model[T]) scan(t *testing.T, g *dist.Group, op dist.Op, n int) {
	me, buf := g.Rank(), m.input(g.Rank(), n)
	require.NoError(t, on(t, g).Scan(ctx, dist.Slice(buf), op))
	same(t, m.result(me+1, op, 0, n), buf, fmt.Sprint("Scan with ", op))
	if op == dist.Avg {
		return
	}
	buf = m.input(me, n)
	require.NoError(t, on(t, g).Exscan(ctx, dist.Slice(buf), op))
	if me > 0 {
		same(t, m.result(me, op, 0, n), buf, fmt.Sprint("Exscan with ", op))
		return
	}
	others := m.input(1, n)
	withIdentity := series(0, n, func(i int) T { return m.fold(op, []T{buf[i], others[i]}) })
	require.True(t, slices.Equal(others, withIdentity), "Exscan gave rank 0 no identity of %v", op)
}

func TestScan(t *testing.T) {
	g := fresh(t)
	counts := boundaries(g, func(l engine.Limits) []int {
		return []int{2 * l.OneRound, l.SameForAll, g.Size() * l.PerReceiver, g.Size() * engine.ScanChainChunk}
	})
	for _, n := range append(counts, engine.NetworkChunk(g.Size())/4+1) {
		floats[float32]().scan(t, g, dist.Sum, n)
	}
	// These cannot build on the result of the rank before.
	floats[float64]().scan(t, g, dist.Avg, 20_000)
	shortFloats(dist.ToBFloat16, dist.BFloat16.Float32).scan(t, g, dist.Sum, 80_000)
}

func TestExscanGivesRankZeroTheIdentity(t *testing.T) {
	g := fresh(t)
	identity := func(op dist.Op, buf dist.Buffer) { require.NoError(t, g.Exscan(ctx, buf, op)) }
	x, i, u := []float64{7, 7}, []int16{7, 7}, []uint8{7, 7}
	identity(dist.Min, dist.Slice(x[:1]))
	identity(dist.Max, dist.Slice(x[1:]))
	identity(dist.Min, dist.Slice(i[:1]))
	identity(dist.Max, dist.Slice(i[1:]))
	identity(dist.And, dist.Slice(u[:1]))
	identity(dist.Max, dist.Slice(u[1:]))
	if g.Rank() == 0 {
		require.Equal(t, []float64{math.Inf(1), math.Inf(-1)}, x)
		require.Equal(t, []int16{math.MaxInt16, math.MinInt16}, i)
		require.Equal(t, []uint8{0xff, 0}, u)
	}
	require.ErrorContains(t, g.Exscan(ctx, dist.Slice(x), dist.Avg), "use Sum")
}
