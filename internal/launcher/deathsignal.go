package launcher

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/proc/linux"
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
	pipe, err := linux.Pipe()
	if err != nil {
		return pipe, err
	}
	for _, end := range pipe {
		if linux.SignalWhenReady(end, group, unix.SIGKILL) != nil {
			break // some sandboxes lack the calls, and there Pdeathsig is all that we have
		}
	}
	return pipe, nil //nolint:nilerr // see above
}

// close frees the pipe, which kills what is left of the group.
func (pipe deathSignal) close() error { return errors.Join(unix.Close(pipe[0]), unix.Close(pipe[1])) }
