package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/bench/results"
)

// compare prints the median times of two saved runs side by side.
func compare(out io.Writer, args []string) error {
	flags := newFlagSet()
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() != 2 {
		return errors.New("compare takes two files that -json has saved")
	}
	runs, err := readRuns(flags.Args())
	if err != nil {
		return err
	}
	a, b := runs[0], runs[1]
	var text strings.Builder
	fmt.Fprintf(&text, "# A: %s: %v\n# B: %s: %v\n# Times are medians. A ratio above 1 means that B is faster.\n", flags.Arg(0), a, flags.Arg(1), b)
	paired := map[*results.Row]bool{}
	for _, series := range seriesOf(a) {
		var ratios []float64
		for i := range a.Rows {
			row := &a.Rows[i]
			other := counterpart(row, a, b)
			if row.Series != series || other == nil {
				continue
			}
			if ratios == nil {
				title := series.String()
				if other.Series != series {
					title += " against " + other.String()
				}
				fmt.Fprintf(&text, "#\n# %s\n# %10s %12s %12s %7s\n", title, "size (B)", "A (us)", "B (us)", "A/B")
			}
			paired[row], paired[other] = true, true
			timeA, timeB := cmp.Or(row.Median, row.Time), cmp.Or(other.Median, other.Time)
			ratios = append(ratios, timeA/timeB)
			fmt.Fprintf(&text, "%12d %12.3f %12.3f %7.2f\n", row.Size, timeA, timeB, timeA/timeB)
		}
		if len(ratios) > 1 {
			var logs float64
			for _, ratio := range ratios {
				logs += math.Log(ratio)
			}
			fmt.Fprintf(&text, "# geometric mean %.2f, from %.2f to %.2f\n", math.Exp(logs/float64(len(ratios))), slices.Min(ratios), slices.Max(ratios))
		}
	}
	if len(paired) == 0 {
		return fmt.Errorf("%s and %s have no row in common; run the same benchmark at the same sizes", flags.Arg(0), flags.Arg(1))
	}
	if left := len(a.Rows) + len(b.Rows) - len(paired); left > 0 {
		fmt.Fprintf(&text, "#\n# rows that only one run has: %d\n", left)
	}
	_, err = io.WriteString(out, text.String())
	return err
}

// counterpart returns the row of b that has the series and size of a's row. If each
// run has just one row of that benchmark and size, those two are meant.
func counterpart(row *results.Row, a, b *results.Run) *results.Row {
	alike := func(r *results.Run) (rows []*results.Row) {
		for i := range r.Rows {
			if r.Rows[i].Benchmark == row.Benchmark && r.Rows[i].Size == row.Size {
				rows = append(rows, &r.Rows[i])
			}
		}
		return rows
	}
	candidates := alike(b)
	for _, other := range candidates {
		if other.Series == row.Series || len(candidates) == 1 && len(alike(a)) == 1 {
			return other
		}
	}
	return nil
}

// readRuns refuses a run with wrong results, whose times mean nothing.
func readRuns(paths []string) (runs []*results.Run, err error) {
	for _, path := range paths {
		run, err := results.Read(path)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(run.Rows, func(row results.Row) bool { return row.Wrong != 0 }); i >= 0 {
			return nil, fmt.Errorf("%s: %v gave wrong results at %d bytes, so its times mean nothing", path, run.Rows[i].Series, run.Rows[i].Size)
		}
		runs = append(runs, run)
	}
	return runs, nil
}

func seriesOf(run *results.Run) (all []results.Series) {
	for _, row := range run.Rows {
		if !slices.Contains(all, row.Series) {
			all = append(all, row.Series)
		}
	}
	return all
}
