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
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/engine/network"
	"github.com/lockstep/lockstep/internal/mem/record"
	"github.com/lockstep/lockstep/ncclbind"
)

// When one rank's init fails, the others' wait for ever. So while NCCL works the members
// keep comparing notes on the host engine, and all give up an attempt together.

// compareEvery is the longest time between two comparisons.
const compareEvery = 100 * time.Millisecond

// An invitation is what the first member sends the others.
type invitation struct {
	id       ncclbind.UniqueID
	attempts int // so that all agree
	failed   bool
}

type state uint8

const (
	pending state = iota
	succeeded
	failedForNow
	failedForGood
)

// An InitError says that all members have given up on a communicator. Unlike other
// errors of a Queue it has not passed through the monitor.
type InitError struct {
	text  string
	cause error // on the rank that failed
}

func (e *InitError) Error() string { return e.text }
func (e *InitError) Unwrap() error { return e.cause }

// Connected reports whether the queue has a communicator.
func (q *Queue) Connected() bool { return q.comm != nil }

// Connect makes the communicator. All members call it, as part of one call on the
// engine's group.
func (q *Queue) Connect(host *engine.Engine, attempts int, verbose bool) error {
	cfg := q.monitor.Config()
	for attempt := 1; ; attempt++ {
		start := time.Now()
		j := joining{q: q, engine: host, cfg: cfg, invitation: invitation{attempts: attempts}}
		failure, permanent, err := j.try()
		attempts = j.invitation.attempts
		switch {
		case err != nil:
			return err
		case failure == nil:
			if verbose {
				slog.Info(fmt.Sprintf("dist: rank %d joined NCCL for group %s on cuda:%d, in %v",
					cfg.Ranks[cfg.Member], cfg.Label, q.device.Index(), time.Since(start).Round(time.Millisecond)))
			}
			return nil
		}
		text := fmt.Sprintf("attempt %d of %d to start NCCL for group %s failed on %v", attempt, attempts, cfg.Label, failure)
		if permanent || attempt >= attempts {
			failure.text = text + "; WithNCCLDebug or NCCL_DEBUG=INFO shows more"
			return failure
		}
		pause := time.Second + time.Duration(len(cfg.Ranks))*10*time.Millisecond
		if cfg.Member == 0 || failure.cause != nil {
			slog.Warn(fmt.Sprintf("dist: %s; trying again in %v", text, pause))
		}
		if err := q.await(nil, pause); err != nil {
			return err
		}
	}
}

// await waits until done is closed, or for limit.
func (q *Queue) await(done <-chan struct{}, limit time.Duration) error {
	end := time.Now().Add(limit)
	return q.monitor.Await(func() bool { return isClosed(done) || !time.Now().Before(end) }, network.NewChime(done), nil)
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// A joining is one attempt.
type joining struct {
	q          *Queue
	engine     *engine.Engine
	cfg        *control.Config
	invitation invitation
}

// try returns the failure that all members agree on, or else an error of the group.
func (j *joining) try() (failure *InitError, permanent bool, err error) {
	q, invited := j.q, &j.invitation
	trouble := q.open()
	if j.cfg.Member == 0 && trouble == nil {
		invited.id, trouble = ncclbind.NewUniqueID()
	}
	invited.failed = trouble != nil
	if err := j.engine.Broadcast(record.Of(invited), 0); err != nil {
		return nil, false, err
	}

	// A goroutine makes the call, which blocks where the user sets NCCL_COMM_BLOCKING.
	ctx, cancel := context.WithCancel(q.gpu.ctx)
	var comm *ncclbind.Comm
	made, kept := make(chan struct{}), make(chan bool, 1)
	ended := q.gpu.chore(func() {
		if trouble == nil && !invited.failed {
			comm, trouble = ncclbind.NewComm(ctx, q.device, invited.id, j.cfg.Member, len(j.cfg.Ranks))
		}
		close(made)
		if !<-kept {
			_ = comm.Abort() // the attempt already has its error
		}
	})
	defer func() {
		cancel()
		kept <- q.comm != nil
		awaitAbort(ended)
	}()

	for {
		if err := q.await(made, compareEvery); err != nil {
			return nil, false, err
		}
		mine, cause := pending, error(nil)
		if isClosed(made) {
			mine, cause = judge(trouble), trouble
		}
		states, err := j.compare(mine)
		if err != nil {
			return nil, false, err
		}
		switch worst := slices.Max(states); {
		case worst >= failedForNow:
			failure, err = j.explain(slices.Index(states, worst), cause)
			return failure, worst == failedForGood, err
		case !slices.Contains(states, pending):
			q.comm = comm
			return nil, false, nil
		}
	}
}

// judge tells the failures that another attempt may cure from those that it cannot.
func judge(err error) state {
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

// explain spreads the error of the given member.
func (j *joining) explain(member int, mine error) (*InitError, error) {
	var text [600]byte
	if member != j.cfg.Member {
		mine = nil
	} else {
		copy(text[:], mine.Error())
	}
	if err := j.engine.Broadcast(text[:], member); err != nil {
		return nil, err
	}
	rank := j.cfg.Ranks[member]
	return &InitError{fmt.Sprintf("rank %d (%s): %s", rank, j.cfg.Hosts[rank], record.Text(text[:])), mine}, nil
}

func (j *joining) compare(mine state) ([]state, error) {
	all := make([]state, len(j.cfg.Ranks))
	err := j.engine.Gather(engine.Equal(record.Bytes(all), 1), []byte{byte(mine)}, 1, engine.Everyone)
	return all, err
}
