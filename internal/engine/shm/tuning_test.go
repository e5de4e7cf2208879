package shm

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/engine"
)

func TestOnlyGroupsOfUpTo16RanksUseTheChain(t *testing.T) {
	for ranks := 3; ranks <= 512; ranks++ {
		limits := Tune(ranks, true, Machine{}).Limits(ranks)
		require.Equal(t, ranks <= 16, limits.ChainFrom > 0, "%d ranks", ranks)
		require.Equal(t, ranks <= 16, limits.ScatterChainFrom > 0, "%d ranks", ranks)
	}
}

func TestBlocksKeepTheirSizeAsRanksGrow(t *testing.T) {
	for ranks := 2; ranks <= 384; ranks++ {
		least := 4 << 10
		if ranks > 192 {
			least = 2 << 10
		}
		for _, oversubscribed := range []bool{false, true} {
			alone := Tune(ranks, oversubscribed, Machine{CoreCache: 1, LastCache: 1})
			for _, tuning := range []Tuning{alone, alone.BelowNetwork(512 << 10)} {
				limits, l := tuning.Limits(ranks), newLayout(ranks, tuning)
				require.GreaterOrEqual(t, limits.PerReceiver, least, "%d ranks", ranks)
				require.LessOrEqual(t, limits.PerReceiver, limits.SameForAll)
				require.LessOrEqual(t, 2*max(limits.SameForAll, ranks*limits.PerReceiver), l.bulkStride)
				require.LessOrEqual(t, l.size-l.bulk.offset, ranks*2<<20)
			}
		}
	}
}

// All 192 ranks run, with 768 KiB each.
func TestRoundsAndMemoryOf192Ranks(t *testing.T) {
	const ranks, size = 192, 192 * 4 << 10
	tuning := Tune(ranks, true, Machine{})
	tuning.YieldFor = 0 // the test shares its CPUs
	g := newGroup(t, ranks, tuning)
	defer g.close(t)
	a, first := args{ranks: ranks, n: size / 4}, g.members[0].transport
	for name, c := range map[string]struct {
		kind   func(args) operation
		rounds uint64
	}{
		"all-reduce": {average, 2}, "reduce-scatter": {reduceScatter, 1}, "all-to-all": {allToAll, 1},
		"scatter": {scatter, 1}, "all-gather": {gather, 1},
	} {
		before := first.round
		require.NoError(t, g.perform(c.kind(a)), name)
		require.Equal(t, c.rounds, first.round-before, name)
	}
	bulk := first.mem[first.layout.bulk.offset:]
	require.LessOrEqual(t, len(bulk), ranks*2<<20)
	require.Contains(t, residency(t, bulk), byte(1))
	for _, p := range g.members {
		require.True(t, p.transport.evict())
	}
	require.Equal(t, !canDiscard(t), slices.Contains(residency(t, bulk), 1), "whether pages remain")
}

// Where ranks share CPUs, a second round would double the time of a call with little data.
func TestLargeGroupReducesToARootInOneRound(t *testing.T) {
	const ranks = largeAbove + 1
	tuning := Tune(ranks, true, Machine{})
	g := newGroup(t, ranks, tuning)
	defer g.close(t)
	first := g.members[0].transport
	require.Greater(t, tuning.OneRoundToRoot, tuning.OneRound+engine.BlockAlign)
	require.NoError(t, g.perform(reduce(args{ranks: ranks, n: tuning.OneRoundToRoot / 4})))
	require.EqualValues(t, 1, first.round)
}
