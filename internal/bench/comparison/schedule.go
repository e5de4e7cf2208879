package main

import (
	"cmp"
	"slices"
)

// maxSlowdown is how many times another library's time one under a time limit may
// take, and still be timed again.
const maxSlowdown = 2

// workloadsFor returns what a peer is to time in a round: its part in the layout's series.
func (c *comparison) workloadsFor(p *peer, l *layout) (workloads []workload) {
	for _, s := range c.series(l) {
		for _, r := range s.rows {
			for _, e := range append([]entry{r.ours}, r.baselines...) {
				if e.peer == p && !slices.Contains(workloads, e.workload) {
					workloads = append(workloads, e.workload)
				}
			}
		}
	}
	if p.limited(l) {
		return c.worthTrying(p, l, workloads)
	}
	return workloads
}

// limited reports whether the peer's jobs have a time limit. MPICH busy-waits, so
// where ranks share CPUs each step of a call waits for a time slice to end.
func (p *peer) limited(l *layout) bool {
	return p.library != nil && !p.library.openMPI && l.oversubscribed()
}

// worthTrying lets each job under a time limit go on where the last one was cut
// off. It drops the workloads in which the peer has already shown itself far behind.
func (c *comparison) worthTrying(p *peer, l *layout, workloads []workload) []workload {
	workloads = slices.DeleteFunc(workloads, func(at workload) bool {
		own := l.medianTime(entry{p, at})
		return l.timedOut[entry{p, at}] || slices.ContainsFunc(c.libraries(), func(other *peer) bool {
			return own > maxSlowdown*l.medianTime(entry{other, at})
		})
	})
	slices.SortStableFunc(workloads, func(a, b workload) int {
		return cmp.Or(cmp.Compare(len(l.times[entry{p, a}]), len(l.times[entry{p, b}])), cmp.Compare(a.size, b.size))
	})
	return workloads
}
