package launcher

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/proc"
)

// A RankError says how a rank failed.
type RankError struct {
	Rank     int
	Host     string
	ExitCode int            // as a shell gives it: 128 plus the number for a signal
	Signal   syscall.Signal // 0 if the rank exited
	Message  string         // the rank's own account, if it gave one
	Lost     int            // a rank that it had lost before it failed, or -1
	Log      string         // the file with its output, if there is one
}

func (f *RankError) Error() string {
	text := fmt.Sprintf("rank %d (%s) exited with code %d", f.Rank, f.Host, f.ExitCode)
	if f.Signal != 0 {
		text = fmt.Sprintf("rank %d (%s) was ended by %s (%v)", f.Rank, f.Host, SignalName(f.Signal), f.Signal)
	}
	if f.Signal == syscall.SIGKILL {
		text += ", as when memory runs out"
	}
	if f.Lost >= 0 {
		text += fmt.Sprintf(" after it lost rank %d", f.Lost)
	}
	if f.Log != "" {
		text += "; its output is in " + f.Log
	}
	if f.Message != "" {
		text += ": " + f.Message
	}
	return text
}

// A SettingError says that a job did not start because it was described wrongly.
type SettingError struct{ Err error }

func (e *SettingError) Error() string { return e.Err.Error() }
func (e *SettingError) Unwrap() error { return e.Err }

// SignalName returns a name such as SIGTERM.
func SignalName(sig syscall.Signal) string {
	if name := unix.SignalName(sig); name != "" {
		return name
	}
	return fmt.Sprint("signal ", int(sig))
}

// Cause picks, from failures in the order in which they were seen, the one that
// brought the others about. It returns nil if there are none.
func Cause(failures []*RankError) *RankError {
	for _, original := range []func(*RankError) bool{
		// A large process takes long to die, and its peers may be quicker.
		func(f *RankError) bool { return f.Signal == syscall.SIGKILL },
		func(f *RankError) bool { return f.Lost < 0 },
		func(f *RankError) bool {
			return !slices.ContainsFunc(failures, func(other *RankError) bool { return other.Rank == f.Lost })
		},
		func(*RankError) bool { return true },
	} {
		if i := slices.IndexFunc(failures, original); i >= 0 {
			return failures[i]
		}
	}
	return nil
}

// failure describes how p ended, or returns nil if it succeeded.
func (s *supervisor) failure(p *process) *RankError {
	state := p.cmd.ProcessState
	if state != nil && state.Success() {
		return nil
	}
	said := s.reports.Read(p.rank)
	f := &RankError{Rank: p.rank, Host: proc.Hostname(), ExitCode: 1, Message: said.Text, Lost: said.Lost}
	f.Log = cmp.Or(s.route(p.rank, stderr).path, s.route(p.rank, stdout).path)
	if state == nil {
		f.Message = "its exit status is unknown, because this program ignores SIGCHLD or waits for all children"
	} else if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		f.Signal, f.ExitCode = status.Signal(), 128+int(status.Signal())
	} else {
		f.ExitCode = status.ExitStatus()
	}
	if len(s.failures) == 0 && s.outOfTasks(f) {
		f.Message = "it may have been refused a thread or a process: " + tasksRemedy()
	}
	return f
}
