package dist_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/testjob"
	"github.com/lockstep/lockstep/mpi"
)

func TestAlone(t *testing.T) {
	out := alone(t, nil, func() {
		require.Nil(t, dist.World())
		require.Equal(t, []int{0, 1}, []int{dist.Rank(), dist.WorldSize()})
		require.Equal(t, place{0, 1, 0, 1}, here())
		require.ErrorContains(t, dist.World().Barrier(ctx), "Barrier was called before Init")
		require.ErrorContains(t, new(dist.Group).Barrier(ctx), "did not come from Init")
		_, err := dist.AllGatherObjects(ctx, dist.World(), 1)
		require.ErrorContains(t, err, "before Init")
		_, err = dist.World().NewGroup(ctx, []int{0})
		require.ErrorContains(t, err, "before Init")
		require.ErrorContains(t, dist.Finalize(), "before Init")

		for range 2 {
			world, err := dist.Init(ctx)
			require.NoError(t, err)
			require.Same(t, world, dist.World())
			require.Equal(t, []int{0}, world.Ranks())
			_, err = dist.Init(ctx)
			require.ErrorContains(t, err, "Init was already called")
			g := copyOf(t, world)
			dist.PrintAll("no prefix")

			require.NoError(t, dist.Finalize())
			require.Nil(t, dist.World())
			for _, g := range []*dist.Group{world, g, dist.World()} {
				require.ErrorContains(t, g.Barrier(ctx), "Barrier was called after Finalize")
			}
			require.ErrorContains(t, dist.Finalize(), "already called")
		}
		maps, err := os.ReadFile("/proc/self/maps")
		require.NoError(t, err)
		require.NotContains(t, string(maps), "libmpi")
	})
	if !testjob.IsRank() {
		require.True(t, strings.HasPrefix(out, "no prefix\n"), out)
	}
}

func TestInitRejectsBadSettings(t *testing.T) {
	for want, c := range map[string]struct {
		env []string
		opt dist.Option
	}{
		`there is no backend "udp"; use auto, shm, mpi, nccl, gloo, ucc or tcp`: {opt: dist.WithBackend("udp")},
		"must be positive":                           {opt: dist.WithTimeout(0)},
		"a node has at least 1 rank":                 {opt: dist.WithRanksPerNode(0)},
		"a local rank is 0 or more":                  {opt: dist.WithLocalRank(-1)},
		"LOCKSTEP_TIMEOUT=soon: that is no duration": {env: []string{"LOCKSTEP_TIMEOUT=soon"}},
		"LOCKSTEP_SHM=maybe: use 1 or 0":             {env: []string{"LOCKSTEP_SHM=maybe"}},
	} {
		t.Run(want, func(t *testing.T) {
			setenv(t, c.env...)
			_, err := dist.Init(ctx, c.opt)
			require.ErrorContains(t, err, want)
			require.Nil(t, dist.World())
			require.NoError(t, dist.Finalize())
		})
	}
}

func TestLocalRankOption(t *testing.T) {
	world, err := dist.Init(ctx, dist.WithLocalRank(3))
	require.NoError(t, err)
	require.Equal(t, []int{3, 3}, []int{dist.LocalRank(), world.LocalRank()})
	require.NoError(t, dist.Finalize())
}

func TestMPIDoesNotStartTwice(t *testing.T) {
	testjob.OnRanksOfEach(t, testjob.Self(t, 2), func() {
		world, err := dist.Init(ctx)
		require.NoError(t, err)
		rank := world.Rank()
		require.Equal(t, mpi.World().Rank(), rank)
		require.NoError(t, dist.Finalize())
		require.Equal(t, rank, dist.Rank())
		_, err = dist.Init(ctx)
		require.ErrorContains(t, err, "it cannot start twice in one process")
	})
}

func TestInitAgainOnTheProgramsMPI(t *testing.T) {
	testjob.OnRanksOfEach(t, testjob.Self(t, 2), func() {
		require.NoError(t, mpi.Init())
		for _, backend := range []string{"shm", "mpi"} {
			world, err := dist.Init(ctx, dist.WithBackend(backend))
			require.NoError(t, err)
			require.Equal(t, backend, world.Backend())
			total, err := dist.AllReduceScalar(ctx, world, 1, dist.Sum)
			require.NoError(t, err)
			require.Equal(t, 2, total)
			require.NoError(t, dist.Finalize())
		}
		require.NoError(t, mpi.World().Barrier())
		require.NoError(t, mpi.Finalize())
	})
}

