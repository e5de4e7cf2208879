package mpi

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/native/mpigate"
	"github.com/lockstep/lockstep/internal/proc/linux"
	"github.com/lockstep/lockstep/internal/proc/poll"
)

var mpiAbort = declare("MPI_Abort")

// Abort ends every rank of the job, with code as the exit status. A code that the
// shell would see as 0 becomes 1. Any goroutine may call Abort, also while others
// are blocked in MPI. It returns only if c cannot be used.
//
// It is MPI_Abort.
func (c *Comm) Abort(code int) error {
	mpigate.Enter() // keeps the library loaded, whatever the thread level
	if err := c.usable(); err != nil {
		mpigate.Leave()
		return named("Abort", err)
	}
	code &= 0xff
	if code == 0 {
		code = 1
	}
	drainOutput()
	// Libraries differ on whether the abort of a part ends the whole.
	_ = mpiAbort.ungated(commWorld.arg(), word(code)) // if it fails or returns, exit all the same
	os.Exit(code)
	return nil
}

// drainOutput lets the launcher read what this rank has printed, as Hydra drops
// what is still in the pipes when it hears of an abort.
func drainOutput() {
	poll.For(time.Second, func() bool { return !hasUnread(unix.Stdout) && !hasUnread(unix.Stderr) })
	time.Sleep(10 * time.Millisecond) // for the launcher to pass it on
}

// hasUnread reports whether fd is a pipe with data in it.
func hasUnread(fd int) bool {
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFIFO {
		return false
	}
	return linux.Unread(fd) > 0
}

// Main calls [Init], then run, then [Finalize]. If any of them fails, or run
// panics, Main prints the reason and ends the whole job with a non-zero status.
func Main(run func(world *Comm) error) {
	if err := Init(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	world := World()
	defer func() {
		if value := recover(); value != nil {
			endJob(2, fmt.Sprintf("rank %d: panic: %v\n\n%s", world.rank, value, debug.Stack()))
		}
	}()
	err := run(world)
	if err == nil && !Finalized() {
		err = Finalize()
	}
	if err != nil {
		endJob(1, fmt.Sprintf("rank %d: %v", world.rank, err))
	}
}

func endJob(code int, reason string) {
	fmt.Fprintln(os.Stderr, reason)
	_ = World().Abort(code) // returns only after Finalize
	os.Exit(code)
}

// yieldToPanic leaves the ending to the runtime, which alone knows the panic's
// value, and to the launcher, as far as that can be relied on.
func yieldToPanic() error {
	switch session.job.Launcher {
	case cluster.Slurm: // it would let the other ranks wait for ever
		endJob(2, fmt.Sprintf("rank %d: panic\n\n%s", session.world.rank, debug.Stack()))
	case cluster.Hydra: // that of MPICH 5 can miss a rank's exit, but not its death by a signal
		debug.SetTraceback("crash")
		_ = unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}) // at worst there is a core file
	}
	return errors.New("skipped during a panic, because the other ranks would not join it; after a recover, call it from outside the deferred function")
}
