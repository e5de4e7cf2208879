package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/launcher/exitreport"
	"github.com/lockstep/lockstep/internal/nodelauncher"
	"github.com/lockstep/lockstep/internal/proc"
	"github.com/lockstep/lockstep/internal/proc/launched"
	"github.com/lockstep/lockstep/internal/settings"
	"github.com/lockstep/lockstep/internal/settings/env"
)

var (
	calls       atomic.Int64
	startedBy   = takeSpawnVariable()
	startDir, _ = os.Getwd() // the arguments may hold paths from here
)

// takeSpawnVariable returns which of the program's calls of Spawn started this rank, from 1.
// It removes the variable before the program can start a subprocess.
func takeSpawnVariable() int64 {
	call, _ := strconv.ParseInt(env.Spawn.Get(), 10, 64) // 0 if there is none
	_ = os.Unsetenv(string(env.Spawn))                   // the name is valid
	return call
}

// Spawn calls run on each rank of a job, between dist.Init and dist.Finalize, and
// returns when all have ended. If a rank that it started fails, the error is a
// [RankError] with the text of run's error or panic.
//
// It starts the ranks by running this program again with the same arguments. So the
// code before Spawn runs in every rank, and should be cheap and repeatable. The code
// after it does not: those ranks exit inside Spawn, and in them the program's earlier
// calls of Spawn return nil at once.
//
// In two cases Spawn starts nothing, and calls run in this process:
//
//   - The job is one rank, with no restarts and no setting for its output.
//   - Another launcher started this process. Spawn joins that job, and only checks
//     cfg. On an error exit with a non-zero code, so that the launcher ends the job.
func Spawn(ctx context.Context, cfg Config, run func(ctx context.Context, world *dist.Group) error, opts ...dist.Option) error {
	switch call := calls.Add(1); {
	case run == nil:
		return errors.New("launch: Spawn: run is nil")
	case dist.World() != nil:
		return errors.New("launch: Spawn was called inside a job; it calls dist.Init itself")
	case call < startedBy:
		return nil
	case call == startedBy:
		serve(ctx, run, opts)
		return nil
	default:
		return spawn(ctx, cfg, call, run, opts)
	}
}

type body = func(ctx context.Context, world *dist.Group) error

func spawn(ctx context.Context, given Config, call int64, run body, opts []dist.Option) error {
	place, placeErr := launched.Find() // first, as it may unset a parent's settings
	chosen, err := settings.Read(opts, settings.DefaultTimeout)
	if err != nil {
		return named(err)
	}
	cfg, err := given.internal().Complete(chosen)
	if err != nil {
		return named(err)
	}
	plain := given.Stdout == nil && given.Stderr == nil && !cfg.TagOutput && cfg.LogDir == ""
	switch {
	case place.Launcher != cluster.None, chosen.Placed(), placeErr != nil: // Init explains the error, unless an option overrides the variables
		return join(ctx, run, opts)
	case cfg.Nodes == 1 && launched.CheckAlone(place) != nil:
		return named(launched.CheckAlone(place))
	case cfg.ProcsPerNode == 1 && cfg.Nodes == 1 && cfg.MaxRestarts == 0 && plain:
		return join(ctx, run, withoutMethod(opts))
	}
	program, err := os.Executable()
	if err != nil {
		return fmt.Errorf("launch: cannot find this program's file: %w", err)
	}
	cfg.Dir, cfg.Env = startDir, []string{env.Spawn.Entry(fmt.Sprint(call))}
	return named(nodelauncher.RunComplete(ctx, cfg, append([]string{program}, os.Args[1:]...)))
}

// withoutMethod overrides an init method in opts, which is for the launchers.
func withoutMethod(opts []dist.Option) []dist.Option {
	return append(slices.Clip(opts), dist.WithInitMethod("env://"))
}

// join runs this process's part of the job.
func join(ctx context.Context, run body, opts []dist.Option) (err error) {
	world, err := dist.Init(ctx, opts...)
	if err != nil {
		_ = dist.Finalize() // it can only repeat the failure
		return err
	}
	if world.Size() == 1 {
		defer func() {
			if dist.World() != nil { // run may have finalized
				err = errors.Join(err, dist.Finalize())
			}
		}()
		return run(ctx, world)
	}
	// After an error Finalize could wait for ranks that are busy, or have them fail
	// and end the job before the caller has printed the cause.
	if err := run(ctx, world); err != nil {
		return fmt.Errorf("rank %d (%s): %w", world.Rank(), proc.Hostname(), err)
	}
	if dist.World() != nil {
		return dist.Finalize()
	}
	return nil
}

// serve is the life of a rank that Spawn started. It does not return.
func serve(ctx context.Context, run body, opts []dist.Option) {
	err := errors.New("run ended its goroutine without returning")
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n\n%s", p, debug.Stack())
		}
		if err == nil {
			// Inside a test os.Exit(0) panics. Elsewhere it also writes coverage data.
			defer syscall.Exit(0)
			os.Exit(0)
		}
		if !exitreport.Write(err.Error()) {
			fmt.Fprintf(os.Stderr, "rank %s: %v\n", os.Getenv("RANK"), err)
		}
		os.Exit(1)
	}()
	err = func() error {
		world, err := dist.Init(ctx, withoutMethod(opts)...)
		if err == nil {
			err = run(ctx, world)
		}
		if err == nil && dist.World() != nil {
			err = dist.Finalize()
		}
		return err
	}()
}
