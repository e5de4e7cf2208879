package suite

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist/disttest"
	"github.com/lockstep/lockstep/mpi"
)

func TestCommSizes(t *testing.T) {
	for _, ranks := range []int{3, 1} {
		disttest.RunMPI(t, ranks, func(t *testing.T, comm *mpi.Comm) {
			sum := []int{1}
			require.NoError(t, mpi.Allreduce(comm, sum, sum, mpi.Sum))
			require.Equal(t, []int{ranks, ranks}, append(sum, comm.Size()))
		})
	}
}

func TestCommIsChecked(t *testing.T) {
	disttest.RunMPI(t, 2, func(t *testing.T, comm *mpi.Comm) {
		x := []int{1}
		require.ErrorContains(t, mpi.Allreduce(comm, x, x, []mpi.Op{mpi.Sum, mpi.Max}[comm.Rank()]), "differ")
	})
}

func TestCommWrongAnswer(t *testing.T) {
	disttest.RunMPI(t, 3, func(t *testing.T, comm *mpi.Comm) {
		require.NoError(t, comm.Barrier())
		require.NotEqual(t, 2, comm.Rank(), "after the last call")
	})
}

func TestCommGoesOn(t *testing.T) {
	disttest.RunMPI(t, 2, func(t *testing.T, comm *mpi.Comm) { require.NoError(t, comm.Barrier()) })
}

func TestStrandedRanks(t *testing.T) {
	disttest.RunMPI(t, 3, func(t *testing.T, comm *mpi.Comm) {
		require.NotEqual(t, 1, comm.Rank(), "before the barrier")
		require.NoError(t, comm.Barrier())
	})
}
