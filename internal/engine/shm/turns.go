package shm

import "github.com/lockstep/lockstep/internal/proc/poll"

// Where ranks share CPUs, most of a small round's time goes into switching between
// them. A waiter should yield only to a rank that has yet to publish. If all of those are on
// other CPUs, a yield would pass this one round ranks that can only yield again. So the last
// to arrive on a CPU keeps it, and is the first into the next round. That leaves one switch
// fewer than the CPU has ranks.
//
// A seat says on which CPU a rank last waited. It is only a hint: a wrong one costs a yield
// or one spell of lingering.

// turns is how often a waiter yields here, before it leaves the wait to the monitor.
const turns = 4

// takeTurns returns when all cells show this step, or when that seems far off.
func (m *Transport) takeTurns(cells []cell) {
	first := 0 // all before it have published
	for range turns {
		for cells[first].step.Load() >= m.step {
			first++
			if first == len(cells) {
				return
			}
		}
		if !m.holdsUpPeer(cells, first) && m.linger(cells[first:]) {
			return
		}
		poll.Yield()
	}
}

// holdsUpPeer reports whether a rank from first on may need this CPU to publish.
func (m *Transport) holdsUpPeer(cells []cell, first int) bool {
	here := currentCPU()
	if own := &m.seats[m.rank]; own.Load() != here {
		own.Store(here) // rarely, so that the seats stay in every cache
	}
	for i := first; i < len(cells); i++ {
		if m.seats[i].Load() == here && cells[i].step.Load() < m.step {
			return true
		}
	}
	return false
}

// linger spins for a while, and reports whether all cells then show this step.
func (m *Transport) linger(cells []cell) bool {
	polls := m.tuning.Linger
	for i := range cells {
		for cells[i].step.Load() < m.step {
			polls--
			if polls < 0 {
				return false
			}
			relax()
		}
	}
	return true
}
