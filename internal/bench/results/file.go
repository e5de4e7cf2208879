package results

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// JSON returns the run in the form that Parse reads.
func (r *Run) JSON() ([]byte, error) {
	text, err := json.MarshalIndent(r, "", "  ")
	return append(text, '\n'), err
}

// CSV returns a line for each row, with the columns named as in the JSON.
func (r *Run) CSV() ([]byte, error) {
	lines := [][]string{{
		"version", "api", "backend", "memory", "cold", "ranks", "nodes", "benchmark", "type", "op", "root", "pieces", "size", "count",
		"calls", "calls_per_lap", "time_us", "median_us", "p99_us", "algbw_gbps", "busbw_gbps", "wrong", "extra_bytes",
	}}
	whole, fraction := strconv.Itoa, func(x float64) string { return strconv.FormatFloat(x, 'f', 4, 64) }
	for _, w := range r.Rows {
		lines = append(lines, []string{
			whole(r.Version), r.API, r.Backend, r.Memory, strconv.FormatBool(r.Cold), whole(len(r.Ranks)), whole(r.Nodes),
			w.Benchmark, w.Type, w.Op, w.Root, whole(w.Pieces), whole(w.Size), whole(w.Count), whole(w.Calls), whole(w.Lap),
			fraction(w.Time), fraction(w.Median), fraction(w.P99), fraction(w.AlgBW), fraction(w.BusBW), whole(w.Wrong), whole(w.Extra),
		})
	}
	var text bytes.Buffer
	err := csv.NewWriter(&text).WriteAll(lines)
	return text.Bytes(), err
}

// Read reads a file of mpibench -json.
func Read(path string) (*Run, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	r, err := Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

// The times, in microseconds, that a call can plausibly take.
const shortest, longest = 1e-6, 1e12

// Parse reads a run, which then has at least one row, and a time in each.
func Parse(text []byte) (*Run, error) {
	// Editors and shells on Windows add a byte order mark, or save as UTF-16.
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return nil, err
	}
	// A later version may give any other field another type.
	var head struct{ Version int }
	switch err := json.Unmarshal(text, &head); {
	case err != nil:
		return nil, notARun(err)
	case head.Version < 1:
		return nil, notARun(errors.New("it has no version"))
	case head.Version > Version:
		return nil, fmt.Errorf("its format has version %d, and this mpibench reads up to %d; use a newer one", head.Version, Version)
	}
	var r Run
	if err := json.Unmarshal(text, &r); err != nil {
		return nil, notARun(err)
	}
	if len(r.Rows) == 0 {
		return nil, notARun(errors.New("it has no rows"))
	}
	for i, row := range r.Rows {
		if row.Benchmark == "" || row.Size < 0 || row.Time < shortest || row.Time > longest || row.BusBW < 0 || row.BusBW > longest {
			return nil, notARun(fmt.Errorf("row %d lacks a benchmark, or has an impossible size, time_us or busbw_gbps", i+1))
		}
	}
	return &r, nil
}

func notARun(why error) error {
	return fmt.Errorf("this is not a run as mpibench -json saves it: %w", why)
}
