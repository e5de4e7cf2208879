package mpi

import "runtime"

// A LockType says who else may hold a lock on the same rank's window.
type LockType int

// The types of lock.
const (
	LockExclusive LockType = iota + 1 // nobody
	LockShared                        // others who ask for LockShared
)

var (
	mpiWinFence         = declare("MPI_Win_fence")
	mpiWinLock          = declare("MPI_Win_lock")
	mpiWinUnlock        = declare("MPI_Win_unlock")
	mpiWinLockAll       = declare("MPI_Win_lock_all")
	mpiWinUnlockAll     = declare("MPI_Win_unlock_all")
	mpiWinFlush         = declare("MPI_Win_flush")
	mpiWinFlushAll      = declare("MPI_Win_flush_all")
	mpiWinFlushLocal    = declare("MPI_Win_flush_local")
	mpiWinFlushLocalAll = declare("MPI_Win_flush_local_all")
	mpiWinSync          = declare("MPI_Win_sync")
)

// The window tracks its epochs itself, because libraries answer an access outside
// one with anything from an error to a hang.

func (w *Win[T]) holdsLock() bool       { return w.all || len(w.locked) > 0 }
func (w *Win[T]) holds(target int) bool { return w.all || w.locked[target] }

// These stand for all ranks and for none in synchronize.
const everyTarget, noTarget = -1, -2

// synchronize calls f if allowed, which runs under w.mu, says so; otherwise it fails
// with rule. It then unpins the accesses to target that began before, and reports
// whether all went well.
func (w *Win[T]) synchronize(k *call, allowed func() bool, rule string, target int, f *function, args ...arg) bool {
	if k.failed() {
		return false
	}
	w.mu.Lock()
	if !allowed() {
		w.mu.Unlock()
		k.failf("%s", rule)
		return false
	}
	var ending []*runtime.Pinner
	for rank, pins := range w.inFlight {
		if target == everyTarget || target == rank {
			ending = append(ending, pins...)
			delete(w.inFlight, rank)
		}
	}
	w.mu.Unlock()

	k.do(f, args...)
	if k.failed() {
		if len(ending) > 0 {
			w.update(func() { w.inFlight[target] = append(w.inFlight[target], ending...) })
		}
		return false
	}
	for _, pins := range ending {
		pins.Unpin()
	}
	return true
}

func (w *Win[T]) update(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

// Fence completes all accesses since the last fence, and opens an epoch in which
// every rank may access every other. It is collective.
//
// It is MPI_Win_fence.
func (w *Win[T]) Fence() error {
	k, win := w.begin("Fence")
	allowed := func() bool { return !w.holdsLock() && !w.inGroupEpoch() }
	if w.synchronize(&k, allowed, "this rank holds a lock, or is in an epoch of Start or Post; end that first", everyTarget, mpiWinFence, word(0), win) {
		w.update(func() { w.fenced = true })
	}
	return k.end()
}

const lockRule = "this rank already holds a lock on the target, has accesses that await a Fence, or is in an epoch of Start"

// Lock opens an epoch in which this rank may access target, which need not take part.
//
// It is MPI_Win_lock.
func (w *Win[T]) Lock(target int, lock LockType) error {
	k, win := w.begin("Lock")
	kind := lockShared
	if lock == LockExclusive {
		kind = lockExclusive
	} else if lock != LockShared {
		k.failf("lock type %d is neither LockExclusive nor LockShared", lock)
	}
	allowed := func() bool { return !w.holds(target) && w.started == nil && (!w.fenced || len(w.inFlight) == 0) }
	if w.synchronize(&k, allowed, lockRule, target, mpiWinLock, kind.arg(), k.rank("target", target), word(0), win) {
		w.update(func() { w.locked[target], w.fenced = true, false })
	}
	return k.end()
}

const holdRule = "this rank holds no such lock; call Lock or LockAll first"

// Unlock completes the accesses to target, and ends the epoch of [Win.Lock].
//
// It is MPI_Win_unlock.
func (w *Win[T]) Unlock(target int) error {
	k, win := w.begin("Unlock")
	if w.synchronize(&k, func() bool { return w.locked[target] }, holdRule, target, mpiWinUnlock, k.rank("target", target), win) {
		w.update(func() { delete(w.locked, target) })
	}
	return k.end()
}

// LockAll takes a shared lock on every rank. It is not collective.
//
// It is MPI_Win_lock_all.
func (w *Win[T]) LockAll() error {
	k, win := w.begin("LockAll")
	allowed := func() bool { return !w.holdsLock() && w.started == nil && len(w.inFlight) == 0 }
	if w.synchronize(&k, allowed, lockRule, everyTarget, mpiWinLockAll, word(0), win) {
		w.update(func() { w.all, w.fenced = true, false })
	}
	return k.end()
}

// UnlockAll completes all accesses, and ends the epoch of [Win.LockAll].
//
// It is MPI_Win_unlock_all.
func (w *Win[T]) UnlockAll() error {
	k, win := w.begin("UnlockAll")
	if w.synchronize(&k, func() bool { return w.all }, holdRule, everyTarget, mpiWinUnlockAll, win) {
		w.update(func() { w.all = false })
	}
	return k.end()
}

// Flush completes the accesses to target, and keeps the lock.
//
// It is MPI_Win_flush.
func (w *Win[T]) Flush(target int) error {
	k, win := w.begin("Flush")
	w.flush(&k, win, target)
	return k.end()
}

func (w *Win[T]) flush(k *call, win arg, target int) {
	w.synchronize(k, func() bool { return w.holds(target) }, holdRule, target, mpiWinFlush, k.rank("target", target), win)
}

// FlushAll is [Win.Flush] for every rank that is locked.
//
// It is MPI_Win_flush_all.
func (w *Win[T]) FlushAll() error {
	k, win := w.begin("FlushAll")
	w.synchronize(&k, func() bool { return w.holdsLock() }, holdRule, everyTarget, mpiWinFlushAll, win)
	return k.end()
}

// FlushLocal completes the accesses to target on this rank only: their slices may be used again,
// and target may not yet see what they wrote.
//
// It is MPI_Win_flush_local.
func (w *Win[T]) FlushLocal(target int) error {
	k, win := w.begin("FlushLocal")
	w.synchronize(&k, func() bool { return w.holds(target) }, holdRule, target, mpiWinFlushLocal, k.rank("target", target), win)
	return k.end()
}

// FlushLocalAll is [Win.FlushLocal] for every rank that is locked.
//
// It is MPI_Win_flush_local_all.
func (w *Win[T]) FlushLocalAll() error {
	k, win := w.begin("FlushLocalAll")
	w.synchronize(&k, func() bool { return w.holdsLock() }, holdRule, everyTarget, mpiWinFlushLocalAll, win)
	return k.end()
}

// Sync orders this rank's own loads and stores with the accesses of others, under a lock.
//
// It is MPI_Win_sync.
func (w *Win[T]) Sync() error {
	k, win := w.begin("Sync")
	w.synchronize(&k, func() bool { return w.holdsLock() }, holdRule, noTarget, mpiWinSync, win)
	return k.end()
}
