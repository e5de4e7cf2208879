package testjob

import (
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"
)

// Start starts job and returns the launcher's process, or under the zero Launcher the only
// rank's. For Direct there is the function Start.
func (l Launcher) Start(t testing.TB, job Job) *Process {
	t.Helper()
	words, env := l.command(t, job)
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Env = slices.Concat(os.Environ(), env, job.variables())
	p := start(t, cmd, job.timeout())
	t.Cleanup(func() { // before start's SIGKILL, which would orphan the ranks
		_ = p.Signal(syscall.SIGTERM) // it has usually ended
		select {
		case <-p.ended:
		case <-time.After(10 * time.Second):
		}
	})
	return p
}
