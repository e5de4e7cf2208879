package mpi_test

import (
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/mem/scratch"
	"github.com/lockstep/lockstep/internal/testing/testjob"
	"github.com/lockstep/lockstep/mpi"
)

// withoutSwitches keeps the ranks from inheriting what this process's Init has set.
func withoutSwitches(job testjob.Job) testjob.Job {
	words := []string{"env"}
	for _, name := range mpi.CacheSwitches() {
		if !slices.ContainsFunc(job.Env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") }) {
			words = append(words, "-u", name)
		}
	}
	job.Command = append(words, job.Command...)
	return job
}

// withCard makes the ranks see an RDMA card in /sys, which no library can open.
func withCard(t *testing.T, job testjob.Job) testjob.Job {
	if os.Geteuid() != 0 {
		testjob.Unavailable(t, "a mount namespace needs root")
	}
	const script = `mount -t tmpfs none /sys/class && mkdir -p /sys/class/cxi/cxi0 /sys/class/net && exec "$@"`
	job.Command = slices.Concat([]string{"unshare", "--mount", "sh", "-c", script, "sh"}, job.Command)
	return withoutSwitches(job)
}

// Each library is asked what it has read.
func TestJobRegistrationCachesAreOff(t *testing.T) {
	if testjob.IsRank() {
		must(mpi.Init())
		if get(mpi.Library()).ABI == "Open MPI" {
			require.Zero(t, mpi.LeavePinned())
		}
		must(mpi.Finalize())
		return
	}
	testjob.Each(t, func(t *testing.T, l testjob.Launcher) {
		out := l.MustRun(t, withoutSwitches(testjob.Self(t, 1, "UCX_LOG_LEVEL=info", "UCX_TLS=self,sm")))
		if !l.OpenMPI {
			require.Regexp(t, `UCX_\* env variables?:.* UCX_RCACHE_ENABLE=n`, out)
			require.NotContains(t, out, "unused env")
		}
		if strings.HasPrefix(l.Name, "mpich-5") {
			job := testjob.Self(t, 1, "MPIR_CVAR_CH4_NETMOD=ofi", "FI_PROVIDER=tcp", "FI_TCP_IFACE=lo", "FI_LOG_LEVEL=info")
			require.Contains(t, l.MustRun(t, withoutSwitches(job)), "mr_cache_max_count=0")
		}
	})
}

func TestJobRegistrationCachesOfOldUCXAreOff(t *testing.T) {
	if testjob.IsRank() {
		must(mpi.Init())
		require.Equal(t, "direct", os.Getenv("UCX_IB_REG_METHODS"))
		must(mpi.Finalize())
		return
	}
	testjob.Each(t, func(t *testing.T, l testjob.Launcher) {
		require.NotContains(t, l.MustRun(t, withCard(t, testjob.Self(t, 1, "UCX_TLS=self,sm"))), "WARN")
	})
}

func TestJobRegistrationCacheStaysAsTheUserSetIt(t *testing.T) {
	job := testjob.Self(t, 3, "UCX_RCACHE_ENABLE=try", "OMPI_MCA_opal_leave_pinned=1")
	testjob.OnRanksOfEach(t, withoutSwitches(job), func() {
		must(mpi.Init())
		require.Equal(t, "try", os.Getenv("UCX_RCACHE_ENABLE"))
		require.Empty(t, os.Getenv("OMPI_MCA_mpi_leave_pinned"))

		// The package's own working memory then lies outside Go's heap.
		c, buf := get(mpi.World().Dup()), get(mpi.AllocMem[int16](30_000))
		for i := range buf {
			buf[i] = int16(i % 1000)
		}
		must(mpi.Allreduce(c, buf, buf, mpi.Sum))
		require.Positive(t, scratch.StagingInUse())
		must(wait(mpi.Iallreduce(c, buf, buf, mpi.Sum)))
		for i, x := range buf {
			require.Equal(t, int16(i%1000*9), x)
		}
		must(c.Free())
		require.Zero(t, scratch.StagingInUse())
		must(mpi.FreeMem(buf))
		must(mpi.Finalize())
	})
}

func allocationError[T any](n int) error {
	_, err := mpi.AllocMem[T](n)
	return err
}

func TestAllocMem(t *testing.T) {
	world, rank, _, left, right := place()
	const n = 100_000
	dst, src := get(mpi.AllocMem[int32](n)), get(mpi.AllocMem[int32](n))
	require.True(t, slices.Equal(make([]int32, n), dst))
	copy(src, series(rank, n))
	r := get(mpi.Irecv(world, dst, left, 0))
	must(mpi.Send(world, src, right, 0))
	get(r.Wait())
	require.True(t, slices.Equal(series(left, n), dst))

	require.ErrorContains(t, mpi.FreeMem(dst[1:]), "does not start where")
	require.ErrorContains(t, mpi.FreeMem(make([]int32, 4)), "does not start where")
	require.NoError(t, mpi.FreeMem(dst[:0]))
	require.NoError(t, mpi.FreeMem(src))
	require.ErrorIs(t, mpi.FreeMem(src), mpi.ErrFreed)

	require.NoError(t, mpi.FreeMem(get(mpi.AllocMem[int32](0))))
	require.ErrorContains(t, allocationError[int32](-1), "cannot allocate -1")
	require.ErrorContains(t, allocationError[int32](math.MaxInt), "cannot allocate")
	require.ErrorContains(t, allocationError[*int](1), "pointer")
	require.Error(t, allocationError[byte](1<<60))
}
