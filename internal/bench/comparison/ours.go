package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/bench/results"
	"github.com/lockstep/lockstep/internal/settings/env"
)

// ourPeers returns the ways to run mpibench. Only those that a series names get a turn.
func (c *comparison) ourPeers() (all []*peer) {
	backends := c.ourBackends()
	if c.backends != nil && !slices.Contains(backends, "gloo") {
		backends = slices.Concat(backends, []string{"gloo"}) // to set against PyTorch's
	}
	for _, backend := range backends {
		title := "`" + c.api + "`" + onBackend(backend)
		all = append(all,
			c.ours(peerName("ours", backend), title, c.flagsOn(backend)...),
			c.ours(peerName("late", backend), title+" after a late rank", append(c.flagsOn(backend), "-late", lateness.String())...))
	}
	return append(all,
		c.ours("shared", "`dist`", "-shared"),
		c.ours("types", "`dist`", "-d", "float,bfloat16,half"),
		c.ours("pieces", "`dist`", "-pieces", fmt.Sprint("1,", pieces)),
		c.ours("growth", "`dist`"),
		c.ours("nocgo", "`dist` without cgo"))
}

// ourBackends returns those to time. Where there is no choice, it is the one named "".
func (c *comparison) ourBackends() []string { return orElse(c.backends, []string{""}) }

func (c *comparison) flagsOn(backend string) []string {
	return []string{"-api", c.api, "-backend", backend}
}

func peerName(kind, backend string) string { return strings.TrimSuffix(kind+"-"+backend, "-") }

func onBackend(backend string) string {
	if backend == "" {
		return ""
	}
	return " on `" + backend + "`"
}

// ours returns the peer that runs mpibench with these flags.
func (c *comparison) ours(name, title string, flags ...string) *peer {
	run := func(ctx context.Context, l *layout, workloads []workload) (map[workload]float64, error) {
		var names []string
		var sizes []int
		for _, at := range workloads {
			names = append(names, at.collective)
			sizes = append(sizes, cmp.Or(at.size, workloads[0].size, 1)) // a barrier ignores its size
		}
		slices.Sort(sizes)
		run, err := c.mpibench(ctx, l, c.program(name), strings.Join(slices.Compact(names), ","), slices.Compact(sizes), append([]string{"-time", c.budget.String()}, flags...))
		if err != nil {
			return nil, err
		}
		times := map[workload]float64{}
		for _, at := range workloads {
			i := slices.IndexFunc(run.Rows, func(row results.Row) bool { return at.matches(row, l.ranks) })
			if i < 0 {
				return nil, fmt.Errorf("mpibench gave no row for %v", at)
			}
			row := run.Rows[i]
			times[at] = []float64{row.Time, row.Median, row.P99}[slices.Index(statistics, c.by)]
			if name == "growth" {
				l.extra[at.size] = max(l.extra[at.size], row.Extra)
			}
		}
		return times, nil
	}
	return &peer{name: name, title: title, run: run}
}

// program returns the words that run the mpibench of one of our peers, once.
func (c *comparison) program(peer string) []string {
	if peer != "nocgo" {
		return []string{filepath.Join(c.work, "mpibench")}
	}
	// It cannot meet through MPI. mpirun still starts it, so that both builds are bound alike.
	store := "file://" + filepath.Join(c.work, "store-"+rand.Text())
	return []string{"env", env.InitMethod.Entry(store), filepath.Join(c.work, "mpibench-nocgo")}
}

func (c *comparison) mpibench(ctx context.Context, l *layout, program []string, benchmarks string, sizes []int, flags []string) (*results.Run, error) {
	saved := filepath.Join(c.work, "run.json")
	// Like the peers, it checks each size once, before it is timed.
	args := []string{benchmarks, "-sizes", joinInts(sizes), "-c", "0", "-json", saved}
	if _, err := output(ctx, slices.Concat(c.launch(c.ourMPI, l), program, args, flags)...); err != nil {
		return nil, err
	}
	run, err := results.Read(saved)
	if err != nil {
		return nil, err
	}
	if len(run.Ranks) != l.ranks {
		return nil, fmt.Errorf("mpibench saw %d of %d ranks", len(run.Ranks), l.ranks)
	}
	for host, ranks := range l.hosts {
		for _, rank := range ranks {
			if want := hostName(host); run.Ranks[rank].Host != want {
				return nil, fmt.Errorf("the launcher did not put rank %d on %s", rank, want)
			}
		}
	}
	return run, nil
}

// matches reports whether the row is that of the workload, whose size mpibench rounds to
// whole elements for each rank.
func (c workload) matches(row results.Row, ranks int) bool {
	unit, datatype := 4, "float"
	switch {
	case c.collective == "barrier":
		return row.Benchmark == c.collective
	case c.variant != "" && c.variant != inPieces:
		unit, datatype = 2, c.variant
	case slices.Contains([]string{"allgather", "reducescatter", "alltoall"}, c.collective):
		unit *= ranks
	}
	rounded := max(c.size/unit, 1) * unit
	return row.Benchmark == c.collective && row.Type == datatype && row.Size == rounded && (row.Pieces > 1) == (c.variant == inPieces)
}

// measureTraffic finds what a host sends in the largest all-reduce. Two jobs differ only
// in their number of calls, so that starting and ending cancel out.
func (c *comparison) measureTraffic(ctx context.Context, l *layout, backend string) error {
	const few, more = 3, 7
	size := slices.Max(l.sizes)
	var sent [3][]int // before, between and after; by host
	for i, calls := range []int{0, few, more} {
		if calls > 0 {
			flags := append(c.flagsOn(backend), "-w", "0", "-n", strconv.Itoa(calls))
			if _, err := c.mpibench(ctx, l, c.program("ours"), "allreduce", []int{size}, flags); err != nil {
				return err
			}
		}
		for host := range l.hosts {
			text, err := output(ctx, c.testbed("sent", hostName(host))...)
			if err != nil {
				return err
			}
			bytes, err := strconv.Atoi(strings.TrimSpace(text))
			if err != nil {
				return err
			}
			sent[i] = append(sent[i], bytes)
		}
	}
	most := 0
	for host := range l.hosts {
		first, second := sent[1][host]-sent[0][host], sent[2][host]-sent[1][host]
		most = max(most, second-first)
	}
	perCall := float64(most) / (more - few)
	c.notef("With %s, a host sends %.2f times the buffer in an all-reduce of %s%s.", l.title, perCall/float64(size), results.FormatSize(size), onBackend(backend))
	return nil
}
