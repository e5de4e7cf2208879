package dist_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

const (
	threeAndOne = "127.0.0.1:3,127.0.0.2:1"
	roundRobin  = "127.0.0.1:1,127.0.0.2:1"
)

// A place is local rank, local size, node rank and node count.
type place [4]int

func here() place { return place{dist.LocalRank(), dist.LocalSize(), dist.NodeRank(), dist.NumNodes()} }

func TestPlacementOnHosts(t *testing.T) {
	for name, c := range map[string]struct {
		hosts     string
		want      []place
		neighbour int // of rank 0
	}{
		"uneven":      {threeAndOne, []place{{0, 3, 0, 2}, {1, 3, 0, 2}, {2, 3, 0, 2}, {0, 1, 1, 2}}, 1},
		"round-robin": {roundRobin, []place{{0, 3, 0, 2}, {0, 2, 1, 2}, {1, 3, 0, 2}, {1, 2, 1, 2}, {2, 3, 0, 2}}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			l, job := onHosts(t, testjob.Self(t, len(c.want)), c.hosts)
			out := l.OnRanks(t, job, func() {
				world, err := dist.Init(ctx)
				require.NoError(t, err)
				require.Equal(t, c.want[dist.Rank()], here())
				require.Equal(t, "mpi", world.Backend())
				require.Equal(t, []int{dist.LocalRank(), dist.LocalSize()}, []int{dist.NodeGroup().Rank(), dist.NodeGroup().Size()})
				require.Equal(t, "shm", dist.NodeGroup().Backend())
				dist.PrintAll("from rank", dist.Rank())

				pair, err := world.NewGroup(ctx, []int{c.neighbour, 0})
				require.NoError(t, err)
				if pair.Rank() >= 0 {
					require.Equal(t, "shm", pair.Backend())
					require.Equal(t, pair.Rank(), pair.LocalRank())
				}
				_, err = world.Split(ctx, 0, 0, dist.WithBackend("shm"))
				require.ErrorContains(t, err, "cannot use backend shm, because its ranks are on several nodes")
				require.NoError(t, dist.Finalize())
			})
			if !testjob.IsRank() {
				require.Equal(t, 2, strings.Count(out, ": from rank"), out)
			}
		})
	}
}

func TestRanksPerNode(t *testing.T) {
	inJob(t, 5, nil, func(world *dist.Group) {
		rank := world.Rank()
		require.Equal(t, place{rank % 2, []int{2, 2, 1}[rank/2], rank / 2, 3}, here())
		require.Equal(t, rank%2, world.LocalRank())
		require.Equal(t, "shm", world.Backend(), "all ranks still share memory")
	}, dist.WithRanksPerNode(2))
}

func TestPrintingWritesWholeLines(t *testing.T) {
	const lines = 50
	var l testjob.Launcher
	if !testjob.IsRank() {
		l = testjob.Launchers(t)[0]
	}
	out := l.OnRanks(t, testjob.Self(t, 4), func() {
		_, err := dist.Init(ctx, dist.WithRanksPerNode(2))
		require.NoError(t, err)
		for range lines {
			dist.PrintAll("rank", dist.Rank(), "of", dist.WorldSize())
		}
		require.NoError(t, dist.Finalize())
		dist.PrintOnce("once", 100, "%")
	})
	if testjob.IsRank() {
		return
	}
	for line, want := range map[string]int{"0: rank 0 of 4": lines, "1: rank 2 of 4": lines, ".*of 4.*": 2 * lines, "once 100 %": 1} {
		require.Len(t, regexp.MustCompile(fmt.Sprintf("(?m)^%s$", line)).FindAllString(out, -1), want, out)
	}
}
