package conformance

import (
	"context"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/engine/shm"
)

var ctx = context.Background()

func TestMain(m *testing.M) {
	dist.Main(func(_ context.Context, world *dist.Group) error {
		dist.PrintOnce(fmt.Sprintf("conformance: %d ranks, %d nodes, backend %s", world.Size(), dist.NumNodes(), world.Backend()))
		if code := m.Run(); code != 0 {
			os.Exit(code)
		}
		return nil
	}, dist.WithTimeout(2*time.Minute))
}

// fresh returns a new group of all ranks, so that a failure stays in its test.
func fresh(t *testing.T, opts ...dist.Option) *dist.Group {
	t.Helper()
	g, err := dist.World().NewGroup(ctx, dist.World().Ranks(), opts...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, g.Close()) })
	return g
}

// boundaries returns the counts of 4-byte elements around every size at which g's
// transport changes its algorithm. A call's own limits are among those that pick returns.
func boundaries(g *dist.Group, pick func(l engine.Limits) []int) []int {
	n := g.Size()
	sizes := []int{32, 96, 104, 96 / n, 104 / n} // the data that travels with a header
	if g.Backend() == "shm" {
		for _, crowded := range []bool{false, true} {
			tuning := shm.Tune(n, crowded, shm.ThisMachine())
			sizes = slices.Concat(sizes, pick(tuning.Limits(n)), []int{tuning.Small, tuning.Small / n})
		}
	} else {
		cube := engine.HypercubeLimit(n)
		between := engine.Limits{Broadcast: cube, SameForAll: cube / n, PerReceiver: cube / n, OneRound: engine.MessageCost / n}
		sizes = slices.Concat(sizes, pick(between), []int{engine.MessageCost / 2})
	}
	if testing.Short() {
		return justPast(sizes)
	}
	return around(sizes)
}

func justPast(sizes []int) []int {
	counts := []int{0, 1}
	for _, size := range sizes {
		counts = append(counts, size/4+1)
	}
	slices.Sort(counts)
	return slices.Compact(counts)
}

func around(sizes []int) []int {
	counts := []int{0, 1, 2, 3}
	for _, size := range sizes {
		counts = append(counts, max(size/4-1, 0), size/4, size/4+1)
	}
	counts = append(counts, 2*slices.Max(counts)+7) // every slot is used again
	slices.Sort(counts)
	return slices.Compact(counts)
}
