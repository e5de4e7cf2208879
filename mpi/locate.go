package mpi

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/proc"
)

// A lineage is Open MPI or MPICH, with the libraries that vendors derive from it.
type lineage struct {
	names []string // for the loader to search
	// installed are further names that count only in a known folder: as bare names they
	// could be anything.
	installed []string
	programs  []string // its launchers and their daemons
}

var (
	openMPILineage = lineage{
		names:    []string{"libmpi.so.40", "libmpi_ibm.so.3"},
		programs: []string{"orterun", "orted", "prte", "prted", "prterun"},
	}
	mpichLineage = lineage{
		names:     []string{"libmpich.so.12", "libmpi.so.12", "libmpi_cray.so.12"},
		installed: []string{"libmpi_gnu*.so.12", "libmpich.so"}, // Cray's for each version of GCC, and MVAPICH 4's
		programs:  []string{"hydra_pmi_proxy", "mpiexec.hydra"},
	}
	otherNames = []string{"libmpi_abi.so.1", "libmpi_abi.so.0", "libmpi.so"}
)

// candidates lists the libraries to try, best first. Paths come before bare
// names, because Open MPI 4 and 5 share a soname.
func candidates(job cluster.Placement) []string {
	onlyPMIx := os.Getenv("PMIX_RANK") != "" && os.Getenv("PMI_RANK") == ""
	var found []string
	// Under srun and its like, Open MPI speaks PMIx and MPICH speaks PMI.
	switch {
	case job.Launcher == cluster.OpenMPI:
		own := openMPILineage.in(os.Getenv("OMPI_LIBDIR_LOC"))
		found = slices.Concat(own, openMPILineage.besideAncestor(), openMPILineage.names)
	case job.Launcher == cluster.Hydra:
		found = slices.Concat(mpichLineage.besideAncestor(), mpichLineage.names)
	case job.PMI && onlyPMIx && os.Getenv("PALS_RANKID") == "":
		found = slices.Concat(openMPILineage.besideAncestor(), openMPILineage.anywhere(), mpichLineage.anywhere())
	case job.PMI && (job.Launcher != cluster.Slurm || os.Getenv("PMI_RANK") != "" || os.Getenv("PALS_RANKID") != ""):
		found = slices.Concat(mpichLineage.anywhere(), openMPILineage.anywhere())
	default:
		mpirun, first, second := inPath("mpirun"), openMPILineage, mpichLineage
		if slices.Contains(mpichLineage.programs, filepath.Base(mpirun)) {
			first, second = second, first
		}
		found = slices.Concat(first.beside(mpirun), second.beside(mpirun), first.anywhere(), second.anywhere())
	}
	var distinct []string
	for _, name := range slices.Concat(found, otherNames) {
		if !slices.Contains(distinct, name) {
			distinct = append(distinct, name)
		}
	}
	return distinct
}

// anywhere looks where environment modules put a library. Some set LD_LIBRARY_PATH, Cray's
// set MPICH_DIR, and Spack's only PATH.
func (l lineage) anywhere() []string {
	paths := l.in(filepath.SplitList(os.Getenv("LD_LIBRARY_PATH"))...)
	if prefix := os.Getenv("MPICH_DIR"); prefix != "" {
		paths = append(paths, l.in(filepath.Join(prefix, "lib"))...)
	}
	for _, program := range []string{"mpirun", "mpiexec", "mpicc"} {
		paths = append(paths, l.beside(inPath(program))...)
	}
	return append(paths, l.names...)
}

// inPath returns the file that a command's name stands for, or "".
func inPath(command string) string {
	link, _ := exec.LookPath(command)
	program, _ := filepath.EvalSymlinks(link)
	return program
}

// besideAncestor looks where the nearest launcher among this process's
// ancestors is installed. Shells and "go run" may sit in between.
func (l lineage) besideAncestor() []string {
	for pid := range proc.Ancestors() {
		program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)) // another user's is unreadable
		if slices.Contains(l.programs, filepath.Base(program)) {
			return l.beside(program)
		}
	}
	return nil
}

// beside looks under the prefix whose bin directory holds program.
func (l lineage) beside(program string) []string {
	if !filepath.IsAbs(program) {
		return nil
	}
	prefix := filepath.Dir(filepath.Dir(program))
	multiarch := map[string]string{"amd64": "x86_64-linux-gnu", "arm64": "aarch64-linux-gnu"}[runtime.GOARCH]
	var dirs []string
	for _, dir := range []string{"lib/" + multiarch, "lib64", "lib", "lib/release"} {
		dirs = append(dirs, filepath.Join(prefix, dir))
	}
	return l.in(dirs...)
}

// in returns the lineage's libraries that are in dirs.
func (l lineage) in(dirs ...string) (paths []string) {
	for _, dir := range dirs {
		if dir == "" {
			continue
		}
		for _, name := range slices.Concat(l.names, l.installed) {
			matches, _ := fs.Glob(os.DirFS(dir), name) // the patterns are valid
			for _, match := range matches {
				paths = append(paths, filepath.Join(dir, match))
			}
		}
	}
	return paths
}
