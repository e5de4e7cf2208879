package mpi

import (
	"fmt"
	"log"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/proc/launched"
	"github.com/lockstep/lockstep/internal/settings/env"
	"github.com/lockstep/lockstep/mpi"
)

// Root is the rank of the first process.
const Root int = 0

// LogErrors says whether errors are also written to the standard logger.
var LogErrors = true

func logged(err error) error {
	if err != nil && LogErrors {
		log.Println(err)
	}
	return err
}

// Init starts MPI, or ends the program with the reason why it cannot.
func Init() {
	if err := start(); err != nil {
		log.Fatal(err)
	}
}

// InitThreadSafe is Init with an error. After either, any goroutine may call.
func InitThreadSafe() error { return logged(start()) }

func start() error {
	if mpi.Initialized() && !mpi.Finalized() {
		return nil
	}
	job, err := launched.Find()
	if err == nil {
		err = launched.CheckAlone(job)
	}
	if err == nil && job.Launcher == cluster.None && env.MPILibrary.Get() == "" {
		if _, err := mpi.LibraryVersion(); err != nil {
			return nil //nolint:nilerr // a lone process can do without a library
		}
	}
	return mpi.Init()
}

// Finalize ends MPI, if it was started.
func Finalize() {
	if IsOn() {
		_ = logged(mpi.Finalize()) // the original has no result
	}
}

// IsOn reports whether MPI has been started. It stays true after Finalize.
func IsOn() bool { return mpi.Initialized() }

// WorldRank returns this process's rank, which is 0 before Init.
func WorldRank() int { return max(mpi.World().Rank(), 0) }

// WorldSize returns the number of processes, which is 1 before Init.
func WorldSize() int { return max(mpi.World().Size(), 1) }

// AllocN returns this process's share of n items, from start up to end. If they do
// not divide evenly it also returns an error, and the rest belong to nobody.
func AllocN(n int) (start, end int, err error) {
	share := n / WorldSize()
	if n < 0 || share*WorldSize() != n {
		err = fmt.Errorf("mpi: AllocN: %d items do not divide among %d processes; use a multiple of that", n, WorldSize())
	}
	return share * WorldRank(), share * (WorldRank() + 1), logged(err)
}
