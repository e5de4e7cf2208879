package launcher

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// A tether has the kernel kill a process group when this process ends, in whatever
// way. Pdeathsig alone would reach a rank but not its children.
//
// It is a pipe that is never used. Each end is set to signal the group when it
// becomes ready, with SIGKILL in place of SIGIO, and closing either end makes the
// other ready. The kernel refers to the group itself and not to its number, so a
// number that has been reused is safe.
type tether [2]int

func tie(group int) (tether, error) {
	var t tether
	if err := unix.Pipe2(t[:], unix.O_CLOEXEC); err != nil {
		return t, os.NewSyscallError("pipe2", err)
	}
	for _, end := range t {
		for _, call := range [][2]int{{unix.F_SETOWN, -group}, {unix.F_SETSIG, int(unix.SIGKILL)}, {unix.F_SETFL, unix.O_ASYNC}} {
			// Some sandboxes lack these calls. There Pdeathsig is all that we have.
			if _, err := unix.FcntlInt(uintptr(end), call[0], call[1]); err != nil {
				return t, nil //nolint:nilerr // see above
			}
		}
	}
	return t, nil
}

// cut frees the tether, which kills what is left of the group.
func (t tether) cut() error { return errors.Join(unix.Close(t[0]), unix.Close(t[1])) }
