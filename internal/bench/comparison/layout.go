package main

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"runtime"
	"slices"
	"strconv"
)

// A layout is a placement of ranks, and what was measured on it.
type layout struct {
	name, title string
	collectives []string // with extras and late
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

// workBetweenHosts is what a placement times by default, if more than all-reduce.
var workBetweenHosts = map[string][]string{
	"2x1":  {"allreduce", "latency"},
	"8x1":  {"allreduce", "broadcast", "allgather", "reducescatter", "alltoall"},
	"16x1": {"allreduce", "late"},
	"4x4":  {"allreduce", "allgather", "reducescatter", "alltoall"},
}

var shapePattern = regexp.MustCompile(`^([1-9]\d{0,2})x([1-9]\d{0,3})$`)

// placement returns the ranks of each host, or nil if shape names no placement.
func placement(shape string) (hosts [][]int) {
	switch shape {
	case "round-robin":
		return [][]int{{0, 2, 4, 6}, {1, 3, 5, 7}}
	case "block":
		shape = "2x4"
	case "single":
		shape = "2x1"
	}
	m := shapePattern.FindStringSubmatch(shape)
	if m == nil {
		return nil
	}
	count, _ := strconv.Atoi(m[1]) // the pattern has checked both
	each, _ := strconv.Atoi(m[2])
	if count < 2 || count > 254 {
		return nil
	}
	return slices.Collect(slices.Chunk(firstRanks(count*each), each))
}

func firstRanks(n int) (ranks []int) {
	for rank := range n {
		ranks = append(ranks, rank)
	}
	return ranks
}

func hostName(host int) string { return fmt.Sprint("node", host+1) }

func ranksTitle(n int) string {
	if n == 1 {
		return "1 rank"
	}
	return fmt.Sprint(n, " ranks")
}

func (o *options) layouts() (all []*layout) {
	for _, shape := range o.shapes {
		l := &layout{name: shape, collectives: o.collectives, sizes: o.sizes, times: map[entry]map[int]float64{}, timedOut: map[entry]bool{}, extra: map[int]int{}}
		if o.hosts {
			l.hosts = placement(shape)
			l.ranks = len(l.hosts) * len(l.hosts[0])
			l.title = fmt.Sprintf("%d hosts × %s", len(l.hosts), ranksTitle(len(l.hosts[0])))
			l.collectives = orElse(l.collectives, orElse(workBetweenHosts[shape], []string{"allreduce"}))
		} else {
			l.ranks, _ = strconv.Atoi(shape) // it has been checked
			l.title = ranksTitle(l.ranks)
		}
		if shape == "round-robin" {
			l.title += ", round-robin"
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

// twoLevel reports whether there are several hosts with several ranks each.
func (l *layout) twoLevel() bool { return l.hosts != nil && len(l.hosts[0]) > 1 }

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
