package dist_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// MPI reuses the context of a communicator that was freed, and then matches what was
// sent on the old one with receives on the new.
func TestNothingSentOnAClosedGroupReachesANewOne(t *testing.T) {
	inJob(t, 3, []string{"LOCKSTEP_SHM=0"}, func(world *dist.Group) {
		for _, message := range []bool{false, true} {
			old := groupOf(t, world, []int{1, 0})
			switch {
			case world.Rank() == 0:
				require.NoError(t, old.Close())
			case world.Rank() == 1 && message:
				time.Sleep(100 * time.Millisecond)
				_ = old.Send(ctx, dist.Slice([]int{1000}), 1) // a short one need not wait to be received
			case world.Rank() == 1:
				time.Sleep(100 * time.Millisecond)
				_, err := dist.AllReduceScalar(ctx, old, 1000, dist.Sum)
				require.Equal(t, 0, as[*dist.PeerLostError](t, err).Rank)
			}

			g, got := groupOf(t, world, []int{2, 0}), []int{1}
			if world.Rank() == 1 {
				continue
			}
			total, err := dist.AllReduceScalar(ctx, g, 1, dist.Sum)
			require.NoError(t, err)
			require.Equal(t, 2, total)
			require.NoError(t, g.Exchange(ctx, dist.To(1-g.Rank(), dist.Slice([]int{7})), dist.From(1-g.Rank(), dist.Slice(got))))
			require.Equal(t, 7, got[0])
		}
	}, dist.WithTimeout(20*time.Second))
}

// MPICH has about 2,000 contexts.
func TestClosedGroupsGiveTheirContextsBack(t *testing.T) {
	var l testjob.Launcher
	if !testjob.IsRank() {
		l = mpirun(false)(t, nil)
	}
	l.OnRanks(t, testjob.Self(t, 2, "LOCKSTEP_SHM=0"), func() {
		world, err := dist.Init(ctx)
		require.NoError(t, err)
		for range 2200 {
			require.NoError(t, copyOf(t, world).Close())
		}
		require.NoError(t, dist.Finalize())
	})
}
