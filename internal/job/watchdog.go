package job

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/control/remote"
	"github.com/lockstep/lockstep/internal/control/trace"
	"github.com/lockstep/lockstep/internal/launcher/exitreport"
	"github.com/lockstep/lockstep/internal/mem/record"
	"github.com/lockstep/lockstep/internal/proc"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// watchEvery is how often the watchdog looks at the job.
const watchEvery = 200 * time.Millisecond

// A watchdog acts for a rank whatever its program is doing, and so also for one that
// is late. It prints the flight recorder, writes the trace out, and exits when Main on
// another rank has ended the job.
type watchdog struct {
	job     *Job
	trace   *trace.Writer // nil unless LOCKSTEP_TRACE is set
	merged  sync.Once
	stop    chan struct{}
	stopped chan struct{}

	// mu guards the rest, and keeps the groups' tables mapped.
	mu     sync.Mutex
	agent  *remote.Agent
	groups []*watchedGroup // oldest first
	held   []byte          // flight records that wait for Main's message
	heldAt time.Time
}

// A watchedGroup is a group's status table, as the control.Observer of its monitor.
type watchedGroup struct {
	control.StatusTable
	watchdog *watchdog
	group    *Group
	id       uint64
	monitor  *control.Monitor
	failing  bool // it had a failure at the last look
	noted    bool // that has been dealt with
}

// startWatchdog is a step of Init.
func (j *Job) startWatchdog() error {
	g := j.service
	w := &watchdog{job: j, stop: make(chan struct{}), stopped: make(chan struct{})}
	j.watchdog = w
	quit := make(chan os.Signal, 1)
	if !signal.Ignored(syscall.SIGQUIT) {
		signal.Notify(quit, syscall.SIGQUIT)
	}
	defer func() { go w.run(quit) }()
	j.id = max(rand.Uint64(), 1)
	if err := g.Engine.Broadcast(record.Of(&j.id), 0); err != nil {
		return err
	}
	var noTrace error
	if dir := env.Trace.Get(); dir != "" {
		w.trace, noTrace = trace.Create(dir, trace.Origin{Job: j.id, Rank: g.Rank, Size: len(g.Ranks), Host: proc.Hostname()})
	}
	fault, err := control.FirstFault(g.Engine, noTrace)
	if err == nil && fault != nil {
		err = fmt.Errorf("dist: Init: rank %d (%s) cannot write its trace: %w; set %s to a directory that it can write to",
			fault.Member, j.topology.hosts[fault.Member], fault.Err, env.Trace)
	}
	return err
}

func (w *watchdog) listen(a *remote.Agent) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.agent = a
}

// Observe implements control.Observer.
func (o *watchedGroup) Observe(m *control.Monitor) control.Tracer {
	w := o.watchdog
	w.mu.Lock()
	defer w.mu.Unlock()
	o.monitor, w.groups = m, append(w.groups, o)
	if w.trace == nil {
		return nil
	}
	return w.trace.Group(o.id, m.Config())
}

// Failed implements control.Observer.
func (o *watchedGroup) Failed(f *control.Failure) {
	w := o.watchdog
	if f.Kind == control.Lost {
		exitreport.Lost(f.Ranks[0])
	}
	w.mu.Lock()
	w.note(o, f)
	w.mu.Unlock()
	// The program may exit without Finalize. Main does not, and has a message to print first.
	if !w.job.inMain && f.Kind != control.Canceled {
		w.merged.Do(w.mergeTrace)
	}
}

func (w *watchdog) forget(g *Group) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if i := slices.IndexFunc(w.groups, func(o *watchedGroup) bool { return o.group == g }); i >= 0 {
		w.look(w.groups[i])
		w.groups = slices.Delete(w.groups, i, i+1)
	}
}

func (w *watchdog) run(quit chan os.Signal) {
	defer close(w.stopped)
	defer signal.Stop(quit)
	for tick := time.Tick(watchEvery); ; {
		select {
		case <-w.stop:
			return
		case <-quit:
			w.onQuit(quit)
		case <-tick:
		}
		if reporter := w.inspect(); reporter >= 0 {
			w.job.exitAfter(reporter)
		}
	}
}

// inspect returns the rank that has ended the job, or -1.
func (w *watchdog) inspect() (reporter int) {
	if w.trace != nil {
		_ = w.trace.Flush() // close reports it
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, o := range w.groups {
		// A call that is about to fail will have more to say, so wait one period for it.
		if o.failing {
			w.look(o)
		}
		o.failing = o.Signals().Failed.Load() != 0
	}
	if time.Since(w.heldAt) > holdFor {
		w.release()
	}
	switch {
	case w.agent != nil && w.agent.Ended() >= 0:
		return w.agent.Ended()
	case len(w.groups) > 0: // the first is the world
		return w.groups[0].group.table.Ended()
	}
	return -1
}

// look notes a failure that another member has posted.
func (w *watchdog) look(o *watchedGroup) {
	if !o.noted && o.Signals().Failed.Load() != 0 {
		if f := o.Failure(); f != nil {
			w.note(o, f)
		}
	}
}

// onQuit prints the flight recorder, and then lets SIGQUIT do what it would have done.
// Usually that is to print all goroutines and exit.
func (w *watchdog) onQuit(quit chan os.Signal) {
	w.mu.Lock()
	w.held = w.appendRecords(w.held, "on SIGQUIT", nil)
	w.release()
	w.mu.Unlock()
	w.mergeTrace()
	signal.Stop(quit)
	_ = syscall.Kill(os.Getpid(), syscall.SIGQUIT) // a process may always signal itself
	time.Sleep(watchEvery)
	signal.Notify(quit, syscall.SIGQUIT) // the program has a handler of its own
}

// mergeTrace merges the trace as it stands.
func (w *watchdog) mergeTrace() {
	if w.trace == nil {
		return
	}
	if err := w.trace.Salvage(); err != nil {
		slog.Warn("dist: the trace is incomplete: " + err.Error())
	}
}

// close ends a watchdog, which may be nil.
func (w *watchdog) close() (err error) {
	if w == nil {
		return nil
	}
	close(w.stop)
	<-w.stopped
	if !w.job.inMain {
		w.job.PrintFlightRecords()
	}
	if w.trace != nil {
		if err = w.trace.Close(); err == nil && w.job.failed.Load() {
			err = w.trace.Salvage() // some ranks may never finish theirs
		}
	}
	if err != nil {
		return fmt.Errorf("dist: Finalize: the trace is incomplete: %w", err)
	}
	return nil
}
