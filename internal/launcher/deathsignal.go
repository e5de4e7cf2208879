package launcher

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// A deathSignal has the kernel kill a process group when this process ends, in whatever
// way. Pdeathsig alone would reach a rank but not its children.
//
// It is a pipe that is never used. Each end is set to signal the group when it
// becomes ready, with SIGKILL in place of SIGIO, and closing either end makes the
// other ready. The kernel refers to the group itself and not to its number, so a
// number that has been reused is safe.
type deathSignal [2]int

func armDeathSignal(group int) (deathSignal, error) {
	var pipe deathSignal
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return pipe, os.NewSyscallError("pipe2", err)
	}
	for _, end := range pipe {
		for _, call := range [][2]int{{unix.F_SETOWN, -group}, {unix.F_SETSIG, int(unix.SIGKILL)}, {unix.F_SETFL, unix.O_ASYNC}} {
			// Some sandboxes lack these calls. There Pdeathsig is all that we have.
			if _, err := unix.FcntlInt(uintptr(end), call[0], call[1]); err != nil {
				return pipe, nil //nolint:nilerr // see above
			}
		}
	}
	return pipe, nil
}

// close frees the pipe, which kills what is left of the group.
func (pipe deathSignal) close() error { return errors.Join(unix.Close(pipe[0]), unix.Close(pipe[1])) }
