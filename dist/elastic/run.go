package elastic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/launcher/exitreport"
	"github.com/lockstep/lockstep/internal/launcher/membership"
	"github.com/lockstep/lockstep/internal/settings"
)

// Run calls dist.Init with opts, runs job, and calls dist.Finalize. It returns nil after the last
// step and Finish, and [ErrStopped] after a signal. After any other error the program should
// exit with a code that is not 0.
//
// Run handles SIGTERM and SIGUSR1 itself. Do not end ctx on them, as signal.NotifyContext
// would: that breaks off a step, and nothing is saved.
func Run(ctx context.Context, job Job, opts ...dist.Option) error {
	_, err := settings.Read(opts, settings.DefaultTimeout)
	if err = cmp.Or(job.check(), err, control.ContextError(ctx)); err != nil {
		return fmt.Errorf("elastic: %w", err)
	}
	if dist.World() != nil {
		return errors.New("elastic: Run calls dist.Init itself; call it from main, and not after Init or inside dist.Main")
	}
	job.MinRanks, job.Patience = max(job.MinRanks, 1), cmp.Or(job.Patience, defaultPatience)
	m := &member{Job: job, opts: opts, files: files{dir: job.Dir, previous: -1}}
	defer m.catchSignals()()
	if membership.Offered() {
		err = m.runGenerations(ctx)
	} else {
		err = m.runOnce(ctx)
	}
	if err != nil && !errors.Is(err, ErrStopped) {
		exitreport.Write(err.Error())
	}
	return err
}

// A member is this process's part of a job.
type member struct {
	Job
	opts  []dist.Option
	files files

	progress
	// synced is the last generation in which State became the job's, or 0 while it is the
	// program's initial one. generation is the current one, and they count from 1.
	synced, generation int
	// missed says that a generation has gone by without this member since synced.
	missed bool
	// mustResume says that steps have been taken, so a fresh start would lose them.
	mustResume bool
	change     string // why this generation follows the last

	// Other goroutines use these.
	stop, regroup atomic.Bool // are wanted at the end of a step
	applied       atomic.Int64
}

// progress travels with the state.
type progress struct {
	Step int64 // the number of steps that were applied
	Done bool
}

func (m *member) catchSignals() (release func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGUSR1)
	go func() {
		for range signals {
			m.stop.Store(true)
		}
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
	}
}

// causeFirst is how long a rank that has lost a peer lets that print its error. A launcher
// ends all ranks as soon as one exits.
const causeFirst = 300 * time.Millisecond

// runOnce runs the job in one generation, for a launcher that has no others.
func (m *member) runOnce(ctx context.Context) (err error) {
	defer func() {
		err = withCleanup(err, dist.Finalize())
		if _, lost := errors.AsType[*dist.PeerLostError](err); lost {
			time.Sleep(causeFirst)
		}
	}()
	m.generation = 1
	world, err := dist.Init(ctx, m.opts...)
	if err != nil {
		return err
	}
	if world.Size() < m.MinRanks {
		return fmt.Errorf("elastic: the job has %d ranks, and MinRanks is %d; start more", world.Size(), m.MinRanks)
	}
	return m.train(ctx, world)
}

// withCleanup returns err itself if it can, so that callers may compare it.
func withCleanup(err, cleanup error) error {
	if err == nil || cleanup == nil {
		return cmp.Or(err, cleanup)
	}
	return errors.Join(err, cleanup)
}
