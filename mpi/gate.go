package mpi

import (
	"errors"
	"runtime"
	"sync/atomic"
	"time"
)

// The gate counts the calls that are inside the library, so that none starts
// before Init or after Finalize, and the library is never unloaded under one.
// Init opens it last, which publishes all that Init wrote to whoever sees it open.
var gate atomic.Int64

const (
	advancing = 1 << 32 // the progress source is inside
	opened    = 1 << 33 // Init has succeeded
	closed    = 1 << 34 // Finalize has begun
	callers   = advancing - 1
)

func enter() error {
	if state := gate.Add(1); state != opened+1 {
		return enterCrowded(state)
	}
	return nil
}

func leave() { gate.Add(-1) }

func enterCrowded(state int64) error {
	err := stateError(state)
	if err == nil && session.level == ThreadSerialized {
		if state&callers > 1 {
			err = errors.New("another goroutine is inside MPI, which ThreadSerialized forbids; take turns, or use ThreadMultiple")
		}
		for err == nil && gate.Load()&advancing != 0 {
			runtime.Gosched()
		}
	}
	if err != nil {
		leave()
	}
	return err
}

func stateError(state int64) error {
	switch {
	case state&closed != 0:
		return ErrFinalized
	case state&opened == 0:
		return ErrNotInitialized
	}
	return nil
}

// running returns an error unless MPI is between Init and Finalize.
func running() error { return stateError(gate.Load()) }

// closeGate gives calls that are about to return a moment to do so. It runs last
// once all is quiet, while calls are still let in.
func closeGate(last func()) error {
	for start := time.Now(); time.Since(start) < 2*time.Second; time.Sleep(100 * time.Microsecond) {
		if gate.Load()&callers != 0 || directBusy() {
			continue
		}
		last()
		if gate.CompareAndSwap(opened, opened|closed) {
			if shutDirect() {
				return nil
			}
			gate.Add(-closed)
		}
	}
	return errors.New("another goroutine is still inside an MPI call; wait for it first")
}
