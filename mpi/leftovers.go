package mpi

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// windows maps the name of every window that has not been freed to its leftover.
// That also keeps its pinned memory alive.
var windows sync.Map

var windowsMade atomic.Int64

func newWindowName() int { return int(windowsMade.Add(1))*World().Size() + World().Rank() }

// A leftover is a window of any element type, once the gate is closed.
type leftover interface {
	dropLocks() error
	discard() error
}

// freeLeftoverWindows is collective. In MPI_Finalize, MPICH over UCX prints warnings
// about a window that is left, and version 4.0 aborts.
func freeLeftoverWindows() (err error) {
	left := map[int]leftover{}
	for name, w := range windows.Range {
		left[name.(int)] = w.(leftover)
	}
	for _, w := range left {
		err = errors.Join(err, w.dropLocks()) // all first, as another rank may be waiting for one
	}
	for _, name := range slices.Sorted(maps.Keys(left)) { // the same order on all ranks
		err = errors.Join(err, left[name].discard())
	}
	return err
}

func (w *Win[T]) dropLocks() (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.started != nil {
		err = mpiWinComplete.ungated(word(w.handle))
	}
	if w.all {
		return mpiWinUnlockAll.ungated(word(w.handle))
	}
	for target := range w.locked {
		err = errors.Join(err, mpiWinUnlock.ungated(word(target), word(w.handle)))
	}
	return err
}

// discard begins with a fence, as any rank may have accesses that await one.
func (w *Win[T]) discard() error {
	h := w.handle
	if w.posted {
		if err := mpiWinWait.ungated(word(h)); err != nil {
			return err
		}
	}
	return errors.Join(mpiWinFence.ungated(word(0), word(h)), w.detachAll((*function).ungated), mpiWinFree.ungated(ref(&h)))
}
