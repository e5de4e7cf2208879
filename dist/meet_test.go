package dist_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testing/testjob"
	"github.com/lockstep/lockstep/mpi"
)

func requireRanks(t *testing.T, g *dist.Group, mine int, want ...int) {
	t.Helper()
	got, err := dist.AllGatherConcat(ctx, g, []int{mine})
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestOptionsThatContradictEachOther(t *testing.T) {
	step := []string{
		"SLURM_JOB_ID=7", "SLURM_STEP_ID=0", "SLURM_STEP_NUM_TASKS=2", "SLURM_NTASKS=2", "SLURM_PROCID=1", "SLURM_LOCALID=1",
		"SLURM_NODEID=0", "SLURM_STEP_NUM_NODES=1", "SLURM_STEP_NODELIST=localhost", "SLURM_STEP_TASKS_PER_NODE=2",
	}
	byHand := []string{"RANK=1", "LOCAL_RANK=1", "WORLD_SIZE=2"}
	file := dist.WithInitMethod("file://" + filepath.Join(t.TempDir(), "store"))
	for want, c := range map[string]struct {
		env  []string
		opts []dist.Option
	}{
		"WithRank needs an init method":                     {opts: []dist.Option{dist.WithRank(0, 2)}},
		"inside a Slurm step, which says rank 1 of 2":       {step, []dist.Option{dist.WithRank(0, 2), file}},
		"the rank from 0 to one less than that":             {opts: []dist.Option{dist.WithRank(2, 2), file}},
		"leave out WithMasterAddr and WithMasterPort":       {opts: []dist.Option{dist.WithMasterPort(1), file}},
		"a port is from 1 to 65535":                         {opts: []dist.Option{dist.WithMasterPort(65536)}},
		"the communicator is nil":                           {opts: []dist.Option{dist.WithComm(nil)}},
		"LOCKSTEP_INIT_METHOD=udp://x":                      {env: []string{"LOCKSTEP_INIT_METHOD=udp://x"}},
		"but these come from RANK and WORLD_SIZE; use mpir": {byHand, []dist.Option{dist.WithBackend("mpi")}},
	} {
		t.Run(want, func(t *testing.T) {
			setenv(t, c.env...)
			_, err := dist.Init(ctx, c.opts...)
			require.ErrorContains(t, err, want)
			require.NoError(t, dist.Finalize())
		})
	}
}

func TestInitDescribesTheJobToChildCode(t *testing.T) {
	names := []string{"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}
	values := func() (all []string) {
		for _, name := range names {
			all = append(all, os.Getenv(name))
		}
		return all
	}
	testjob.OnRanksOfEach(t, testjob.Self(t, 2), func() {
		require.NoError(t, mpi.Init())
		host, err := os.Hostname()
		require.NoError(t, err)
		rank, before := strconv.Itoa(mpi.World().Rank()), os.Environ()

		_, err = dist.Init(ctx)
		require.NoError(t, err)
		require.Equal(t, []string{rank, rank, "2", host, "29500"}, values())
		require.NoError(t, dist.Finalize())
		require.ElementsMatch(t, before, os.Environ())

		t.Setenv("MASTER_PORT", "1")
		_, err = dist.Init(ctx, dist.WithMasterAddr("head"), dist.WithMasterPort(99), dist.WithRanksPerNode(1))
		require.NoError(t, err)
		require.Equal(t, []string{rank, "0", "2", "head", "99"}, values())
		require.NoError(t, dist.Finalize())
		require.Equal(t, []string{"", "", "", "", "1"}, values())
		require.NoError(t, mpi.Finalize())
	})
}

func TestAJobOnEachHalfOfACommunicator(t *testing.T) {
	testjob.OnRanksOfEach(t, testjob.Self(t, 4), func() {
		require.NoError(t, mpi.Init())
		rank := mpi.World().Rank()
		half, err := mpi.World().Split(rank%2, -rank)
		require.NoError(t, err)
		world, err := dist.Init(ctx, dist.WithComm(half))
		require.NoError(t, err)
		require.Equal(t, place{1 - rank/2, 2, 0, 1}, here())
		requireRanks(t, world, rank, rank%2+2, rank%2)
		require.NoError(t, dist.Finalize())
		require.NoError(t, half.Barrier())
		require.NoError(t, mpi.Finalize())
	})
}

func TestRanksMeetWithoutMPI(t *testing.T) {
	const ranks = 3
	job := testjob.Self(t, ranks, "MEETING="+filepath.Join(t.TempDir(), "store"), "LOCKSTEP_UCC_LIBRARY=/none")
	testjob.Direct.OnRanks(t, job, func() {
		launched, err := strconv.Atoi(os.Getenv("RANK"))
		require.NoError(t, err)
		tcp := fmt.Sprintf("tcp://%s:%s", os.Getenv("MASTER_ADDR"), os.Getenv("MASTER_PORT"))
		for _, method := range []string{"ENV://", tcp, "file://" + os.Getenv("MEETING")} {
			world, err := dist.Init(ctx, dist.WithInitMethod(method))
			require.NoError(t, err)
			require.Equal(t, "shm", world.Backend())
			requireRanks(t, dist.NodeGroup(), launched, 0, 1, 2)
			require.ErrorContains(t, dist.NodeGroup().Close(), "cannot be closed")
			require.NoError(t, dist.Finalize())
			require.Nil(t, dist.NodeGroup())

			// With no word from a launcher, the local rank comes from who shares the machine.
			world, err = dist.Init(ctx, dist.WithInitMethod(method), dist.WithRank((launched+1)%ranks, ranks))
			require.NoError(t, err)
			require.Equal(t, place{world.Rank(), ranks, 0, 1}, here())
			requireRanks(t, world, launched, 2, 0, 1)
			require.NoError(t, dist.Finalize())
		}
		maps, err := os.ReadFile("/proc/self/maps")
		require.NoError(t, err)
		require.NotContains(t, string(maps), "libmpi")

		// The kernel now refuses to size a segment.
		require.NoError(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 2048, Max: unix.RLIM_INFINITY}))
		world, err := dist.Init(ctx)
		require.NoError(t, err)
		require.Equal(t, "tcp", world.Backend())
		requireRanks(t, world, launched, 0, 1, 2)
		require.NoError(t, dist.Finalize())
	})
}

func TestAvailableBackends(t *testing.T) {
	alone(t, []string{"LOCKSTEP_NCCL_LIBRARY=/no/nccl", "LOCKSTEP_UCC_LIBRARY=/no/ucc"}, func() {
		all := dist.AvailableBackends()
		status := func(name string) dist.BackendStatus {
			return all[slices.IndexFunc(all, func(s dist.BackendStatus) bool { return s.Name == name })]
		}
		require.Len(t, all, 6)
		require.NoError(t, status("tcp").Err)
		require.NoError(t, status("shm").Err)
		require.NoError(t, status("mpi").Err)
		require.Regexp(t, `^(Open MPI v|MPICH )\d.*, (Open MPI|MPICH) ABI, /.*\.so`, status("mpi").Detail)
		require.False(t, mpi.Initialized())
		require.Error(t, status("nccl").Err)
		require.Error(t, status("ucc").Err)

		_, err := dist.Init(ctx, dist.WithBackend("ucc"))
		require.ErrorContains(t, err, "backend ucc is not available on rank 0: "+status("ucc").Err.Error())
		require.NoError(t, dist.Finalize())
	})
}
