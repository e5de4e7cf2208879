package mpi

var (
	mpiWinGetGroup = declare("MPI_Win_get_group")
	mpiWinPost     = declare("MPI_Win_post")
	mpiWinStart    = declare("MPI_Win_start")
	mpiWinComplete = declare("MPI_Win_complete")
	mpiWinWait     = declare("MPI_Win_wait")
	mpiWinTest     = declare("MPI_Win_test")
)

const (
	groupEpochRule = "this rank is in an epoch of Start or Post; call Complete or Wait first"
	postRule       = "this rank has not called Post"
)

func (w *Win[T]) inGroupEpoch() bool { return w.posted || w.started != nil }

// Group returns the processes of w.
//
// It is MPI_Win_get_group.
func (w *Win[T]) Group() (*Group, error) {
	k, win := w.begin("Group")
	return k.endGroup(k.create(mpiWinGetGroup, win))
}

// withGroup calls use with the group of the given ranks of a window.
func (k *call) withGroup(win arg, ranks []int, use func(group arg)) {
	members := k.members(&Group{size: k.comm.size}, ranks, true)
	all := k.create(mpiWinGetGroup, win)
	some := k.create(mpiGroupIncl, word(all), word(len(members)), in(members))
	use(word(some))
	for _, h := range []handle{some, all} {
		if h != 0 && h != groupEmpty.handle() {
			k.check(mpiGroupFree.call(ref(&h)))
		}
	}
}

// Post lets the ranks in origins access this rank's memory, until [Win.Wait]. Each of them names
// this rank in [Win.Start]. Unlike a fence, this involves no other rank.
//
// It is MPI_Win_post.
func (w *Win[T]) Post(origins []int) error {
	k, win := w.begin("Post")
	k.withGroup(win, origins, func(group arg) {
		allowed := func() bool { return !w.posted && (!w.fenced || len(w.inFlight) == 0) }
		const rule = "this rank has called Post and not Wait, or has accesses that await a Fence"
		if w.synchronize(&k, allowed, rule, noTarget, mpiWinPost, group, word(0), win) {
			w.update(func() { w.posted, w.fenced = true, false })
		}
	})
	return k.end()
}

// Start opens an epoch in which this rank may access targets, until [Win.Complete]. It may wait
// for their calls of [Win.Post], so a rank that makes both calls makes that one first.
//
// It is MPI_Win_start.
func (w *Win[T]) Start(targets []int) error {
	k, win := w.begin("Start")
	k.withGroup(win, targets, func(group arg) {
		allowed := func() bool { return w.started == nil && !w.holdsLock() && len(w.inFlight) == 0 }
		if !w.synchronize(&k, allowed, lockRule, everyTarget, mpiWinStart, group, word(0), win) {
			return
		}
		started := map[int]bool{}
		for _, target := range targets {
			started[target] = true
		}
		w.update(func() { w.started, w.fenced = started, false })
	})
	return k.end()
}

// Complete ends the epoch of [Win.Start], and completes its accesses on this rank.
//
// It is MPI_Win_complete.
func (w *Win[T]) Complete() error {
	k, win := w.begin("Complete")
	if w.synchronize(&k, func() bool { return w.started != nil }, "this rank has not called Start", everyTarget, mpiWinComplete, win) {
		w.update(func() { w.started = nil })
	}
	return k.end()
}

// Wait ends the epoch of [Win.Post], once every origin has called [Win.Complete] and its
// accesses have arrived.
//
// It is MPI_Win_wait.
func (w *Win[T]) Wait() error {
	k, win := w.begin("Wait")
	if w.synchronize(&k, func() bool { return w.posted }, postRule, noTarget, mpiWinWait, win) {
		w.update(func() { w.posted = false })
	}
	return k.end()
}

// Test is a [Win.Wait] that does not wait. It reports whether the epoch has ended.
//
// It is MPI_Win_test.
func (w *Win[T]) Test() (bool, error) {
	k, win := w.begin("Test")
	var ended int32
	if w.synchronize(&k, func() bool { return w.posted }, postRule, noTarget, mpiWinTest, win, ref(&ended)) {
		w.update(func() { w.posted = ended == 0 })
	}
	return ended != 0, k.end()
}
