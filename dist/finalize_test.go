package dist_test

import (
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
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

// Each fault is rank 1's, and runs on all ranks just before Finalize.
var finalizeFaults = map[string]struct {
	fault func(t *testing.T, rank, pid int)
	want  string // in the others' error
}{
	"slow": {func(_ *testing.T, rank, _ int) {
		if rank == 1 {
			time.Sleep(10 * time.Second)
		}
	}, ""},
	"frozen before": {func(t *testing.T, rank, pid int) {
		if rank == 1 {
			time.Sleep(time.Second) // so that it has answered as one that is slow
			require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
			time.Sleep(time.Second)
		}
	}, "rank 1 (node2) gave no answer for 5s"},
	// It has sent its part of the barrier, so some rank goes on to MPI_Finalize.
	"frozen inside": {func(t *testing.T, rank, pid int) {
		if rank == 0 {
			time.Sleep(time.Second)
			require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
		}
	}, "rank 1 (node2) gave no answer for 5s"},
	"killed": {func(t *testing.T, rank, pid int) {
		if rank == 1 {
			require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
			time.Sleep(time.Hour)
		}
	}, "rank 1 (node2) has ended"},
	"cut off": {func(t *testing.T, rank, _ int) {
		if rank == 1 {
			setCable(t, "down")
			time.Sleep(time.Hour)
		}
	}, "the host of rank 1 (node2) has not answered"},
}

func finalizeWithFault(t *testing.T, name string, size int) {
	row := finalizeFaults[name]
	world, err := dist.Init(ctx, dist.WithTimeout(time.Second))
	require.NoError(t, err)
	require.Equal(t, "mpi", world.Backend())
	rank := world.Rank()
	pid, err := dist.BroadcastObject(control.WithoutTimeout(ctx), world, os.Getpid(), 1)
	require.NoError(t, err)
	meetInFiles(t, "ready", rank, size)
	row.fault(t, rank, pid)
	err = dist.Finalize()
	if row.want == "" {
		require.NoError(t, err)
		fmt.Print(survived)
		return
	}
	require.ErrorContains(t, err, row.want)
	fmt.Print(survived)
	meetInFiles(t, "done", rank, size-1)
	if rank == 0 { // so that the launcher can end the job
		setCable(t, "up")
		time.Sleep(500 * time.Millisecond) // for it to pass the output on
		if name != "killed" {
			require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
		}
	}
	meetInFiles(t, "flushed", rank, size-1)
	syscall.Exit(1)
}

func TestFinalizeUnderMPIWaitsOnlyForRanksThatLive(t *testing.T) {
	testjob.OnlyInCI(t)
	var wg sync.WaitGroup // the jobs mostly wait
	defer wg.Wait()
	for name, row := range finalizeFaults {
		for library, size := range map[string]int{"openmpi": 2, "mpich": 3} {
			run := func(t *testing.T) {
				if testjob.IsRank() {
					finalizeWithFault(t, name, size)
					return
				}
				hosts := testjob.NewHosts(t, size)
				job := testjob.Self(t, size, cableVariable+"="+operateCable(t, hosts))
				launcher := mpirun(library == "openmpi")
				if name == "killed" { // mpirun would end the job first
					launcher = srun(map[string]string{"openmpi": "pmix", "mpich": "pmi2"}[library])
				}
				r := launcher(t, hosts).Run(t, job.On(hosts))
				healthy := size
				if row.want != "" {
					healthy--
				}
				require.Equal(t, healthy, strings.Count(r.Output, survived), r.Output)
			}
			wg.Go(func() { t.Run(name+" on "+library, run) })
		}
	}
}
