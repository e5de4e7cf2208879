package job_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/job"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

var ctx = context.Background()

// makeAndUse makes a copy of the world, with one more step, and then makes a call on it.
func makeAndUse(after int, extra func(world *job.Group) error) error {
	world := job.Of(dist.World())
	var child *job.Group
	err := world.Call(ctx, &control.Header{Call: control.NewGroup}, nil, func() (err error) {
		child, err = world.NewGroupWith(after, func() error { return extra(world) })
		return err
	})
	if err != nil {
		return err
	}
	return child.Call(ctx, &control.Header{Call: control.Barrier}, nil, child.Engine.Barrier)
}

// inEachPlace runs body on five ranks, once for each of some steps of NewGroup. The jobs
// mostly wait, so they run side by side. Ranks 0, 1 and 2 share a host.
func inEachPlace(t *testing.T, steps []int, body func(t *testing.T, step int)) {
	const done = "this rank is done\n"
	hosts := testjob.NewHosts(t, 3)
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, place := range []string{"one host", "three hosts"} {
		for _, step := range steps {
			run := func(t *testing.T) {
				if testjob.IsRank() {
					_, err := dist.Init(ctx, dist.WithBackend("tcp"), dist.WithTimeout(time.Minute))
					require.NoError(t, err)
					body(t, step)
					require.NoError(t, dist.Finalize())
					fmt.Print(done)
					return
				}
				j := testjob.Self(t, 5)
				if place == "three hosts" {
					j = j.On(hosts, 0, 0, 0, 1, 2)
				}
				out := testjob.Direct.Run(t, j).Output
				require.Equal(t, 5, strings.Count(out, done)+strings.Count(out, dying), out)
			}
			wg.Go(func() { t.Run(fmt.Sprint(place, " after step ", step), run) })
		}
	}
}

const dying = "this rank dies\n"

// Rank 0 makes its host's segment, and dies. Ranks 1 and 3 get no further than it did before they hear
// of that, while ranks 2 and 4 go on as far as they can.
func TestALossAtEachStepOfNewGroupIsNamed(t *testing.T) {
	var steps []int
	for step := range job.StepsOfNewGroup + 1 {
		steps = append(steps, step)
	}
	inEachPlace(t, steps, func(t *testing.T, step int) {
		require.NoError(t, dist.World().Barrier(ctx))
		err := makeAndUse(step, func(world *job.Group) error {
			switch world.Rank {
			case 0:
				fmt.Print(dying)
				_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
				select {}
			case 1, 3:
				return world.Monitor.Await(func() bool { return false }, control.Poll(0), nil)
			}
			return nil
		})
		var lost *dist.PeerLostError
		require.ErrorAs(t, err, &lost)
		require.Equal(t, 0, lost.Rank, err)
	})
}

// Ranks 1 and 3 give up when the others have all they need to finish.
func TestRanksThatGiveUpNewGroupAreNotBlamed(t *testing.T) {
	inEachPlace(t, []int{2, 3}, func(t *testing.T, step int) {
		err := makeAndUse(step, func(world *job.Group) error {
			if world.Rank == 1 || world.Rank == 3 {
				return world.Monitor.Fail(errors.New("the true cause"))
			}
			return nil
		})
		require.ErrorContains(t, err, "the true cause")
	})
}

// The others have finished NewGroup, and wait in the new group for longer than a departure takes to show.
func TestARankThatIsSlowInNewGroupIsOnlyLate(t *testing.T) {
	inEachPlace(t, []int{2}, func(t *testing.T, step int) {
		require.NoError(t, makeAndUse(step, func(world *job.Group) error {
			if world.Rank == 3 {
				time.Sleep(3500 * time.Millisecond)
			}
			return nil
		}))
	})
}

// The others are about to make their communicator, in a call that cannot be cancelled.
func TestMPIGoesOnAfterARankGaveUpNewGroup(t *testing.T) {
	testjob.OnRanksOfEach(t, testjob.Self(t, 4, "LOCKSTEP_SHM=0", "LOCKSTEP_TIMEOUT=30s"), func() {
		_, err := dist.Init(ctx)
		require.NoError(t, err)
		require.ErrorContains(t, makeAndUse(2, func(world *job.Group) error {
			if world.Rank == 1 {
				return world.Monitor.Fail(errors.New("the true cause"))
			}
			return nil
		}), "the true cause")
		g, err := dist.NodeGroup().Split(ctx, 0, 0)
		require.NoError(t, err)
		require.Equal(t, "mpi", g.Backend())
		require.NoError(t, g.Barrier(ctx))
		require.NoError(t, dist.Finalize())
	})
}