func TestFinalizeAfterAFailedInit(t *testing.T) {
	testjob.OnRanksOfEach(t, testjob.Self(t, 2, "LOCKSTEP_SHM=0"), func() {
		_, err := dist.Init(ctx, dist.WithBackend("shm"))
		require.ErrorContains(t, err, "cannot use backend shm, because rank 0 has LOCKSTEP_SHM=0")
		require.NoError(t, dist.Finalize())
		require.True(t, mpi.Finalized())
	})
}

// A rank that waits in shared memory must keep its MPI transfers going.
func TestWaitingAdvancesMPI(t *testing.T) {
	noSingleCopy := []string{"OMPI_MCA_btl_vader_single_copy_mechanism=none", "OMPI_MCA_smsc=^cma", "UCX_TLS=self,posix"}
	inJob(t, 2, noSingleCopy, func(world *dist.Group) {
		data := make([]byte, 4<<20)
		if world.Rank() == 0 {
			request, err := mpi.Irecv(mpi.World(), data, 1, 0)
			require.NoError(t, err)
			require.NoError(t, world.Barrier(ctx))
			_, err = request.Wait()
			require.NoError(t, err)
			require.EqualValues(t, 7, data[len(data)-1])
			return
		}
		data[len(data)-1] = 7
		require.NoError(t, mpi.Send(mpi.World(), data, 0, 0))
		require.NoError(t, world.Barrier(ctx))
	}, dist.WithTimeout(20*time.Second))
}

func TestMainEndsTheJob(t *testing.T) {
	for name, c := range map[string]struct {
		fail func(rank int) error
		want string
	}{
		"one error": {func(rank int) error { return map[int]error{2: errors.New("disk full")}[rank] }, `rank 2 \(.+\): disk full`},
		"all fail":  {func(int) error { return errors.New("disk full") }, `rank \d \(.+\): disk full`},
		"panic": {func(rank int) error {
			if rank == 1 {
				panic("disk full")
			}
			return nil
		}, `(?s)rank 1 \(.+\): panic: disk full.*lifecycle_test.go`},
	} {
		t.Run(name, func(t *testing.T) {
			if testjob.IsRank() {
				dist.Main(func(ctx context.Context, world *dist.Group) error {
					if err := c.fail(world.Rank()); err != nil {
						return err
					}
					return world.Barrier(ctx)
				})
				return
			}
			job := testjob.Self(t, 3)
			testjob.Each(t, func(t *testing.T, l testjob.Launcher) {
				r := l.Run(t, job)
				require.NotZero(t, r.ExitCode, r.Output)
				require.Regexp(t, c.want, r.Output)
				require.Equal(t, 1, strings.Count(r.Output, "disk full"), r.Output)
			})
		})
	}
}

func TestFinalizeGivesUpAfterAFailure(t *testing.T) {
	if testjob.IsRank() {
		dist.Main(func(ctx context.Context, world *dist.Group) error {
			if world.Rank() == 1 {
				time.Sleep(time.Hour)
			}
			return errors.Join(world.Barrier(ctx), dist.Finalize())
		}, dist.WithTimeout(100*time.Millisecond))
		return
	}
	r := testjob.Launchers(t)[0].Run(t, testjob.Self(t, 2))
	require.NotZero(t, r.ExitCode, r.Output)
	require.Contains(t, r.Output, "Finalize: rank 1 did not call it within 5s of a failure")
}

func TestPanicWithFinalizeDeferredEndsTheJob(t *testing.T) {
	if testjob.IsRank() {
		world, err := dist.Init(ctx)
		require.NoError(t, err)
		defer func() { _ = dist.Finalize() }()
		if world.Rank() == 1 {
			panic("disk full")
		}
		time.Sleep(time.Hour)
	}
	job := testjob.Self(t, 2)
	testjob.Each(t, func(t *testing.T, l testjob.Launcher) {
		r := l.Run(t, job)
		require.NotZero(t, r.ExitCode, r.Output)
		require.Contains(t, r.Output, "panic: disk full")
	})
}
