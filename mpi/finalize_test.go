package mpi_test

import (
	"slices"
	"testing"
	"time"

	"github.com/lockstep/lockstep/internal/testing/testjob"
	"github.com/lockstep/lockstep/mpi"
)

// Over TCP, MPICH 4.0 could hang in MPI_Finalize if a rank had sent to a peer that never sent to it.
// About every second job of this kind did.
func TestJobFinalizeAfterOneWayTraffic(t *testing.T) {
	body := func() {
		must(mpi.Init())
		world, rank, size, _, _ := place()
		for distance := 1; distance < size/2; distance++ {
			get(mpi.Sendrecv(world, make([]int32, 1), (rank-distance+size)%size, 1, []int32{1}, (rank+distance)%size, 1))
		}
		must(mpi.Finalize())
	}
	job := testjob.Self(t, 8, "UCX_TLS=tcp", "UCX_NET_DEVICES=lo", "MPIR_CVAR_NOLOCAL=1")
	job.Timeout = 30 * time.Second
	if testjob.IsRank() {
		testjob.Launcher{}.OnRanks(t, job, body)
		return
	}
	launchers := testjob.Launchers(t)
	hydra := slices.IndexFunc(launchers, func(l testjob.Launcher) bool { return !l.OpenMPI })
	if hydra < 0 {
		testjob.Unavailable(t, "it needs MPICH")
	}
	for range 5 {
		launchers[hydra].OnRanks(t, job, body)
	}
}
