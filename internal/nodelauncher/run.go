package nodelauncher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/launcher"
	"github.com/lockstep/lockstep/internal/net/accept"
	"github.com/lockstep/lockstep/internal/settings"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// Run is launch.Run.
func Run(ctx context.Context, cfg Config, program string, args ...string) error {
	chosen, err := settings.Read[func(*settings.Settings) error](nil, settings.DefaultTimeout)
	if err == nil {
		cfg, err = cfg.Complete(chosen)
	}
	if err != nil {
		return &launcher.SettingError{Err: err}
	}
	if program, err = exec.LookPath(program); err != nil {
		return err
	}
	return RunComplete(ctx, cfg, append([]string{program}, args...))
}

// RunComplete is Run for a cfg that comes from Complete, and a command that has been found.
func RunComplete(ctx context.Context, cfg Config, command []string) error {
	return (&nodeLauncher{Config: cfg, command: command}).run(ctx)
}

// A nodeLauncher is one node's part of a job, over all its attempts.
type nodeLauncher struct {
	Config
	command []string

	output  sync.Mutex // for Stdout and Stderr, which the ranks' output shares
	signals chan os.Signal
	ending  atomic.Bool // a signal has asked the job to end
}

func (l *nodeLauncher) run(ctx context.Context) error {
	if err := l.makeLogDir(); err != nil {
		return err
	}
	// This is before the meeting, so that no other node waits in vain.
	if err := launcher.CheckLimits(l.job(launcher.Place{Count: l.ProcsPerNode})); err != nil {
		return err
	}
	ctx, cancel := accept.UntilStarved(ctx)
	defer cancel()
	if l.Range != nil {
		return l.runRange(ctx)
	}
	waiting := new(wait)
	met := l.notice(waiting.get)
	n, err := meet(ctx, l.Config, waiting)
	met()
	if err != nil {
		return err
	}
	l.NodeRank = n.place.Node
	defer n.close()
	defer l.catchSignals()()

	l.prepareRanks()

	for place := n.place; ; place.Restarts++ {
		final, err := l.attempt(ctx, n, place)
		if _, failed := errors.AsType[*launcher.RankError](err); !failed || final {
			return err
		}
		l.say("%v", err)
		l.say("restart %d of %d", place.Restarts+1, l.MaxRestarts)
	}
}

// prepareRanks completes the environment that all ranks get.
func (l *nodeLauncher) prepareRanks() {
	// Clean also drops the init method: the ranks meet at the store that node 0 now hosts.
	l.Env = slices.Concat(cluster.Clean(os.Environ()), l.Env)
	if token := env.StoreToken.Get(); token != "" {
		l.Env = append(l.Env, env.StoreToken.Entry(token))
	}
	if limits := launcher.ThreadLimits(l.Env, l.ProcsPerNode); len(limits) > 0 {
		l.Env = append(l.Env, limits...)
		if l.NodeRank == 0 {
			l.say("each rank gets %s by default", strings.Join(limits, " and "))
		}
	}

	if l.NodeRank == 0 {
		for _, note := range l.Notes {
			l.say("%s", note)
		}
	}
}

// attempt runs the ranks once, and returns the outcome on which all nodes agree.
// final says that a restart is not wanted or not possible.
func (l *nodeLauncher) attempt(ctx context.Context, n *nodes, place launcher.Place) (final bool, err error) {
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var a *agent // once ranks are in elastic.Run, it decides, and the nodes' reports do not
	if l.MaxRestarts > 0 {
		if a, err = l.newRestartAgent(place); err != nil {
			return true, err
		}
		defer a.close()
	}
	outcomes := make(chan outcome, 1)
	go func() {
		outcomes <- n.awaitOutcome(func() {
			if !a.started() {
				stop(errElsewhere)
			}
		})
	}()

	job := l.job(place)
	stopped := func() {}
	job.Stopping = func() {
		n.stopping()
		stopped = l.notice(func() string {
			return fmt.Sprintf("ranks that have not ended on SIGTERM; they are killed after the grace period of %v", l.Grace)
		})
	}
	if a != nil {
		job = a.supervise(place, job, stop)
	}
	own := launcher.Run(running, job)
	stopped()
	if a != nil && a.decides() {
		return true, a.conclude(ctx, own)
	}
	if errors.Is(own, errElsewhere) {
		own = nil
	}
	n.done(own, l.ending.Load() || ctx.Err() != nil || place.Restarts == l.MaxRestarts)
	if l.Nodes == 1 {
		return (<-outcomes).final, own
	}

	defer l.notice(n.waiting.get)()
	for {
		select {
		case o := <-outcomes:
			if o.blamed == l.NodeRank {
				return o.final, own // the error itself, of which the others have the text
			}
			return o.final, o.err
		case <-ctx.Done():
			return true, cmp.Or(own, context.Cause(ctx))
		case sig := <-l.signals:
			if launcher.Ends(sig) {
				return true, cmp.Or(own, fmt.Errorf("%v while waiting for the other nodes to finish", sig))
			}
		}
	}
}

func (l *nodeLauncher) job(place launcher.Place) launcher.Job {
	return launcher.Job{
		Command: l.command, Dir: l.Dir, First: place.First, Count: place.Count,
		Env:   func(rank int) []string { return l.variables(place, rank) },
		Stdin: os.Stdin, Stdout: l.Stdout, Stderr: l.Stderr, OutputLock: &l.output,
		Tag: l.TagOutput, LogDir: l.logDir(place.Restarts), AppendLogs: place.Restarts > 0, Logs: l.Logs, Role: l.Role,
		Grace: l.Grace, Signals: l.signals,
	}
}

var errElsewhere = errors.New("the job has failed on another node")

// catchSignals feeds l.signals until the function that it returns is called.
func (l *nodeLauncher) catchSignals() (release func()) {
	caught, stop := launcher.Notify(l.Signals...)
	l.signals = make(chan os.Signal, cap(caught))
	go func() {
		for sig := range caught {
			if launcher.Ends(sig) {
				l.ending.Store(true)
			}
			select {
			case l.signals <- sig:
			default: // signals merge, as they do in the kernel
			}
		}
	}()
	return func() {
		stop()
		close(caught)
	}
}

func (l *nodeLauncher) say(format string, args ...any) {
	l.output.Lock()
	defer l.output.Unlock()
	_, _ = fmt.Fprintf(l.Stderr, "%s: %s\n", filepath.Base(os.Args[0]), fmt.Sprintf(format, args...)) // nobody is left to tell
}
