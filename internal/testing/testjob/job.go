package testjob

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"
)

// A Job is a program to run as several ranks.
type Job struct {
	Ranks   int
	Command []string      // the program and its arguments
	Flags   []string      // for the launcher
	Env     []string      // added to this process's environment
	Timeout time.Duration // two minutes if zero

	Hosts     *Hosts // nil for this machine; see On
	Placement []int
}

func (job Job) timeout() time.Duration { return cmp.Or(job.Timeout, 2*time.Minute) }

// variables returns what every rank must find in its environment.
func (job Job) variables() []string {
	// The race detector's default pause of 1 s at exit would add up over many jobs.
	return append([]string{"GORACE=atexit_sleep_ms=0"}, job.Env...)
}

// A Result is what a finished job left.
type Result struct {
	Output   string // standard output and standard error
	ExitCode int
}

// Run runs job to its end. A job that outlasts its timeout fails the test.
func (l Launcher) Run(t testing.TB, job Job) Result {
	t.Helper()
	if l == Direct {
		return runDirect(t, job)
	}
	timeout := job.timeout()
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()

	words, env := l.command(t, job)
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Env = slices.Concat(os.Environ(), env, job.variables())
	// A launcher ends its ranks on SIGTERM; SIGKILL would orphan them.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	out, err := cmd.CombinedOutput()
	if ctx.Err() != nil {
		t.Fatalf("%v did not end within %v:\n%s", words, timeout, out)
	}
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		t.Fatalf("%v: %v\n%s", words, err, out)
	}
	return Result{Output: string(out), ExitCode: cmd.ProcessState.ExitCode()}
}

// MustRun runs a job that has to succeed, and returns its output.
func (l Launcher) MustRun(t testing.TB, job Job) string {
	t.Helper()
	r := l.Run(t, job)
	if r.ExitCode != 0 {
		t.Fatalf("%v ended with exit code %d:\n%s", job.Command, r.ExitCode, r.Output)
	}
	return r.Output
}
