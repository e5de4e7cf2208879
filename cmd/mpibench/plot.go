package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/bench/chart"
	"github.com/lockstep/lockstep/internal/bench/results"
)

// plot draws saved runs: a row of two panels for each benchmark.
func plot(out io.Writer, args []string) error {
	flags := newFlagSet()
	image := flags.String("o", "mpibench.svg", "")
	var paths []string
	for len(args) > 0 { // -o may come before the files or after them
		if err := flags.Parse(args); err != nil {
			return err
		}
		args = flags.Args()
		if len(args) > 0 {
			paths, args = append(paths, args[0]), args[1:]
		}
	}
	if len(paths) == 0 {
		return errors.New("plot takes one or more files that -json has saved")
	}
	runs, err := readRuns(paths)
	if err != nil {
		return err
	}

	var panels [][]chart.Panel
	var drawn, caption []string
	for i, run := range runs {
		name := strings.TrimSuffix(paths[i], ".json")
		caption = append(caption, strings.TrimSuffix(fmt.Sprintf("%s: %v; %s", name, run, run.CPU), "; "))
		for _, series := range seriesOf(run) {
			if series.Type == results.None { // a barrier has no sizes to draw
				row := run.Rows[slices.IndexFunc(run.Rows, func(row results.Row) bool { return row.Series == series })]
				caption[i] += fmt.Sprintf("; %s %.3f µs", row.Benchmark, row.Time)
				continue
			}
			if !slices.Contains(drawn, series.Benchmark) {
				drawn = append(drawn, series.Benchmark)
				panels = append(panels, []chart.Panel{
					{Title: series.Benchmark + ": time", Unit: "µs", Log: true},
					{Title: series.Benchmark + ": bus bandwidth", Unit: "GB/s"},
				})
			}
			label := name + ":" + strings.TrimPrefix(series.String(), series.Benchmark)
			times, rates := chart.Curve{Name: label, Family: i + 1}, chart.Curve{Name: label, Family: i + 1}
			for _, row := range run.Rows {
				if row.Series == series {
					times.Points = append(times.Points, chart.Point{Size: row.Size, Value: row.Time})
					rates.Points = append(rates.Points, chart.Point{Size: row.Size, Value: row.BusBW})
				}
			}
			pair := panels[slices.Index(drawn, series.Benchmark)]
			for j, curve := range []chart.Curve{times, rates} {
				slices.SortStableFunc(curve.Points, func(a, b chart.Point) int { return cmp.Compare(a.Size, b.Size) })
				pair[j].Curves = append(pair[j].Curves, curve)
			}
		}
	}
	if panels == nil {
		return errors.New("a barrier has no sizes to draw; use compare")
	}
	if err := chart.Save(*image, strings.Join(caption, "\n"), panels); err != nil {
		return err
	}
	_, err = fmt.Fprintln(out, "wrote", *image)
	return err
}
