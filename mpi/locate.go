package mpi

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"

	"github.com/lockstep/lockstep/dist/cluster"
)

var (
	openMPINames = []string{"libmpi.so.40"}
	mpichNames   = []string{"libmpich.so.12", "libmpi.so.12", "libmpi_cray.so.12"}
	otherNames   = []string{"libmpi_abi.so.1", "libmpi_abi.so.0", "libmpi.so"}

	openMPIPrograms = []string{"orterun", "orted", "prte", "prted", "prterun"}
	hydraPrograms   = []string{"hydra_pmi_proxy", "mpiexec.hydra"}
)

// candidates lists the libraries to try, best first. Paths come before bare
// names, because Open MPI 4 and 5 share a soname.
func candidates(job cluster.Placement) []string {
	var paths []string
	names := slices.Concat(openMPINames, mpichNames)
	switch job.Launcher {
	case cluster.OpenMPI:
		names = openMPINames
		if dir := os.Getenv("OMPI_LIBDIR_LOC"); dir != "" {
			paths = existing([]string{dir}, names)
		}
		paths = append(paths, besideAncestor(openMPIPrograms, names)...)
	case cluster.Hydra:
		names = mpichNames
		paths = besideAncestor(hydraPrograms, names)
	default:
		onlyPMIx := os.Getenv("PMIX_RANK") != "" && os.Getenv("PMI_RANK") == ""
		// Under srun, Open MPI speaks PMIx and MPICH speaks PMI.
		switch {
		case job.Launcher == cluster.PMILauncher && onlyPMIx:
			paths = besideAncestor(openMPIPrograms, openMPINames)
		case job.PMI && job.Launcher != cluster.Slurm, job.PMI && os.Getenv("PMI_RANK") != "":
			names = slices.Concat(mpichNames, openMPINames)
		case job.PMI && onlyPMIx:
		default:
			if mpirun, err := exec.LookPath("mpirun"); err == nil {
				if program, err := filepath.EvalSymlinks(mpirun); err == nil {
					if slices.Contains(hydraPrograms, filepath.Base(program)) {
						names = slices.Concat(mpichNames, openMPINames)
					}
					paths = beside(program, names)
				}
			}
		}
	}
	return slices.Concat(paths, names, otherNames)
}

// besideAncestor looks where the nearest of programs among this process's
// ancestors is installed. Shells and "go run" may sit in between.
func besideAncestor(programs, names []string) []string {
	for pid := os.Getppid(); pid > 0; {
		program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)) // another user's is unreadable
		if slices.Contains(programs, filepath.Base(program)) {
			return beside(program, names)
		}
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		if err != nil {
			break
		}
		pid = parentIn(stat)
	}
	return nil
}

// parentIn reads "pid (name) state parent ...", where the name may hold anything.
// It returns 0 if there is no parent.
func parentIn(stat []byte) int {
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) < 2 {
		return 0
	}
	parent, err := strconv.ParseUint(string(fields[1]), 10, 31)
	if err != nil {
		return 0
	}
	return int(parent)
}

// beside looks under the prefix whose bin directory holds program.
func beside(program string, names []string) []string {
	prefix := filepath.Dir(filepath.Dir(program))
	multiarch := map[string]string{"amd64": "x86_64-linux-gnu", "arm64": "aarch64-linux-gnu"}[runtime.GOARCH]
	var dirs []string
	for _, dir := range []string{"lib/" + multiarch, "lib64", "lib", "lib/release"} {
		dirs = append(dirs, filepath.Join(prefix, dir))
	}
	return existing(dirs, names)
}

func existing(dirs, names []string) (paths []string) {
	for _, name := range names {
		for _, dir := range dirs {
			path := filepath.Join(dir, name)
			if _, err := os.Stat(path); err == nil {
				paths = append(paths, path)
			}
		}
	}
	return paths
}
