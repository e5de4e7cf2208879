package mpi

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/native/dl"
	"github.com/lockstep/lockstep/internal/native/signals"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// library is the loaded MPI library. It is written once, under lifecycle.
var library struct {
	dl.Library // zero if the host program loaded it
	loaded     bool
	path       string
	family     family
	version    string
	passedOver error // why the launcher's own library would not load
}

// process finds symbols as C code in this program would. That matters where a
// profiler wraps MPI's functions, or a host program has copies of its variables.
var process dl.Library

var (
	mpiAbiGetVersion     = declareOptional("MPI_Abi_get_version")
	mpiGetLibraryVersion = declare("MPI_Get_library_version")
	mpiGetElements       = declare("MPI_Get_elements_x")
)

// signature is in every MPI library, and in no tool that wraps one.
const signature = "PMPI_Init_thread"

// load makes the library that suits job callable. The caller holds lifecycle.
func load(job cluster.Placement) error {
	if library.loaded {
		return nil
	}
	if err := dl.Check(); err != nil {
		return err
	}
	if process.Symbol(signature) == 0 {
		allowOldUCXSwitches()
		err := signals.Keep(func() (err error) {
			library.Library, err = open(job)
			return err
		})
		if err != nil {
			return err
		}
	}
	library.path = process.FileOf(signature)
	for _, f := range functions {
		f.address = process.Symbol(f.name)
	}
	library.family = identify()
	for _, c := range constants {
		c.value = c.values[library.family]
		if library.family == openMPI && c.symbol != "" {
			c.value = int(process.Symbol(c.symbol))
			if c.value == 0 {
				return fmt.Errorf("%s has no %s; install Open MPI 4 or later", library.path, c.symbol)
			}
		}
	}
	version := make([]byte, maxText)
	var length int32
	if err := mpiGetLibraryVersion.ungated(out(version), ref(&length)); err != nil {
		return err
	}
	library.version = goString(version)
	library.loaded = true
	return nil
}

func open(job cluster.Placement) (dl.Library, error) {
	if path := env.MPILibrary.Get(); path != "" {
		lib, err := openMPILibrary(path)
		if err != nil {
			err = fmt.Errorf("%s=%s: %w; set it to the path of an MPI library, or unset it", env.MPILibrary, path, err)
		}
		return lib, err
	}
	return openFirst(candidates(job))
}

func openFirst(names []string) (dl.Library, error) {
	var tried strings.Builder
	for _, name := range names {
		lib, err := openMPILibrary(name)
		if err == nil {
			return lib, nil
		}
		if filepath.IsAbs(name) && library.passedOver == nil {
			library.passedOver = fmt.Errorf("%s would not load (%w)", name, err)
		}
		fmt.Fprintf(&tried, "\n\t%s: %s", name, strings.TrimPrefix(err.Error(), name+": "))
	}
	return dl.Library{}, fmt.Errorf("found no MPI library; install Open MPI or MPICH "+
		"(apt install openmpi-bin, or dnf install openmpi), or set %s to the path of one. Tried:%s", env.MPILibrary, &tried)
}

func openMPILibrary(name string) (dl.Library, error) {
	lib, err := dl.Open(name)
	if err == nil && lib.Symbol(signature) == 0 {
		return dl.Library{}, errors.Join(errors.New("not an MPI library"), lib.Close())
	}
	return lib, err
}

func identify() family {
	// MPICH 5's ordinary library has the function too, and reports -1.
	var major, minor int32
	if mpiAbiGetVersion.cross(true, nil, []arg{ref(&major), ref(&minor)}) == 0 && major >= 1 {
		return standard
	}
	if process.Symbol(commSelf.symbol) != 0 {
		return openMPI
	}
	return mpich
}

// isOpenMPI is also true of Open MPI behind the standard ABI.
func isOpenMPI() bool {
	return library.family == openMPI || strings.Contains(library.version, "Open MPI")
}

// checkLauncher refuses a library that cannot talk to the launcher. That must
// come before MPI_Init, which may end the process without saying why.
func checkLauncher(job cluster.Placement) error {
	if job.Size != 1 && (job.Launcher == cluster.OpenMPI && !isOpenMPI() || job.Launcher == cluster.Hydra && isOpenMPI()) {
		return mismatch(job, "is "+libraryName())
	}
	return nil
}

// checkWorld catches the other wrong libraries, in which each rank is alone.
func checkWorld(job cluster.Placement, size int) error {
	if job.Size > size || job.Rank >= size {
		return mismatch(job, fmt.Sprintf("(%s) sees a world of %d", libraryName(), size))
	}
	return nil
}

func mismatch(job cluster.Placement, fault string) error {
	remedy := "set " + string(env.MPILibrary) + " to the launcher's library"
	switch {
	case library.passedOver != nil:
		remedy = library.passedOver.Error() + ", so put the libraries that it needs first in LD_LIBRARY_PATH"
	case job.Launcher == cluster.Slurm:
		remedy = "use srun --mpi=pmix for Open MPI or --mpi=pmi2 for MPICH, or " + remedy
	case !job.PMI:
		remedy = "start MPI programs with mpirun or srun"
	}
	place := fmt.Sprint("rank ", job.Rank)
	if job.Size > 0 {
		place += fmt.Sprint(" of ", job.Size)
	}
	return fmt.Errorf("started by %s as %s, but %s %s; %s", job.Launcher, place, library.path, fault, remedy)
}

// libraryName is the start of the version text, such as "Open MPI v4.1.4".
func libraryName() string {
	line, _, _ := strings.Cut(library.version, "\n")
	line, _, _ = strings.Cut(line, ",")
	return strings.Join(strings.Fields(strings.Replace(line, "Version:", "", 1)), " ")
}
