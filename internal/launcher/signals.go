package launcher

import (
	"os"
	"os/signal"
	"syscall"
	"time"
)

// Notify returns a channel with the signals that a Job passes on and any others,
// and a function that ends the subscription.
func Notify(others ...os.Signal) (signals chan os.Signal, stop func()) {
	signals = make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTSTP, syscall.SIGCONT)
	for _, sig := range others {
		if sig != syscall.SIGHUP {
			signal.Notify(signals, sig)
		}
	}
	if !signal.Ignored(syscall.SIGHUP) { // under nohup the ranks inherit that
		signal.Notify(signals, syscall.SIGHUP)
	}
	// Without a subscriber, a write to a closed standard output would end this process.
	pipe := make(chan os.Signal, 1)
	signal.Notify(pipe, syscall.SIGPIPE)
	return signals, func() {
		signal.Stop(signals)
		signal.Stop(pipe)
	}
}

// Ends reports whether sig asks a job to end.
func Ends(sig os.Signal) bool {
	return sig == syscall.SIGINT || sig == syscall.SIGTERM || sig == syscall.SIGHUP || sig == syscall.SIGQUIT
}

// echo is the time within which a second SIGINT or SIGTERM is a copy of the first.
// timeout(1) sends one to its child and one to the group, and a program may also end
// its context on the signal.
const echo = 200 * time.Millisecond

// forward passes a signal on. It starts no clock, because a job that is pre-empted
// may need long for its checkpoint. A second Ctrl-C kills.
func (s *supervisor) forward(sig syscall.Signal) {
	switch {
	case sig == syscall.SIGINT && s.interrupted.IsZero():
		s.interrupted = time.Now()
	case sig == syscall.SIGINT:
		if time.Since(s.interrupted) > echo {
			s.kill()
		}
		return
	case sig == syscall.SIGTERM && time.Since(s.terminated) < echo:
		return
	case sig == syscall.SIGTERM:
		s.terminated = time.Now()
	}
	s.signal(sig)
	if sig == syscall.SIGTSTP {
		s.signal(syscall.SIGSTOP) // a rank in a session of its own ignores SIGTSTP
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	} else if Ends(sig) {
		s.signal(syscall.SIGCONT) // a rank that is stopped could not act on it
	}
}

func (s *supervisor) signal(sig syscall.Signal) {
	for _, p := range s.processes {
		p.signal(sig)
	}
}
