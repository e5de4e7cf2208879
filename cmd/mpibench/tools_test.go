package main

import (
	"encoding/xml"
	"image/png"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/bench/results"
)

const sample = "../../internal/bench/results/testdata/version1.json"

// changed saves the sample with a change.
func changed(t *testing.T, change func(r *results.Run)) string {
	r, err := results.Read(sample)
	require.NoError(t, err)
	change(r)
	path := filepath.Join(t.TempDir(), "changed.json")
	require.NoError(t, save(path, r.JSON))
	return path
}

func TestCompare(t *testing.T) {
	faster := changed(t, func(r *results.Run) {
		r.Rows[0].Median /= 2
		r.Rows[1].Median /= 8
		r.Rows[1].Time *= 100 // as after one long pause
		r.Rows[2].Size++
		r.Rows[3].Type = "half"
	})
	var out strings.Builder
	require.NoError(t, compare(&out, []string{sample, faster}))
	require.Regexp(t, `(?s)# allreduce float sum\n.* 8 +[\d.]+ +[\d.]+ +2\.00\n.* 8\.00\n# geometric mean 4\.00, from 2\.00 to 8\.00\n`, out.String())
	require.Contains(t, out.String(), "broadcast float root all against broadcast half root all")
	require.Contains(t, out.String(), "rows that only one run has: 2")

	for want, args := range map[string][]string{
		"takes two files":    {sample},
		"no such file":       {sample, "absent.json"},
		"gave wrong results": {sample, changed(t, func(r *results.Run) { r.Rows[1].Wrong = 1 })},
		"no row in common":   {sample, changed(t, func(r *results.Run) { r.Rows = r.Rows[:1]; r.Rows[0].Size = 12 })},
	} {
		require.ErrorContains(t, compare(io.Discard, args), want)
	}
}

func TestPlot(t *testing.T) {
	image := filepath.Join(t.TempDir(), "image")
	point := changed(t, func(r *results.Run) { r.Rows = r.Rows[:1]; r.Rows[0].Time, r.Rows[0].BusBW = 1, 0 })
	require.NoError(t, plot(io.Discard, []string{sample, "-o", image + ".svg", point}))
	text, err := os.ReadFile(image + ".svg")
	require.NoError(t, err)
	for _, want := range []string{"<svg", "allreduce: time", "broadcast: bus bandwidth", "changed: float sum", "barrier 29.494 µs", "4 KiB"} {
		require.Contains(t, string(text), want)
	}

	require.NoError(t, plot(io.Discard, []string{"-o", image + ".PNG", point}))
	file, err := os.ReadFile(image + ".PNG")
	require.NoError(t, err)
	_, err = png.Decode(strings.NewReader(string(file)))
	require.NoError(t, err)

	require.ErrorContains(t, plot(io.Discard, []string{"-o", image + ".gif", sample}), ".svg or .png")
	require.ErrorContains(t, plot(io.Discard, nil), "one or more files")
	require.ErrorContains(t, plot(io.Discard, []string{changed(t, func(r *results.Run) { r.Rows = r.Rows[6:] })}), "no sizes to draw")
}

func TestAnyLabelGivesValidSVGAndARunHasOneColour(t *testing.T) {
	odd := changed(t, func(r *results.Run) { r.CPU, r.Rows[0].Benchmark = "<&\x01]]>\ufffe", "\x1b<b>" })
	renamed, image := filepath.Join(t.TempDir(), "a&b\x02\xff--\"<.json"), filepath.Join(t.TempDir(), "image.svg")
	require.NoError(t, os.Rename(odd, renamed))
	require.NoError(t, plot(io.Discard, []string{"-o", image, renamed, sample}))
	text, err := os.ReadFile(image)
	require.NoError(t, err)
	require.NoError(t, xml.Unmarshal(text, new(struct{})))

	var colours []string
	for _, match := range regexp.MustCompile(`stroke:(#\w+);stroke-width:1\.5`).FindAllStringSubmatch(string(text), -1) {
		colours = append(colours, match[1])
	}
	slices.Sort(colours)
	require.Len(t, slices.Compact(colours), 2)
}
