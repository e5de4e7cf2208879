package disttest

import (
	"cmp"
	"os"
	"testing"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/settings/env"
	"github.com/lockstep/lockstep/mpi"
)

// RunMPI is [Run] for code that is written on package mpi. comm has just the given number
// of ranks, also where the launcher has started more, so body must use it and not mpi.World.
// RunMPI frees it. MPI runs with LOCKSTEP_MPI_CHECK=1, unless that is set to 0 or TestMain has started it.
//
// Plain "go test" starts the ranks with the mpirun in PATH. The test is skipped if there is
// none, or if the launcher is not one of MPI's.
//
// Nothing can release a rank that waits in MPI for one that has failed. So the others have 5 s to
// leave body after a failure. If they do not, their job ends, and under a launcher the later tests fail.
func RunMPI(t *testing.T, ranks int, body func(t *testing.T, comm *mpi.Comm)) {
	t.Helper()
	r := newRequest(t, "RunMPI", ranks, body != nil, []dist.Option{dist.WithBackend("mpi")})
	r.mpiBody = body
	current.run(t, r)
}

// startMPI starts MPI with checking on and the timeout of a test, unless the variables say otherwise.
func startMPI() error {
	defer restoreEnv(os.Environ())
	setenv(env.MPICheck.Entry(cmp.Or(env.MPICheck.Get(), "1")), env.Timeout.Entry(cmp.Or(env.Timeout.Get(), defaultTimeout.String())))
	return mpi.Init()
}

// An mpirunError is how mpirun has ended.
type mpirunError struct{ error }
