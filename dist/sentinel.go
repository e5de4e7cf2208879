package dist

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/control/remote"
	"github.com/lockstep/lockstep/internal/control/trace"
	"github.com/lockstep/lockstep/internal/launcher/exitreport"
	"github.com/lockstep/lockstep/internal/proc"
)

const (
	traceVariable = "LOCKSTEP_TRACE"
	// roundEvery is how often the sentinel looks at the job.
	roundEvery = 200 * time.Millisecond
)

// A sentinel acts for a rank whatever its program is doing, and so also for one that
// is late. It prints the flight recorder, writes the trace out, and exits when Main on
// another rank has ended the job.
type sentinel struct {
	job      *job
	trace    *trace.Writer // nil unless LOCKSTEP_TRACE is set
	salvaged sync.Once
	stop     chan struct{}
	stopped  chan struct{}

	// mu guards the rest, and keeps the groups' tables mapped.
	mu     sync.Mutex
	agent  *remote.Agent
	groups []*observed // oldest first
	held   []byte      // flight records that wait for Main's message
	heldAt time.Time
}

// An observed is a group's table, as the control.Observer of its monitor.
type observed struct {
	control.StatusTable
	sentinel *sentinel
	group    *Group
	id       uint64
	monitor  *control.Monitor
	sighted  bool // it had a failure in the last round
	noted    bool // that has been dealt with
}

// openSentinel is part of the service group's call in Init.
func (j *job) openSentinel() (*sentinel, error) {
	g := j.service
	s := &sentinel{job: j, stop: make(chan struct{}), stopped: make(chan struct{})}
	quit := make(chan os.Signal, 1)
	if !signal.Ignored(syscall.SIGQUIT) {
		signal.Notify(quit, syscall.SIGQUIT)
	}
	defer func() { go s.patrol(quit) }()

	ids, err := allGatherRecords(g, max(rand.Uint64(), 1))
	if err != nil {
		return s, err
	}
	var trouble error
	if dir := strings.Trim(os.Getenv(traceVariable), " \t\r\n\"'"); dir != "" {
		s.trace, trouble = trace.Create(dir, trace.Origin{Job: ids[0], Rank: g.rank, Size: g.Size(), Host: proc.Hostname()})
	}
	rank, text, err := firstTrouble(g, trouble)
	if err == nil && text != "" {
		err = fmt.Errorf("dist: Init: rank %d (%s) cannot write its trace: %s; set %s to a directory that it can write to",
			rank, j.topology.hosts[rank], text, traceVariable)
	}
	return s, err
}

func (s *sentinel) listen(a *remote.Agent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.agent = a
}

// Observe implements control.Observer.
func (o *observed) Observe(m *control.Monitor) control.Tracer {
	s := o.sentinel
	s.mu.Lock()
	defer s.mu.Unlock()
	o.monitor, s.groups = m, append(s.groups, o)
	if s.trace == nil {
		return nil
	}
	return s.trace.Group(o.id, m.Config())
}

// Failed implements control.Observer.
func (o *observed) Failed(f *control.Failure) {
	s := o.sentinel
	if f.Kind == control.Lost {
		exitreport.Lost(f.Ranks[0])
	}
	s.mu.Lock()
	s.note(o, f)
	s.mu.Unlock()
	// The program may exit without Finalize. Main does not, and has a message to print first.
	if !inMain.Load() && f.Kind != control.Canceled {
		s.salvaged.Do(s.salvage)
	}
}

func (s *sentinel) forget(g *Group) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.groups, func(o *observed) bool { return o.group == g }); i >= 0 {
		s.look(s.groups[i])
		s.groups = slices.Delete(s.groups, i, i+1)
	}
}

func (s *sentinel) patrol(quit chan os.Signal) {
	defer close(s.stopped)
	defer signal.Stop(quit)
	for tick := time.Tick(roundEvery); ; {
		select {
		case <-s.stop:
			return
		case <-quit:
			s.onQuit(quit)
		case <-tick:
		}
		if ender := s.round(); ender >= 0 {
			s.job.follow(ender)
		}
	}
}

// round returns the rank that has ended the job, or -1.
func (s *sentinel) round() (ender int) {
	if s.trace != nil {
		_ = s.trace.Flush() // close reports it
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, o := range s.groups {
		// A call that is about to fail will have more to say, so wait one round for it.
		if o.sighted {
			s.look(o)
		}
		o.sighted = o.Signals().Trouble.Load() != 0
	}
	if time.Since(s.heldAt) > holdFor {
		s.release()
	}
	switch {
	case s.agent != nil && s.agent.Ended() >= 0:
		return s.agent.Ended()
	case len(s.groups) > 0: // the first is the world
		return s.groups[0].group.table.Ended()
	}
	return -1
}

// look notes a failure that another member has posted.
func (s *sentinel) look(o *observed) {
	if !o.noted && o.Signals().Trouble.Load() != 0 {
		if f := o.Failure(); f != nil {
			s.note(o, f)
		}
	}
}

// onQuit prints the flight recorder, and then lets SIGQUIT do what it would have done.
// Usually that is to print all goroutines and exit.
func (s *sentinel) onQuit(quit chan os.Signal) {
	s.mu.Lock()
	s.held = s.appendRecords(s.held, "on SIGQUIT", nil)
	s.release()
	s.mu.Unlock()
	s.salvage()
	signal.Stop(quit)
	_ = syscall.Kill(os.Getpid(), syscall.SIGQUIT) // a process may always signal itself
	time.Sleep(roundEvery)
	signal.Notify(quit, syscall.SIGQUIT) // the program has a handler of its own
}

// salvage merges the trace as it stands.
func (s *sentinel) salvage() {
	if s.trace == nil {
		return
	}
	if err := s.trace.Salvage(); err != nil {
		slog.Warn("dist: the trace is incomplete: " + err.Error())
	}
}

// close ends a sentinel, which may be nil.
func (s *sentinel) close() (err error) {
	if s == nil {
		return nil
	}
	close(s.stop)
	<-s.stopped
	if !inMain.Load() {
		s.printHeld()
	}
	if s.trace != nil {
		if err = s.trace.Close(); err == nil && s.job.failed.Load() {
			err = s.trace.Salvage() // some ranks may never finish theirs
		}
	}
	if err != nil {
		return fmt.Errorf("dist: Finalize: the trace is incomplete: %w", err)
	}
	return nil
}
