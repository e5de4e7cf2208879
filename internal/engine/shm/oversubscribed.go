package shm

import "github.com/lockstep/lockstep/internal/proc/poll"

// Where ranks share CPUs, most of a small round's time goes into switching between
// them. A waiter should yield only to a rank that has yet to publish. If all of those are on
// other CPUs, a yield would go to ranks that can only yield again. So the last
// to arrive on a CPU keeps it, and is the first into the next round. That leaves one switch
// fewer than the CPU has ranks.
//
// Transport.cpus says on which CPU a rank last waited. It is only a hint: a wrong one costs a yield
// or one spin.

// maxYields is how often a waiter yields here, before it leaves the wait to the monitor.
const maxYields = 4

// awaitOnSharedCPU returns when all ranks have published this round, or when that seems far off.
func (m *Transport) awaitOnSharedCPU(inline []inlineBuffer) {
	first := 0 // all before it have published
	for range maxYields {
		for inline[first].round.Load() >= m.round {
			first++
			if first == len(inline) {
				return
			}
		}
		if !m.peerNeedsCPU(inline, first) && m.spinOn(inline[first:]) {
			return
		}
		poll.Yield()
	}
}

// peerNeedsCPU reports whether a rank from first on may need this CPU to publish.
func (m *Transport) peerNeedsCPU(inline []inlineBuffer, first int) bool {
	here := currentCPU()
	own := &m.cpus[m.rank]
	if own.Load() != here {
		own.Store(here) // rarely, so that the list stays in every cache
	}
	for i := first; i < len(inline); i++ {
		if m.cpus[i].Load() == here && inline[i].round.Load() < m.round {
			return true
		}
	}
	return false
}

// spinOn spins for a while, and reports whether all of inline then shows this round.
func (m *Transport) spinOn(inline []inlineBuffer) bool {
	polls := m.tuning.SharedCPUSpins
	for i := range inline {
		for inline[i].round.Load() < m.round {
			polls--
			if polls < 0 {
				return false
			}
			relax()
		}
	}
	return true
}
