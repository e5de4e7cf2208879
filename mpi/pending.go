package mpi

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
)

// pending holds every request that is not complete, and through it its buffers.
var pending requestSet

type requestSet struct {
	count   atomic.Int64 // len(list), for readers without the lock
	mu      sync.Mutex
	list    []*Request
	sweepAt int
}

// firstSweep is how many requests may pile up before any is tested unasked.
const firstSweep = 256

// add also tests all requests whenever their number has doubled, so that a
// program that never waits for its sends does not keep their buffers for ever.
func (s *requestSet) add(r *Request) {
	s.mu.Lock()
	r.slot = len(s.list)
	s.list = append(s.list, r)
	s.count.Add(1)
	due := len(s.list) >= max(s.sweepAt, firstSweep)
	if due {
		s.sweepAt = 2 * len(s.list)
	}
	s.mu.Unlock()
	if due {
		for _, r := range s.snapshot() {
			r.sweep()
		}
	}
}

func (s *requestSet) remove(r *Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := len(s.list) - 1
	s.list[r.slot], s.list[last].slot = s.list[last], r.slot
	s.list[last] = nil
	s.list = s.list[:last]
	s.count.Add(-1)
	s.sweepAt = min(s.sweepAt, 2*len(s.list))
}

func (s *requestSet) snapshot() []*Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.list)
}

// sweep completes r if it can, unless that would run a reduction, which belongs on
// the goroutine that waits for it.
func (r *Request) sweep() {
	if !r.mu.TryLock() {
		return
	}
	defer r.mu.Unlock()
	if r.finish == nil {
		_ = r.settle(false) // whoever waits for r meets the same error
	}
}

// withdrawReceives cancels the receives that are still posted, which libraries
// complain of in MPI_Finalize.
func withdrawReceives() {
	for _, r := range pending.snapshot() {
		if r.receives > 0 {
			_ = r.Cancel() // at worst it stays posted, and pinned
		}
		r.sweep()
	}
}

// sample returns up to n requests, picked at random.
func (s *requestSet) sample(n int) (some []*Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for range min(n, len(s.list)) {
		some = append(some, s.list[rand.IntN(len(s.list))])
	}
	return some
}
