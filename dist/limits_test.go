package dist

import (
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/job"
	"github.com/lockstep/lockstep/internal/mem/record"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestTooManyRanks(t *testing.T) {
	_, err := Init(t.Context(), WithRank(0, 1<<30), WithInitMethod("file://"+t.TempDir()+"/meet"))
	require.ErrorContains(t, err, "the limit is 262144")
	require.NoError(t, Finalize())
}

func TestLimitsAndCorruptLengths(t *testing.T) {
	testjob.Direct.OnRanks(t, testjob.Self(t, 2), func() {
		ctx := t.Context()
		job.MaxGroups, maxObject = 12, 1000
		world, err := Init(ctx)
		require.NoError(t, err)
		var groups []*Group
		for {
			g, err := world.Split(ctx, 0, 0)
			if err != nil {
				require.ErrorContains(t, err, "12 open groups, which is the limit")
				break
			}
			require.Less(t, len(groups), 12)
			groups = append(groups, g)
		}
		require.NoError(t, groups[9].Close())
		_, err = world.Split(ctx, 0, 0)
		require.NoError(t, err, "a refusal by all leaves the group usable")

		_, err = BroadcastObject(ctx, groups[0], strings.Repeat("x", 2000), 0)
		require.ErrorContains(t, err, "the limit is 1000")

		// Rank 0 sends what a damaged peer might.
		for i, lengths := range [][]int{{500, 500}, {math.MaxInt, ^math.MaxInt}, {-1, 0}} {
			if g := groups[1+i]; g.Rank() == 0 {
				_ = g.inner().Call(ctx, &control.Header{Call: control.BroadcastObject}, nil, func() error { return g.core.Engine.Broadcast(record.Bytes(lengths), 0) })
			} else {
				_, err := BroadcastObject(ctx, g, "", 0)
				require.ErrorContains(t, err, "is corrupt")
			}
		}
		for i, length := range []int{1 << 50, math.MaxInt, -1} {
			if g, h := groups[4+i], anyLength[int](control.AllGatherConcat); g.Rank() == 0 {
				_ = g.inner().Call(ctx, &h, nil, func() error { _, err := control.AllGatherValues(g.core.Engine, length); return err })
			} else {
				_, err := AllGatherConcat(ctx, g, []int{1})
				require.ErrorContains(t, err, "elements from rank 0, the result cannot fit")
			}
		}
		require.NoError(t, world.Barrier(ctx))
		require.NoError(t, Finalize())
	})
}
