package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/control"
)

// The text shows only so many lines, goroutines of each, and frames of each of those.
const shownLines, shownGoroutines, shownFrames = 40, 6, 4

// String returns the report as a person reads it.
func (r *Report) String() string {
	var text strings.Builder
	size := "unknown size"
	if r.Size > 0 {
		size = count(r.Size, "rank")
	}
	fmt.Fprintf(&text, "job of %s, at %s\n", size, r.Time.Format(time.TimeOnly))
	for _, line := range r.Lines[:min(len(r.Lines), shownLines)] {
		fmt.Fprintf(&text, "%s: %s\n", line.who(), line.condition())
		for _, detail := range line.details() {
			fmt.Fprintf(&text, "    %s\n", detail)
		}
	}
	if more := len(r.Lines) - shownLines; more > 0 {
		fmt.Fprintf(&text, "and %s; -json has all\n", count(more, "more line"))
	}
	return text.String()
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// who returns "ranks 0-2 (node1, node2)", or "rank 3 (node2, pid 71)".
func (l *Line) who() string {
	var ranks []int
	var places []string
	for _, p := range l.Ranks {
		ranks = append(ranks, p.Rank)
		if p.Host != "" {
			places = append(places, p.Host)
		}
	}
	slices.Sort(places)
	places = slices.Compact(places)
	if len(ranks) == 1 && l.Ranks[0].PID != 0 {
		places = append(places, fmt.Sprint("pid ", l.Ranks[0].PID))
	}
	if places == nil {
		return control.NameRanks(ranks)
	}
	return fmt.Sprintf("%s (%s)", control.NameRanks(ranks), control.List(places))
}

func (l *Line) condition() string {
	text := map[string]string{
		running: "in no call",
		silent:  "no answer (frozen, or cut off by the network)",
		ended:   "ended or finalized",
		waiting: "in " + count(len(l.Calls), "call"),
		unknown: "not known (not yet in Init, or not connected to the ranks on this host)",
	}[l.State]
	if len(l.Calls) == 1 {
		text = l.Calls[0].String()
	}
	if l.Late {
		return "late, " + text
	}
	return text
}

func (l *Line) details() (lines []string) {
	if len(l.Calls) > 1 {
		for _, call := range l.Calls {
			lines = append(lines, call.String())
		}
	}
	for _, call := range l.Last {
		lines = append(lines, "last call: "+call.String())
	}
	if l.State == running && l.Last == nil {
		lines = append(lines, "no call since Init")
	}
	for _, g := range l.Goroutines[:min(len(l.Goroutines), shownGoroutines)] {
		lines = append(lines, g.String())
	}
	if len(l.Goroutines) > shownGoroutines {
		lines = append(lines, "and goroutines at "+count(len(l.Goroutines)-shownGoroutines, "more place"))
	}
	return lines
}

func (c Call) String() string {
	text := c.Name
	if c.Number != 0 {
		text = fmt.Sprintf("#%d %s", c.Number, text)
	}
	if strings.HasPrefix(c.Group, "[") { // its ranks name it
		text += " on group " + c.Group
	} else if c.Group != "" {
		text += fmt.Sprintf(" on group %q", c.Group)
	}
	if c.Site != "" {
		text += " at " + c.Site
	}
	if c.Failed {
		text += ", failed"
	}
	return text
}

func (w Waiting) String() string {
	if w.Longest == 0 {
		return "in " + w.Call.String()
	}
	waited := duration(w.Longest)
	if shortest := duration(w.Shortest); w.Longest-w.Shortest >= 1 && shortest != waited {
		waited = shortest + " to " + waited
	}
	text := fmt.Sprintf("waiting %s in %v", waited, w.Call)
	if len(w.For) > 0 {
		text += ", for " + control.NameRanks(w.For)
	}
	return text
}

func duration(seconds float64) string {
	d := time.Duration(seconds * float64(time.Second))
	if d < time.Second {
		return d.Round(10 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

func (g Goroutine) String() string {
	text := count(g.Count, "goroutine")
	if g.Main {
		text = "main goroutine"
	}
	if g.In != "" {
		text += " in " + g.In
	}
	for i, f := range g.Frames[:min(len(g.Frames), shownFrames)] {
		if i == 0 {
			text += fmt.Sprintf(" at %s (%s)", f.site(), f.Function[strings.LastIndexByte(f.Function, '/')+1:])
		} else {
			text += ", from " + f.site()
		}
	}
	return text
}
