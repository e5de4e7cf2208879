package main

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/bench/chart"
	"github.com/lockstep/lockstep/internal/bench/results"
)

func hardware() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // it is only a label
	model := runtime.GOARCH
	if m := regexp.MustCompile(`(?m)^model name\s*: (.+)$`).FindSubmatch(info); m != nil {
		model = string(m[1])
	}
	return fmt.Sprintf("%d CPUs (%s), %s", runtime.NumCPU(), model, runtime.Version())
}

func (c *comparison) report() string {
	var text strings.Builder
	fmt.Fprintf(&text, "`%s` on %s.\n\nEach figure is the median over %d rounds. Unless its line says otherwise, it is the time of the fastest\n"+
		"C library at each size over that of `%s`, on float32. A time is the %s of a call on the slowest rank.\n\n%s",
		c.command, hardware(), c.rounds, c.api, c.by, c.summary())
	for _, l := range c.layouts {
		if details := c.details(l); details != "" {
			fmt.Fprintf(&text, "\n### %s: times in µs\n\n%s", l.title, details)
		}
	}
	text.WriteString("\nA number in brackets is that of the rounds behind a time, where it is not all of them. C's all-reduce runs\n" +
		"in place and with separate buffers, and the faster form counts.\n")
	for _, l := range c.layouts {
		if slices.ContainsFunc(c.peers, func(p *peer) bool { return p.limited(l) }) {
			fmt.Fprintf(&text, "\nMPICH busy-waits with %s, so each of its jobs there had %v, and went on where the last one stopped. A size\n"+
				"at which it took over %d× the best time was not repeated. \"Too slow\" used up half a job's time or more without a\n"+
				"result, and \"no time\" was not reached.\n", l.title, c.limit, contender)
		}
	}
	for _, note := range c.notes {
		text.WriteString("\n" + note + "\n")
	}
	return text.String()
}

// others returns the peers that have a column beside ours.
func (c *comparison) others() []*peer {
	return slices.DeleteFunc(slices.Clone(c.peers), func(p *peer) bool { return p.name == "ours" || slices.Contains(extras, p.name) })
}

func (c *comparison) details(l *layout) string {
	header := []string{"Call", "Size", c.peer("ours").title, "Ratio", "Range"}
	for _, p := range c.others() {
		header = append(header, p.title)
	}
	var rows [][]string
	add := func(title string, ours entry, peers []*peer) {
		if len(l.times[ours]) == 0 {
			return
		}
		row := []string{title, results.FormatSize(ours.size), c.timeOf(l, ours), "", ""}
		if ours.size == 0 {
			row[1] = ""
		}
		best, ratios := l.fastest(c.libraries(), ours)
		if s := ratios.sorted(); len(s) > 0 && peers != nil {
			row[3], row[4] = fmt.Sprintf("**%.2f**", ratios.median()), fmt.Sprintf("%.2f–%.2f", s[0], s[len(s)-1])
		}
		for _, p := range c.others() {
			word := ""
			if slices.Contains(peers, p) {
				word = c.timeOf(l, l.counterpart(p, ours))
			}
			if p == best.peer && word != "" {
				word = "**" + word + "**"
			}
			row = append(row, word)
		}
		rows = append(rows, row)
	}
	for _, name := range collectives {
		for _, at := range l.cells(name, "", 0) {
			add(titles[name], entry{c.peer("ours"), at}, c.others())
		}
	}
	for _, name := range extras {
		p, peers := c.peer(name), []*peer(nil)
		if p == nil {
			continue
		}
		if name == "shared" {
			peers = c.libraries()
		}
		for _, at := range c.cellsFor(p, l, 0) {
			title := map[string]string{"": "float32", "half": "float16", "bfloat16": "bfloat16", inPieces: "in 1,000 buffers"}[at.variant]
			if name == "shared" {
				title = "shared buffers"
			}
			add("All-reduce, "+title, entry{p, at}, peers)
		}
	}
	if rows == nil {
		return ""
	}
	return table(header, rows)
}

// counterpart returns what a peer timed beside one of ours.
func (l *layout) counterpart(p *peer, ours entry) entry {
	if p.name == "limit" && ours.collective == "allreduce" {
		return entry{p, cell{"copy", "", ours.size}}
	}
	if best, ratios := l.fastest([]*peer{p}, ours); ratios != nil {
		return best
	}
	return entry{p, ours.cell}
}

func (c *comparison) timeOf(l *layout, e entry) string {
	times := l.times[e]
	switch {
	case len(times) == c.rounds:
		return formatTime(times.median())
	case len(times) > 0:
		return fmt.Sprintf("%s (%d)", formatTime(times.median()), len(times))
	case l.stuck[e]:
		return "too slow"
	case e.peer.limited(l):
		return "no time"
	}
	return ""
}

// formatTime keeps three digits.
func formatTime(micros float64) string {
	last := int(math.Floor(math.Log10(micros))) - 2
	text := strconv.FormatFloat(math.Round(micros/math.Pow10(last))*math.Pow10(last), 'f', max(-last, 0), 64)
	for i := len(text) - 3; last >= 0 && i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// saveTable puts the report between two marks, which it adds to a file that lacks them.
func (c *comparison) saveTable() error {
	if c.table == "" {
		return nil
	}
	old, err := os.ReadFile(c.table)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	name := "scripts/compare"
	if c.hosts {
		name += " -hosts"
	}
	begin, end := "<!-- "+name+" -->", "<!-- end of "+name+" -->"
	before, rest, begun := strings.Cut(string(old), begin)
	_, after, ended := strings.Cut(rest, end)
	switch {
	case begun && !ended:
		return fmt.Errorf("%s has %s but no %s after it; add that", c.table, begin, end)
	case !begun && before != "":
		before, after = before+"\n", "\n"
	case !begun:
		after = "\n"
	}
	return os.WriteFile(c.table, []byte(before+begin+"\n"+c.report()+end+after), 0o666)
}

// savePlot draws, for each layout, the times of the first collective and the ratios of all.
func (c *comparison) savePlot() error {
	if c.plot == "" {
		return nil
	}
	var panels [][]chart.Panel
	for _, l := range c.layouts {
		first := collectives[max(slices.IndexFunc(collectives, c.wants), 0)]
		times := chart.Panel{Title: titles[first] + ", " + l.title + ": time of a call", Unit: "µs", Log: true}
		for _, p := range slices.Insert(c.others(), 0, c.peer("ours")) {
			curve := chart.Curve{Name: strings.ReplaceAll(p.title, "`", "")}
			for _, at := range l.cells(first, "", 0) {
				curve.Points = append(curve.Points, chart.Point{Size: at.size, Value: l.times[l.counterpart(p, entry{c.peer("ours"), at})].median()})
			}
			times.Curves = append(times.Curves, curve)
		}
		gains := chart.Panel{Title: l.title + ": speed of " + c.api + " over the fastest C library's", Unit: "ratio", Mark: 1}
		for _, name := range collectives[:len(collectives)-1] { // a barrier has no size
			curve := chart.Curve{Name: titles[name]}
			for i, ratio := range c.speedups(l, "ours", c.libraries(), name, 0) {
				curve.Points = append(curve.Points, chart.Point{Size: l.sizes[i], Value: ratio})
			}
			gains.Curves = append(gains.Curves, curve)
		}
		panels = append(panels, []chart.Panel{times, gains})
	}
	return chart.Save(c.plot, fmt.Sprintf("%s\n%s; float32; medians of %d rounds", c.command, hardware(), c.rounds), panels)
}
