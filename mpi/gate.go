package mpi

import (
	"errors"
	"runtime"
	"time"

	"github.com/lockstep/lockstep/internal/native/mpigate"
	"github.com/lockstep/lockstep/internal/proc/poll"
)

// enter must be followed by mpigate.Leave, if it succeeds.
func enter() error {
	state := mpigate.Enter()
	if state != mpigate.Opened+1 {
		return enterCrowded(state)
	}
	return nil
}

func enterCrowded(state int64) error {
	err := stateError(state)
	if err == nil && session.level == ThreadSerialized {
		if state&mpigate.Callers > 1 {
			err = errors.New("another goroutine is inside MPI, which ThreadSerialized forbids; take turns, or use ThreadMultiple")
		}
		for err == nil && mpigate.State.Load()&mpigate.Advancing != 0 {
			runtime.Gosched()
		}
	}
	if err != nil {
		mpigate.Leave()
	}
	return err
}

func stateError(state int64) error {
	switch {
	case state&mpigate.Closed != 0:
		return ErrFinalized
	case state&mpigate.Opened == 0:
		return ErrNotInitialized
	}
	return nil
}

// running returns an error unless MPI is between Init and Finalize.
func running() error { return stateError(mpigate.State.Load()) }

const closingTime = 2 * time.Second

var errStillInside = errors.New("another goroutine is still inside an MPI call; wait for it first")

func quiet() bool { return mpigate.State.Load()&mpigate.Callers == 0 && !directBusy() }

// closeGate gives calls that are about to return a moment to do so. It runs last
// once all is quiet, while calls are still let in.
func closeGate(last func()) error {
	shut := func() bool {
		if !quiet() {
			return false
		}
		last()
		if !mpigate.State.CompareAndSwap(mpigate.Opened, mpigate.Opened|mpigate.Closed) {
			return false
		}
		if !shutDirect() {
			mpigate.State.Add(-mpigate.Closed)
			return false
		}
		return true
	}
	if !poll.For(closingTime, shut) {
		return errStillInside
	}
	return nil
}
