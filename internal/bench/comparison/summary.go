package main

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/bench/results"
)

// A figure is a line of the summary.
type figure struct {
	title  string
	of     func(l *layout) float64 // NaN if it was not measured
	goals  goals
	atMost bool // the goals are upper bounds
}

// goals are by the name of a layout, or "" for any.
type goals map[string]float64

var titles = map[string]string{
	"allreduce": "All-reduce", "broadcast": "Broadcast", "allgather": "All-gather",
	"reducescatter": "Reduce-scatter", "alltoall": "All-to-all", "barrier": "Barrier",
}

// speedups returns, for each size, the time of the fastest of the peers over that of ours.
func (c *comparison) speedups(l *layout, ours string, peers []*peer, collective string, from int) (all []float64) {
	for _, at := range l.cells(collective, "", from) {
		_, ratios := l.fastest(peers, entry{c.peer(ours), at})
		all = append(all, ratios.median())
	}
	return all
}

func (c *comparison) figures() []figure {
	type reduce = func([]float64) float64
	against := func(peers []*peer, ours, collective string, from int, combine reduce) func(*layout) float64 {
		return func(l *layout) float64 { return combine(c.speedups(l, ours, peers, collective, from)) }
	}
	libs, gloo := c.libraries(), []*peer{c.peer("gloo")}
	mean := func(collective string, two, sixteen float64) figure {
		title := titles[collective] + ": geometric mean"
		if collective == "barrier" {
			title = titles[collective]
		}
		return figure{title: title, of: against(libs, "ours", collective, 0, geometricMean), goals: goals{"2": two, "16": sixteen}}
	}
	all := []figure{
		mean("allreduce", 1.8, 3.5),
		{title: "All-reduce: worst size", of: against(libs, "ours", "allreduce", 0, least), goals: goals{"2": 1.25, "16": 2, "single": 0.75}},
		{title: "All-reduce on shared buffers: worst size from 1 MiB", of: against(libs, "shared", "allreduce", sharedFrom, least), goals: goals{"2": 1.9, "16": 3.5}},
		mean("broadcast", 1.6, 1.8), mean("allgather", 1.3, 3), mean("reducescatter", 1.8, 3), mean("alltoall", 1.25, 2.8), mean("barrier", 2.2, 3),
	}
	if c.hosts {
		return append(all,
			figure{title: "All-reduce: geometric mean from 64 KiB", of: against(libs, "ours", "allreduce", 64<<10, geometricMean), goals: goals{"block": 1.4, "round-robin": 1.8}},
			figure{title: "All-reduce: 8 B", goals: goals{"block": 1.5, "round-robin": 1.5, "single": 0.9}, of: func(l *layout) float64 {
				_, ratios := l.fastest(libs, entry{c.peer("ours"), cell{"allreduce", "", 8}})
				return ratios.median()
			}},
			figure{title: "All-reduce on `gloo`, against PyTorch's Gloo: worst size", of: against(gloo, "ours-gloo", "allreduce", 0, least), goals: goals{"": 1}},
			figure{title: "Bytes that a host sends in the largest all-reduce, over its size", goals: goals{"": 1.05}, atMost: true, of: func(l *layout) float64 {
				return l.traffic
			}})
	}
	within := func(name string, a, b cell) func(*layout) float64 {
		return func(l *layout) float64 { return l.ratios(entry{c.peer(name), a}, entry{c.peer(name), b}).median() }
	}
	narrow := func(datatype string) func(*layout) float64 {
		return func(l *layout) float64 {
			var ratios []float64
			for _, at := range l.cells("allreduce", "", typesFrom) {
				ratios = append(ratios, within("types", at, at.as(datatype))(l))
			}
			return least(ratios)
		}
	}
	whole := cell{"allreduce", "", pieces * pieceSize}
	return append(all,
		figure{title: "Any collective: worst size", goals: goals{"": 0.9}, of: func(l *layout) float64 {
			var ratios []float64
			for _, name := range collectives {
				if c.wants(name) {
					ratios = append(ratios, c.speedups(l, "ours", libs, name, 0)...)
				}
			}
			return least(ratios)
		}},
		figure{title: "All-reduce against PyTorch's Gloo: worst size", of: against(gloo, "ours", "allreduce", 0, least), goals: goals{"": 5}},
		figure{title: "All-reduce's time over the copy's: worst size from 16 MiB (the goal is 1 on cores that share a cache)", goals: goals{"2": 1.6}, atMost: true, of: func(l *layout) float64 {
			var ratios []float64
			for _, at := range l.cells("allreduce", "", 16<<20) {
				ratios = append(ratios, l.ratios(entry{c.peer("limit"), cell{"copy", "", at.size}}, entry{c.peer("ours"), at}).median())
			}
			return 1 / least(ratios)
		}},
		figure{title: "bfloat16's bytes a second over float32's: worst size from 64 KiB", of: narrow("bfloat16"), goals: goals{"": 0.7}},
		figure{title: "float16's bytes a second over float32's: worst size from 64 KiB", of: narrow("half"), goals: goals{"": 0.7}},
		figure{title: "Time of 1,000 buffers of 1 KiB over one of that total", of: within("pieces", whole.as(inPieces), whole), goals: goals{"": 1.5}, atMost: true},
		figure{title: "Time of 640 MiB over 64 MiB", of: within("growth", cell{"allreduce", "", growthTo}, cell{"allreduce", "", growthFrom}), goals: goals{"": 11}, atMost: true},
	)
}

// summary is the table of figures, each beside the project's goal for it.
func (c *comparison) summary() string {
	header := []string{"Work"}
	for _, l := range c.layouts {
		header = append(header, l.title, "Goal")
	}
	var rows [][]string
	for _, f := range c.figures() {
		row := []string{f.title}
		for _, l := range c.layouts {
			row = append(row, c.judge(f, l)...)
		}
		if strings.Join(row[1:], "") != "" {
			rows = append(rows, row)
		}
	}
	text := table(header, rows)
	for _, l := range c.layouts {
		if len(l.extra[growthTo]) > 0 {
			text += fmt.Sprintf("\nWith %s, a process held beyond its buffer at most %.1f MiB at %s and %.1f MiB at %s.\n", l.title,
				l.extra[growthFrom].median(), results.FormatSize(growthFrom), l.extra[growthTo].median(), results.FormatSize(growthTo))
		}
	}
	return text
}

// judge returns a figure's value and its goal.
func (c *comparison) judge(f figure, l *layout) []string {
	value := f.of(l)
	if math.IsNaN(value) {
		return []string{"", ""}
	}
	goal, verdict := max(f.goals[l.name], f.goals[""]), ""
	if goal > 0 && c.api == "dist" {
		verdict = fmt.Sprint("≥ ", goal)
		if f.atMost {
			verdict = fmt.Sprint("≤ ", goal)
		}
		if value != goal && value > goal == f.atMost {
			verdict += ", **missed**"
		}
	}
	return []string{fmt.Sprintf("%.2f", value), verdict}
}

// table leaves out the columns that are empty.
func table(header []string, rows [][]string) string {
	var text strings.Builder
	for _, row := range slices.Concat([][]string{header, slices.Repeat([]string{"---"}, len(header))}, rows) {
		for i, word := range row {
			if i == 0 || slices.ContainsFunc(rows, func(row []string) bool { return row[i] != "" }) {
				text.WriteString("| " + word + " ")
			}
		}
		text.WriteString("|\n")
	}
	return text.String()
}
