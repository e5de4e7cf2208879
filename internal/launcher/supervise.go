package launcher

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/internal/launcher/exitreport"
	"github.com/lockstep/lockstep/internal/proc/limits"
)

const (
	// patience is how long a rank that a failed peer has lost gets to end by itself,
	// so that its own exit code is reported.
	patience = time.Second
	// linger is how long the children of ranks that all succeeded get to finish.
	linger = time.Second
)

// A Job is the ranks First to First+Count-1.
type Job struct {
	Command      []string
	Dir          string
	First, Count int
	Env          func(rank int) []string

	Stdin          *os.File // for rank 0; may be nil
	Stdout, Stderr io.Writer
	OutputLock     *sync.Mutex // is held while either is written; may be nil
	Tag            bool        // start each line with its rank
	LogDir         string      // if set, a file there takes each rank's output
	AppendLogs     bool
	Logs           *Logs  // if set, it says which output goes to LogDir
	Role           string // for the prefix of Logs

	Grace    time.Duration    // between TERM and KILL
	Signals  <-chan os.Signal // are passed on; may be nil
	Stopping func()           // is called when the job begins to stop; may be nil

	// Exited, unless nil, decides what follows from each exit. f is nil for a rank that succeeded.
	Exited func(rank int, f *RankError) Verdict
}

// ErrKilled is the result of a job that a second SIGINT ended.
var ErrKilled = errors.New("the ranks were killed after a second SIGINT")

type supervisor struct {
	Job
	reports      *exitreport.Collector
	sinks        []*sink
	logSinks     []*sink  // of the files that relays write
	duplicates   [2]*sink // those of them for Logs.Duplicate
	relaying     sync.WaitGroup
	processes    []*process
	events       chan event
	watching     context.Context // ends when the ranks' groups need no more watching
	stopWatching context.CancelFunc

	failures    []*RankError
	stopAt      <-chan time.Time
	killAt      <-chan time.Time
	stopping    bool
	terminated  time.Time // when the ranks last had TERM
	killed      bool
	interrupted time.Time

	freeTasks, refusedTasks int // before the ranks started
}

// Run runs job to its end. If a rank fails the error is a *RankError. If ctx ends
// first, the ranks are stopped and the error is its cause.
func Run(ctx context.Context, job Job) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	reports, err := exitreport.NewCollector()
	if err != nil {
		return err
	}
	defer reports.Close() //nolint:errcheck // it is only memory
	s := &supervisor{
		Job: job, reports: reports, sinks: newSinks(job),
		events:    make(chan event, 2*job.Count),
		freeTasks: limits.Tasks().Free(), refusedTasks: limits.RefusedTasks(),
	}
	allowThreads(job.Count)
	s.watching, s.stopWatching = context.WithCancel(context.Background())
	runtime.LockOSThread() // see start
	defer runtime.UnlockOSThread()
	for rank := job.First; rank < job.First+job.Count; rank++ {
		var p *process
		if p, err = s.start(rank); err != nil {
			s.stop()
			break
		}
		s.processes = append(s.processes, p)
	}
	canceled := s.wait(ctx)
	lostOutput := s.finish()

	switch cause := Cause(s.failures); {
	case err != nil:
		return err
	case cause != nil:
		return cause
	case canceled:
		return context.Cause(ctx)
	case s.killed && !s.stopping:
		return ErrKilled
	}
	return lostOutput
}

// wait returns when all ranks have exited, and their children have too or have had
// their time. It reports whether ctx stopped them.
func (s *supervisor) wait(ctx context.Context) (canceled bool) {
	done := ctx.Done()
	var leaveAt <-chan time.Time
	for running, groups := len(s.processes), len(s.processes); groups > 0 && (running > 0 || !s.killed) || s.patient(); {
		select {
		case e := <-s.events:
			if e.gone {
				e.process.gone = true
				groups--
				break
			}
			if s.judge(e.process) {
				groups++
				break
			}
			running--
			if running == 0 && !s.stopping && s.terminated.IsZero() && len(s.failures) == 0 {
				leaveAt, done = time.After(linger), nil
			} else if running == 0 && !s.patient() {
				s.stop()
			}
		case <-done:
			canceled, done = running > 0, nil
			s.stop()
		case sig := <-s.Signals:
			s.forward(sig.(syscall.Signal))
		case <-s.stopAt:
			s.stop()
		case <-s.killAt:
			s.kill()
		case <-leaveAt:
			return canceled
		}
	}
	return canceled
}

// patient reports whether a rank that was lost, perhaps on another node, still has time.
func (s *supervisor) patient() bool { return s.stopAt != nil && !s.stopping }

func (s *supervisor) exited(f *RankError) {
	if f != nil && s.counts(f) {
		s.failures = append(s.failures, f)
	}
	if len(s.failures) == 0 || s.stopping {
		return
	}
	lost := Cause(s.failures).Lost
	if lost < 0 || slices.ContainsFunc(s.processes, func(p *process) bool { return p.rank == lost && p.exited }) {
		s.stop()
	} else if s.stopAt == nil {
		s.stopAt = time.After(patience)
	}
}

// counts reports whether f is the rank's own failure, and not its answer to our signals.
func (s *supervisor) counts(f *RankError) bool {
	switch {
	case f.Signal == syscall.SIGKILL:
		return !s.killed
	case !s.stopping:
		return true
	}
	return f.Signal != syscall.SIGTERM && slices.ContainsFunc(s.failures, func(peer *RankError) bool { return peer.Lost == f.Rank })
}

func (s *supervisor) stop() {
	if s.stopping {
		return
	}
	s.stopping, s.killAt = true, time.After(s.Grace)
	if s.terminated.IsZero() { // to many programs a second one means "at once"
		s.forward(syscall.SIGTERM)
	}
	if s.Stopping != nil {
		s.Stopping()
	}
}

func (s *supervisor) kill() {
	s.killed = true
	s.signal(syscall.SIGKILL)
}

// finish kills what the ranks have left running, and passes on the last of the output.
func (s *supervisor) finish() error {
	s.signal(syscall.SIGKILL)
	s.stopWatching()
	for _, p := range s.processes {
		p.release()
	}
	flushed := make(chan error, 1)
	go func() {
		s.relaying.Wait()
		var errs []error
		for i, to := range s.sinks {
			// The report of a failure follows on standard error.
			errs = append(errs, to.close(s.stopping && i == len(s.sinks)-1))
		}
		for _, to := range s.logSinks {
			errs = append(errs, to.close(false), to.w.(io.Closer).Close())
		}
		flushed <- errors.Join(errs...)
	}()
	for {
		select {
		case err := <-flushed:
			if err != nil {
				return fmt.Errorf("the ranks finished, but some of their output is lost: %w", err)
			}
			return nil
		case sig := <-s.Signals:
			if !Ends(sig) {
				break
			}
			select {
			case <-flushed:
				return nil
			case <-time.After(linger):
				return errors.New("the ranks finished, but nothing reads their output")
			}
		}
	}
}
