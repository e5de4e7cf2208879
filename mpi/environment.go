package mpi

import (
	"errors"
	"time"
)

var (
	mpiGetVersion       = declare("MPI_Get_version")
	mpiGetProcessorName = declare("MPI_Get_processor_name")
)

// LibraryVersion returns the library's description of itself, which may be
// several lines. Before [Init] it loads the library, without starting it.
//
// It is MPI_Get_library_version.
func LibraryVersion() (string, error) {
	lifecycle.Lock()
	defer lifecycle.Unlock()
	job, err := detectLauncher()
	if err == nil {
		err = load(job)
	}
	return library.version, named("LibraryVersion", err)
}

// A LibraryInfo says which MPI library a process uses.
type LibraryInfo struct {
	Name string // such as "Open MPI v4.1.4"
	ABI  string // "Open MPI", "MPICH" or "standard"
	Path string
}

// Library says which library this process uses. Before [Init] it loads the library,
// without starting it.
func Library() (LibraryInfo, error) {
	if _, err := LibraryVersion(); err != nil {
		return LibraryInfo{}, named("Library", errors.Unwrap(err))
	}
	abi := map[family]string{openMPI: "Open MPI", mpich: "MPICH", standard: "standard"}[library.family]
	return LibraryInfo{libraryName(), abi, library.path}, nil
}

// Version returns the version of the standard that the running library follows.
//
// It is MPI_Get_version.
func Version() (major, minor int, err error) {
	var a, b int32
	err = mpiGetVersion.call(ref(&a), ref(&b))
	return int(a), int(b), named("Version", err)
}

// ProcessorName returns the name of this rank's host.
//
// It is MPI_Get_processor_name.
func ProcessorName() (string, error) {
	name := make([]byte, maxText)
	var length int32
	err := mpiGetProcessorName.call(out(name), ref(&length))
	return goString(name), named("ProcessorName", err)
}

// QueryThread returns the thread level in force, or 0 before [Init].
func QueryThread() ThreadLevel {
	if !Initialized() {
		return 0
	}
	return session.level
}

// MaxTag returns the largest tag, which is at least 32767, or 0 before [Init].
//
// It is the attribute MPI_TAG_UB.
func MaxTag() int {
	if !Initialized() {
		return 0
	}
	return session.maxTag
}

var epoch = time.Now()

// Wtime returns the seconds since this process started, on a clock that never
// goes back. The clocks of different ranks do not agree.
//
// It stands for MPI_Wtime, and also works before [Init] and after [Finalize].
func Wtime() float64 { return time.Since(epoch).Seconds() }
