package main

import (
	"cmp"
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
	ranks       int
	hosts       [][]int // the ranks of each host; nil on this machine
	sizes       []int

	times   map[entry]rounds
	stuck   map[entry]bool // it took most of a time limit by itself
	extra   map[int]rounds // by size: the MiB that a rank held beyond its buffers
	traffic float64        // the most that a host sent in an all-reduce, over its size
}

// A cell is a call at a size. A variant is another way to make it.
type cell struct {
	collective, variant string
	size                int
}

type entry struct {
	peer *peer
	cell
}

// rounds has a figure for some of the rounds.
type rounds map[int]float64

func (o *options) layouts() (all []*layout) {
	for _, shape := range o.shapes {
		l := &layout{name: shape, ranks: 8, sizes: o.sizes, traffic: math.NaN(), times: map[entry]rounds{}, stuck: map[entry]bool{}, extra: map[int]rounds{growthFrom: {}, growthTo: {}}}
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

func (l *layout) crowded() bool { return l.ranks > runtime.NumCPU() }

// cells returns those of a collective from a size up.
func (l *layout) cells(collective, variant string, from int) (cells []cell) {
	if collective == "barrier" {
		return []cell{{collective, variant, 0}}
	}
	for _, size := range l.sizes {
		if size >= from {
			cells = append(cells, cell{collective, variant, size})
		}
	}
	return cells
}

// String is the cell as the peers take it.
func (c cell) String() string {
	if c.variant != "" {
		return fmt.Sprintf("%s/%s:%d", c.collective, c.variant, c.size)
	}
	return fmt.Sprintf("%s:%d", c.collective, c.size)
}

func (c cell) as(variant string) cell { return cell{c.collective, variant, c.size} }

func (l *layout) record(p *peer, at cell, round int, micros float64) {
	e := entry{p, at}
	if l.times[e] == nil {
		l.times[e] = rounds{}
	}
	l.times[e][round] = micros
}

// ratios divides the times of a by those of b, in the rounds that have both.
func (l *layout) ratios(a, b entry) rounds {
	r := rounds{}
	for round, over := range l.times[a] {
		if under, ok := l.times[b][round]; ok {
			r[round] = over / under
		}
	}
	return r
}

// fastest returns the peers' entry, in any form, that has the lowest median ratio to
// ours, and its ratios. To choose in each round instead would pick the peers' luck.
func (l *layout) fastest(peers []*peer, ours entry) (best entry, ratios rounds) {
	for _, p := range peers {
		for _, form := range []string{"", separate} {
			e := entry{p, ours.as(form)}
			if r := l.ratios(e, ours); len(r) > 0 && (ratios == nil || r.median() < ratios.median()) {
				best, ratios = e, r
			}
		}
	}
	return best, ratios
}

func (r rounds) sorted() []float64 { return slices.SortedFunc(maps.Values(r), cmp.Compare) }

// median is NaN if there are no figures, and so is all that is computed from it.
func (r rounds) median() float64 {
	s := r.sorted()
	if len(s) == 0 {
		return math.NaN()
	}
	return (s[(len(s)-1)/2] + s[len(s)/2]) / 2
}

func geometricMean(values []float64) float64 {
	var logs float64
	for _, x := range values {
		logs += math.Log(x)
	}
	return math.Exp(logs / float64(len(values)))
}

func least(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	return slices.Min(values)
}
