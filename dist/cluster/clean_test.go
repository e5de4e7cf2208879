package cluster_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/testing/testjob"
	"github.com/lockstep/lockstep/mpi"
)

func TestCleanKeepsTuning(t *testing.T) {
	kept := strings.Fields(`PATH=/bin RANKING=1 OMPI_MCA_btl=self OMPI_ALLOW_RUN_AS_ROOT=1 PMIX_MCA_gds=hash
		MPIR_CVAR_DEBUG_SUMMARY=1 NCCL_DEBUG=INFO UCX_TLS=tcp LOCKSTEP_TIMEOUT=1s SLURM_JOB_ID=1 SLURM_CONF=/x`)
	environ := slices.Concat(strings.Fields("RANK=1 PMI_FD=5 PMIX_RANK=1 LOCKSTEP_STORE_TOKEN=x LOCKSTEP_INIT_METHOD=file:///x LOCKSTEP_EPITAPH=0"), kept)
	require.Equal(t, kept, cluster.Clean(environ))
	require.Equal(t, "RANK=1", environ[0])
	require.NotNil(t, cluster.Clean([]string{"RANK=1"}))
}

func TestChildOfARankIsAlone(t *testing.T) {
	const child = "LOCKSTEP_TEST_CHILD"
	job := testjob.Self(t, 2)
	testjob.OnRanksOfEach(t, job, func() {
		require.NoError(t, mpi.Init())
		switch {
		case os.Getenv(child) != "":
			require.Equal(t, 1, mpi.World().Size())
		case mpi.World().Rank() == 1:
			library, err := mpi.Library()
			require.NoError(t, err)
			cmd := exec.CommandContext(t.Context(), job.Command[0], job.Command[1:]...)
			cmd.Env = append(cluster.Clean(os.Environ()), child+"=1", "LOCKSTEP_MPI_LIBRARY="+library.Path)
			out, err := cmd.CombinedOutput()
			require.NoError(t, err, "%s", out)
		}
		require.NoError(t, mpi.Finalize())
	})
}
