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
	"sync/atomic"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/launcher"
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

	signals chan os.Signal
	ending  atomic.Bool // a signal has asked the job to end
}

func (l *nodeLauncher) run(ctx context.Context) error {
	if l.LogDir != "" {
		if err := os.MkdirAll(l.LogDir, 0o777); err != nil {
			return fmt.Errorf("cannot make the folder for the logs: %w", err)
		}
	}
	n, err := meet(ctx, l.Config)
	if err != nil {
		return err
	}
	defer n.close()
	defer l.catchSignals()()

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

	for place := n.place; ; place.Restarts++ {
		final, err := l.attempt(ctx, n, place)
		if _, failed := errors.AsType[*launcher.RankError](err); !failed || final {
			return err
		}
		l.say("%v", err)
		l.say("restart %d of %d", place.Restarts+1, l.MaxRestarts)
	}
}

// attempt runs the ranks once, and returns the outcome on which all nodes agree.
// final says that a restart is not wanted or not possible.
func (l *nodeLauncher) attempt(ctx context.Context, n *nodes, place launcher.Place) (final bool, err error) {
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	outcomes := make(chan outcome, 1)
	go func() { outcomes <- n.awaitOutcome(func() { stop(errElsewhere) }) }()

	own := launcher.Run(running, launcher.Job{
		Command: l.command, Dir: l.Dir, First: place.First, Count: place.Count,
		Env:   func(rank int) []string { return slices.Concat(l.Env, place.Variables(rank)) },
		Stdin: os.Stdin, Stdout: l.Stdout, Stderr: l.Stderr,
		Tag: l.TagOutput, LogDir: l.LogDir, AppendLogs: place.Restarts > 0,
		Grace: l.Grace, Signals: l.signals, Stopping: n.stopping,
	})
	if errors.Is(own, errElsewhere) {
		own = nil
	}
	n.done(own, l.ending.Load() || ctx.Err() != nil || place.Restarts == l.MaxRestarts)
	if l.Nodes == 1 {
		return (<-outcomes).final, own
	}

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

var errElsewhere = errors.New("the job has failed on another node")

// catchSignals feeds l.signals until the function that it returns is called.
func (l *nodeLauncher) catchSignals() (release func()) {
	caught, stop := launcher.Notify()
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
	_, _ = fmt.Fprintf(l.Stderr, "%s: %s\n", filepath.Base(os.Args[0]), fmt.Sprintf(format, args...)) // nobody is left to tell
}
