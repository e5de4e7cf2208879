package mpi

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist/cluster"
)

func TestNoLibraryListsWhatWasTried(t *testing.T) {
	_, err := openFirst([]string{"libabsent.so.40", "libm.so.6"})
	for _, want := range []string{"install Open MPI or MPICH", "LOCKSTEP_MPI_LIBRARY", "libabsent.so.40: cannot open", "libm.so.6: not an MPI library"} {
		require.ErrorContains(t, err, want)
	}
}

func TestSlurmPicksByProtocol(t *testing.T) {
	job := cluster.Placement{Launcher: cluster.Slurm, Size: 2, PMI: true}
	t.Setenv("PMI_RANK", "0")
	require.Equal(t, "libmpich.so.12", filepath.Base(candidates(job)[0]))
	t.Setenv("PMI_RANK", "")
	t.Setenv("PMIX_RANK", "0")
	require.Equal(t, "libmpi.so.40", filepath.Base(candidates(job)[0]))
}

func TestMismatchSaysWhyTheLaunchersLibraryWasPassedOver(t *testing.T) {
	defer func(old error) { library.passedOver = old }(library.passedOver)
	library.passedOver = nil
	broken := filepath.Join(t.TempDir(), "libmpi.so.40")
	require.NoError(t, os.WriteFile(broken, nil, 0o600))
	_, err := openFirst([]string{broken})
	require.Error(t, err)
	require.Regexp(t, "libmpi.so.40 would not load .*file too short.*LD_LIBRARY_PATH", mismatch(cluster.Placement{}, "is alone"))
}
