package launcher

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/proc/limits"
	"github.com/lockstep/lockstep/internal/proc/linux"
	"github.com/lockstep/lockstep/internal/proc/poll"
)

// A process is one rank, with the process group that it leads.
type process struct {
	rank        int
	cmd         *exec.Cmd
	deathSignal deathSignal
	relays      []*relay

	// These belong to the goroutine of Run.
	exited bool
	gone   bool // the group is empty, so its number may be anyone's
}

// An event says that a rank has exited, or afterwards that its group is empty.
type event struct {
	process *process
	gone    bool
}

// start starts a rank. Pdeathsig fires when the calling thread ends, so the caller
// must stay locked to it for as long as the rank runs.
func (s *supervisor) start(rank int) (*process, error) {
	p := &process{rank: rank, cmd: exec.Command(s.Command[0], s.Command[1:]...)}
	p.cmd.Dir = s.Dir
	p.cmd.Env = append(slices.Clip(s.Env(rank)), s.reports.Variable(rank))
	p.cmd.SysProcAttr = linux.DieWithParent(&syscall.SysProcAttr{Setpgid: true})
	if rank == 0 && s.Stdin != nil {
		p.cmd.Stdin = s.Stdin
		if isTerminal(s.Stdin) {
			// A background group of the terminal's own session would be stopped for reading it.
			p.cmd.SysProcAttr.Setpgid, p.cmd.SysProcAttr.Setsid = false, true
		}
	}
	files, err := s.connectOutput(p)
	if err == nil {
		p.cmd.Stdout, p.cmd.Stderr = files[0], files[len(files)-1]
		err = p.cmd.Start()
	}
	for _, f := range files {
		_ = f.Close() // the rank has its own copy
	}
	if err == nil {
		if p.deathSignal, err = armDeathSignal(p.cmd.Process.Pid); err != nil {
			p.signal(syscall.SIGKILL)
			_ = p.cmd.Wait() // it says that the rank was killed
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot start rank %d: %w%s", rank, err, startRemedy(err))
	}
	go p.watch(s.watching, s.events)
	return p, nil
}

// NotRunnable reports whether the kernel has refused to run a program that is there.
func NotRunnable(err error) bool {
	failed, ok := errors.AsType[*os.PathError](err)
	return ok && failed.Op == "fork/exec" &&
		(errors.Is(err, syscall.ENOEXEC) || errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.EACCES) || errors.Is(err, syscall.ETXTBSY))
}

func startRemedy(err error) string {
	switch {
	case limits.OutOfFiles(err):
		return "; " + limits.FilesRemedy(err) + ", or start fewer ranks"
	case errors.Is(err, syscall.EAGAIN):
		return "; " + tasksRemedy()
	case errors.Is(err, syscall.ENOEXEC):
		return "; is it built for this machine, or a script without a #! line?"
	case errors.Is(err, syscall.ENOENT) && NotRunnable(err):
		return "; if the program is there, its loader or the interpreter in its #! line is not, or that line ends in a carriage return"
	}
	return ""
}

func (p *process) watch(ctx context.Context, events chan<- event) {
	_ = p.cmd.Wait() // ProcessState has the outcome
	events <- event{process: p}
	// Nothing tells us when a grandchild ends. Most ranks leave none, and never wait here.
	g := group{id: p.cmd.Process.Pid}
	if poll.Until(ctx, func() bool { return !g.lives() }) == nil {
		events <- event{process: p, gone: true}
	}
}

func (p *process) signal(sig syscall.Signal) {
	if !p.gone {
		_ = unix.Kill(-p.cmd.Process.Pid, sig) // the group may have just ended
	}
}

func isTerminal(f *os.File) (is bool) {
	// Fd would make the file blocking.
	if conn, err := f.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { is = linux.IsTerminal(int(fd)) })
	}
	return is
}
