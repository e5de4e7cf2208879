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

	"github.com/lockstep/lockstep/internal/bench/results"
)

// steepestSteps is how many of a sweep's sizes the report shows.
const steepestSteps = 3

func hardware() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // it is only a label
	model := runtime.GOARCH
	if m := regexp.MustCompile(`(?m)^model name\s*: (.+)$`).FindSubmatch(info); m != nil {
		model = string(m[1])
	}
	return fmt.Sprintf("%d CPUs (%s), %s", runtime.NumCPU(), model, runtime.Version())
}

func (c *comparison) report() string {
	var summary, details strings.Builder
	var libraries []string
	for _, p := range c.libraries() {
		libraries = append(libraries, p.title)
	}
	fmt.Fprintf(&summary, "`%s`: %s time of a call, %d rounds, on %s.\n", c.command, c.by, c.rounds, hardware())
	if libraries != nil {
		fmt.Fprintf(&summary, "C runs on %s.\n", strings.Join(libraries, ", "))
	}
	summary.WriteString(tableHead("Ranks", "Work", "Geometric mean", "Worst", "At size"))
	for _, l := range c.layouts {
		fmt.Fprintf(&details, "\n### %s\n", l.title)
		details.WriteString(tableHead("Work", "Size", "Ratio", "Range", "Ours, µs", "Baseline, µs", "Baseline"))
		for _, s := range c.series(l) {
			outcomes := l.outcomes(s)
			if outcomes == nil {
				continue
			}
			worst := slices.MinFunc(outcomes, byRatio)
			mean := formatRatio(geometricMean(outcomes))
			if c.sweep {
				slices.SortFunc(outcomes, byRatio)
				mean, outcomes = "–", outcomes[:min(len(outcomes), steepestSteps)]
			}
			summary.WriteString(tableRow(l.title, s.title, mean, formatRatio(worst.ratio()), worst.ours.formatSize()))
			for _, o := range outcomes {
				details.WriteString(c.detailRow(s.title, o))
			}
		}
	}
	for _, note := range c.notes {
		summary.WriteString("\n" + note + "\n")
	}
	return summary.String() + details.String()
}

func (c *comparison) detailRow(title string, o outcome) string {
	lowest, median, highest := o.pairs[0], middle(o.pairs), o.pairs[len(o.pairs)-1]
	spread := formatRatio(lowest.ratio()) + "–" + formatRatio(highest.ratio())
	if len(o.pairs) < c.rounds {
		spread += fmt.Sprintf(" (%d of %d rounds)", len(o.pairs), c.rounds)
	}
	baseline := o.baseline.peer.title
	if o.baseline.size != o.ours.size {
		baseline += " at " + o.baseline.formatSize()
	}
	return tableRow(title, o.ours.formatSize(), "**"+formatRatio(o.ratio())+"**", spread, formatTime(median.ours), formatTime(median.baseline), baseline)
}

func tableRow(words ...string) string { return "| " + strings.Join(words, " | ") + " |\n" }

func tableHead(words ...string) string {
	return "\n" + tableRow(words...) + tableRow(slices.Repeat([]string{"---"}, len(words))...)
}

func (c workload) formatSize() string {
	if c.size == 0 {
		return "–"
	}
	return results.FormatSize(c.size)
}

func formatRatio(ratio float64) string { return strconv.FormatFloat(ratio, 'f', 2, 64) }

// formatTime keeps three digits.
func formatTime(micros float64) string {
	last := int(math.Floor(math.Log10(micros))) - 2
	text := strconv.FormatFloat(math.Round(micros/math.Pow10(last))*math.Pow10(last), 'f', max(-last, 0), 64)
	for i := len(text) - 3; last >= 0 && i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// saveTable puts the report between two comments, which it adds to a file that lacks them.
// Each kind of comparison has its own.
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
	if c.api == "mpi" {
		name += " -a mpi"
	}
	if c.rate > 0 {
		name += " -rate"
	}
	if c.sweep {
		name += " -sweep"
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
