package mpi

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/native/dl"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// prepareVendor does what a vendor's library needs before MPI_Init_thread, and what its
// compiler wrapper or its manual would have seen to in a C program.
func prepareVendor(job cluster.Placement, level ThreadLevel) {
	if variable := affinityVariable(); variable != "" && level == ThreadMultiple && os.Getenv(variable) == "" {
		_ = os.Setenv(variable, "0") // the name is valid
	}
	const gpuSupport = "MPICH_GPU_SUPPORT_ENABLED"
	wantsGPU, _ := env.ParseBool(os.Getenv(gpuSupport)) // what is unreadable is off
	if !wantsGPU || !strings.Contains(library.version, "CRAY MPICH") || loadGTL() {
		return
	}
	_ = os.Setenv(gpuSupport, "0")
	if job.Rank == 0 {
		slog.Warn("mpi: " + gpuSupport + " is turned off, as neither libmpi_gtl_cuda nor libmpi_gtl_hsa would load; " +
			"to pass device memory to MPI, put one of them and its GPU's runtime in LD_LIBRARY_PATH")
	}
}

// affinityVariable names the switch that must be 0 for MVAPICH 2 and 3 to grant MPI_THREAD_MULTIPLE.
func affinityVariable() string {
	switch {
	case strings.HasPrefix(library.version, "MVAPICH2"):
		return "MV2_ENABLE_AFFINITY"
	case strings.HasPrefix(libraryName(), "MVAPICH 3"):
		return "MVP_ENABLE_AFFINITY"
	}
	return ""
}

func errLevelRefused(level ThreadLevel) error {
	remedy := "ask for less with WithThreadLevel"
	if variable := affinityVariable(); variable != "" {
		remedy = "set " + variable + "=0, or " + remedy
	}
	return fmt.Errorf("%s does not grant %v; %s", library.path, level, remedy)
}

// loadGTL loads Cray's GPU transport layer. With GPU support on, Cray MPICH aborts without it.
// It lies in gtl/lib, some folders above the library, and loads only where its GPU's runtime is.
func loadGTL() bool {
	dirs := []string{""} // for the loader's own search
	path, _ := filepath.EvalSymlinks(library.path)
	for dir := filepath.Dir(path); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		dirs = append(dirs, filepath.Join(dir, "gtl", "lib"))
	}
	for _, dir := range dirs {
		for _, name := range []string{"libmpi_gtl_cuda.so.0", "libmpi_gtl_hsa.so.0", "libmpi_gtl_cuda.so", "libmpi_gtl_hsa.so"} {
			if _, err := dl.Open(filepath.Join(dir, name)); err == nil {
				return true
			}
		}
	}
	return false
}
