package conformance

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/engine"
)

func (m *mirror) GatherV(ctx context.Context, dst dist.Buffer, counts []int, src dist.Buffer, root int) error {
	return m.with(func(b []dist.Buffer) error { return m.Group.GatherV(ctx, b[0], counts, b[1], root) }, dst, src)
}

func (m *mirror) ScatterV(ctx context.Context, dst, src dist.Buffer, counts []int, root int) error {
	return m.with(func(b []dist.Buffer) error { return m.Group.ScatterV(ctx, b[0], b[1], counts, root) }, dst, src)
}

func TestGatherVAndScatterV(t *testing.T) {
	g := fresh(t)
	for i, n := range boundaries(g, func(l engine.Limits) []int { return []int{l.SameForAll, l.PerReceiver} }) {
		root, counts := i%g.Size(), series(0, g.Size(), func(rank int) int { return uneven(n, rank, 0) })
		own := words(g.Rank(), 0, counts[g.Rank()])
		want := joined(g.Size(), func(rank int) []uint32 { return words(rank, 0, counts[rank]) })
		all, checkAll := guarded(t, len(want))
		back, checkBack := guarded(t, len(own))
		full, src, dst := dist.Slice(all), dist.Slice(own), dist.Slice(back)
		if g.Rank() != root {
			full, counts = dist.Buffer{}, nil
		}
		if len(own) == 0 {
			src, dst = dist.Buffer{}, dist.Buffer{}
		}
		require.NoError(t, on(t, g).GatherV(ctx, full, counts, src, root))
		if g.Rank() == root {
			same(t, want, all, "GatherV")
		}
		require.NoError(t, on(t, g).ScatterV(ctx, dst, full, counts, root))
		same(t, own, back, "ScatterV")
		checkAll()
		checkBack()
	}
}
