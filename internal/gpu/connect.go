package gpu

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/mem/record"
	"github.com/lockstep/lockstep/ncclbind"
)

// When one rank's init fails, the others' wait for ever. So while NCCL works the members
// keep comparing their states on the host engine, and all give up an attempt together.

// compareEvery is the longest time between two comparisons.
const compareEvery = 100 * time.Millisecond

// An initState is how far a member's attempt has come.
type initState uint8

const (
	pending initState = iota
	succeeded
	failedForNow
	failedForGood
)

// An initError says that all members have given up on a communicator. Unlike other
// errors of a Queue it has not passed through the monitor.
type initError struct{ error }

func (e *initError) Unwrap() error { return e.error }

// Connect makes the communicator. All members call it, as part of one call.
func (q *Queue) Connect() error {
	q.gpu.Prepare()
	cfg, attempts := q.monitor.Config(), q.gpu.Attempts
	if err := q.host.Broadcast(record.Of(&attempts), 0); err != nil { // so that all agree
		return err
	}
	for attempt := 1; ; attempt++ {
		start := time.Now()
		fault, permanent, err := q.tryToConnect()
		if err == nil && fault == nil && q.gpu.Verbose {
			slog.Info(fmt.Sprintf("dist: rank %d joined NCCL for group %s on cuda:%d, in %v",
				cfg.Ranks[cfg.Member], cfg.Label, q.device.Index(), time.Since(start).Round(time.Millisecond)))
		}
		if err != nil || fault == nil {
			return err
		}
		rank := cfg.Ranks[fault.Member]
		failure := fmt.Errorf("attempt %d of %d to start NCCL for group %s failed on rank %d (%s): %w", attempt, attempts, cfg.Label, rank, cfg.Hosts[rank], fault.Err)
		if permanent || attempt >= attempts {
			return &initError{fmt.Errorf("%w; WithNCCLDebug or NCCL_DEBUG=INFO shows more", failure)}
		}
		pause := time.Second + time.Duration(len(cfg.Ranks))*10*time.Millisecond
		if cfg.Member == 0 || cfg.Member == fault.Member {
			slog.Warn(fmt.Sprintf("dist: %v; trying again in %v", failure, pause))
		}
		if err := q.monitor.AwaitTask(control.Go(func() error { time.Sleep(pause); return nil })); err != nil {
			return err
		}
	}
}

// tryToConnect returns the fault that all members agree on, or else an error of the group.
func (q *Queue) tryToConnect() (fault *control.Fault, permanent bool, err error) {
	var first struct { // what the first member sends the others
		id     ncclbind.UniqueID
		failed bool
	}
	failure := q.open()
	if q.host.Rank() == 0 && failure == nil {
		first.id, failure = ncclbind.NewUniqueID()
	}
	first.failed = failure != nil
	if err := q.host.Broadcast(record.Of(&first), 0); err != nil {
		return nil, false, err
	}
	// A task makes the call, which blocks where the user sets NCCL_COMM_BLOCKING.
	ctx, cancel := context.WithCancel(q.gpu.ctx)
	var comm *ncclbind.Comm
	joining := q.gpu.start(func() error {
		if failure == nil && !first.failed {
			comm, failure = ncclbind.NewComm(ctx, q.device, first.id, q.host.Rank(), q.host.Size())
		}
		return failure
	})
	defer func() {
		cancel()
		if q.comm == nil { // the attempt already has its error
			q.gpu.start(func() error { _ = joining.Err(); return comm.Abort() }).WaitFor(abortGrace)
		}
	}()
	for {
		if err := q.monitor.AwaitTask(control.Go(func() error { joining.WaitFor(compareEvery); return nil })); err != nil {
			return nil, false, err
		}
		mine, cause := pending, error(nil)
		if joining.Done() {
			cause = joining.Err()
			mine = classify(cause)
		}
		states, err := control.AllGatherValues(q.host, mine)
		if err != nil {
			return nil, false, err
		}
		switch worst := slices.Max(states); {
		case worst >= failedForNow:
			if mine != worst {
				cause = nil
			}
			fault, err = control.FirstFault(q.host, cause)
			return fault, worst == failedForGood, err
		case !slices.Contains(states, pending):
			q.comm = comm
			return nil, false, nil
		}
	}
}

// classify tells the failures that another attempt may cure from those that it cannot.
func classify(err error) initState {
	const invalidArgument, invalidUsage = 4, 5 // of ncclResult_t
	e, fromLibrary := errors.AsType[*ncclbind.Error](err)
	switch {
	case err == nil:
		return succeeded
	case !fromLibrary, errors.Is(err, ncclbind.ErrNoDriver),
		strings.HasPrefix(e.Call, "nccl") && (e.Code == invalidArgument || e.Code == invalidUsage):
		return failedForGood
	}
	return failedForNow
}
