package mpi_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
	"github.com/lockstep/lockstep/mpi"
)

// buildVendor compiles testdata/vendor.c to path.
func buildVendor(t *testing.T, path, define string) string {
	t.Helper()
	if _, err := exec.LookPath("mpicc.mpich"); err != nil {
		testjob.Unavailable(t, "it needs mpicc.mpich")
	}
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	out, err := exec.CommandContext(t.Context(), "mpicc.mpich", "-shared", "-fPIC", "-Wl,--no-as-needed", define, "-o", path, "testdata/vendor.c").CombinedOutput()
	require.NoError(t, err, "%s", out)
	return path
}

func TestJobOnAVendorsLibrary(t *testing.T) {
	if testjob.IsRank() {
		if err := mpi.Init(); err != nil {
			fmt.Println(err)
			return
		}
		fmt.Println("started on", get(mpi.Library()).Path, "with GPU support", os.Getenv("MPICH_GPU_SUPPORT_ENABLED"))
		require.NoError(t, mpi.Finalize())
		return
	}
	start := func(env ...string) string { return testjob.Launcher{}.MustRun(t, testjob.Self(t, 1, env...)) }

	root := t.TempDir()
	prefix := filepath.Join(root, "ofi", "gnu", "12.3")
	cray := buildVendor(t, filepath.Join(prefix, "lib", "libmpi_gnu_123.so.12"), `-DVERSION="MPI VERSION    : CRAY MPICH version 8.1.28.29"`)
	onCray := []string{"MPICH_DIR=" + prefix, "MPICH_GPU_SUPPORT_ENABLED=1", "PALS_RANKID=0", "LD_LIBRARY_PATH="}
	out := start(onCray...)
	require.Contains(t, out, "started on "+cray+" with GPU support 0")
	require.Contains(t, out, "MPICH_GPU_SUPPORT_ENABLED is turned off")
	buildVendor(t, filepath.Join(root, "gtl", "lib", "libmpi_gtl_hsa.so.0"), "-DGTL")
	require.Contains(t, start(onCray...), "started on "+cray+" with GPU support 1")

	mvapich := buildVendor(t, filepath.Join(root, "libmpi.so.12"), `-DVERSION="MVAPICH2 Version      : 2.3.7"`)
	require.Contains(t, start("LOCKSTEP_MPI_LIBRARY="+mvapich), "started on "+mvapich)
	require.Contains(t, start("LOCKSTEP_MPI_LIBRARY="+mvapich, "MV2_ENABLE_AFFINITY=1"), "does not grant ThreadMultiple; set MV2_ENABLE_AFFINITY=0")
}
