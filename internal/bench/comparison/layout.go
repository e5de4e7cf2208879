package main

import (
	"fmt"
	"maps"
	"math"
	"runtime"
	"slices"
	"strconv"
)

// A layout is a placement of ranks, and what was measured on it.
type layout struct {
	name, title string
	collectives []string // and extras
	ranks       int
	hosts       [][]int // the ranks of each host; nil on this machine
	sizes       []int

	times    map[entry]map[int]float64 // µs, by round
	timedOut map[entry]bool            // it took most of a time limit by itself
	extra    map[int]int               // by size: the most bytes that a rank held beyond its buffers
}

// A workload is a call at a size. A variant is another way to make it.
type workload struct {
	collective, variant string
	size                int
}

// An entry is a workload as one program runs it.
type entry struct {
	peer *peer
	workload
}

func (o *options) layouts() (all []*layout) {
	for _, shape := range o.shapes {
		l := &layout{name: shape, ranks: 8, collectives: o.collectives, sizes: o.sizes, times: map[entry]map[int]float64{}, timedOut: map[entry]bool{}, extra: map[int]int{}}
		switch shape {
		case "block":
			l.title, l.hosts = "2 hosts × 4 ranks", [][]int{{0, 1, 2, 3}, {4, 5, 6, 7}}
		case "round-robin":
			l.title, l.hosts = "2 hosts × 4 ranks, round-robin", [][]int{{0, 2, 4, 6}, {1, 3, 5, 7}}
		case "single":
			l.title, l.hosts, l.ranks = "2 hosts × 1 rank", [][]int{{0}, {1}}, 2
		default:
			l.title = shape + " ranks"
			l.ranks, _ = strconv.Atoi(shape) // it has been checked
		}
		if l.sizes == nil {
			l.sizes = []int{8, 1 << 10, 64 << 10, 1 << 20, 16 << 20}
			if l.hosts == nil && l.ranks <= 2 {
				l.sizes = append(l.sizes, 64<<20)
			}
		}
		all = append(all, l)
	}
	return all
}

func (l *layout) wants(collective string) bool { return slices.Contains(l.collectives, collective) }

func (l *layout) oversubscribed() bool { return l.ranks > runtime.NumCPU() }

// workloads returns those of a collective from a size up.
func (l *layout) workloads(collective, variant string, from int) (workloads []workload) {
	if collective == "barrier" {
		return []workload{{collective, variant, 0}}
	}
	for _, size := range l.sizes {
		if size >= from {
			workloads = append(workloads, workload{collective, variant, size})
		}
	}
	return workloads
}

// String is the workload as the peers take it.
func (c workload) String() string {
	if c.variant != "" {
		return fmt.Sprintf("%s/%s:%d", c.collective, c.variant, c.size)
	}
	return fmt.Sprintf("%s:%d", c.collective, c.size)
}

func (c workload) as(variant string) workload { return workload{c.collective, variant, c.size} }

func (l *layout) record(p *peer, at workload, round int, micros float64) {
	e := entry{p, at}
	if l.times[e] == nil {
		l.times[e] = map[int]float64{}
	}
	l.times[e][round] = micros
}

// medianTime is NaN for an entry that was not timed.
func (l *layout) medianTime(e entry) float64 {
	if len(l.times[e]) == 0 {
		return math.NaN()
	}
	return middle(slices.Sorted(maps.Values(l.times[e])))
}
