package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/bench/chart"
	"github.com/lockstep/lockstep/internal/bench/results"
)

const usage = `Usage: scripts/compare [flags] [RANKS...]               default: 2 16
       scripts/compare -hosts [flags] [HOSTSxRANKS...]  default: 2x1 4x1 5x1 8x1 16x1 4x4

Times dist or mpi and its peers in turn, and prints the ratios of their times as Markdown.
Run nothing else meanwhile.

  -p ROUNDS       default 5
  -c LIST         what to time (default all that suit the ranks):
                    allreduce broadcast allgather reducescatter alltoall barrier scan
                    latency (ping-pong), tagged (ping-pong with StartSend and StartRecv),
                    late (all-reduce after a rank was 30 ms late),
                    shared (buffers), types (16-bit floats), pieces (1,000 of 1 KiB),
                    growth (64 to 640 MiB), nocgo (built with CGO_ENABLED=0)
  -peers LIST     openmpi4 openmpi5 mpich4 mpich5 (or c for all four), han mpi4py gloo limit
                  (default: all that are installed; with -hosts, openmpi4 and han)
  -sizes LIST     default 8,1k,64k,1M,16M, and 64M for 2 ranks on one host
  -t TIME         how long to time each size (default 40ms)
  -limit TIME     for each job of MPICH where ranks outnumber CPUs (default 3s)
  -by NAME        mean, median or p99 of a job's calls (default mean)
  -a API          dist or mpi: the package of ours to time (default dist)
  -hosts          compare on hosts of scripts/testbed, as root. block is 2x4, single is 2x1,
                  and round-robin is 2x4 with the ranks dealt in turn.
  -backends LIST  with -hosts: mpi tcp gloo (default mpi,tcp)
  -rate MBITS     with -hosts: limit each link (default: 8x1 -c allreduce,broadcast -sizes 8M)
  -sweep          set each of many sizes against the one below, from the least to the greatest
                  of -sizes (default: -c allreduce -sizes 64,16M, on 128 ranks or 16x1)
  -table FILE     also put the report in this Markdown file, in place of the last of its kind
  -plot FILE      draw it, as .svg or .png

Files are relative to the root of the checkout. MPIRUN and MPICC choose one MPI in
place of the four. PYTHON names a Python with mpi4py, and LOCKSTEP_TEST_TORCH a
prefix with PyTorch.
`

var (
	collectives = []string{"allreduce", "broadcast", "allgather", "reducescatter", "alltoall", "barrier", "scan", "latency", "tagged"}
	extras      = []string{"shared", "types", "pieces", "growth", "nocgo"}
	cPeers      = []string{"openmpi4", "openmpi5", "mpich4", "mpich5"}
	statistics  = []string{"mean", "median", "p99"}
)

type options struct {
	command       string
	rounds        int
	collectives   []string // with extras and late; nil for those that suit each placement
	chosen        bool     // by the user
	peerNames     []string // nil for all that are installed
	sizes         []int    // nil for the defaults
	budget, limit time.Duration
	by, api       string
	hosts, sweep  bool
	backends      []string // of dist between hosts, and otherwise nil
	rate          int      // of a link in Mbit/s, or 0
	shapes        []string // numbers of ranks, or placements
	table, plot   string
}

func parseOptions(args []string) (o options, err error) {
	o.command = strings.Join(append([]string{"scripts/compare"}, args...), " ")
	flags := flag.NewFlagSet("compare", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.IntVar(&o.rounds, "p", 5, "")
	flags.Func("c", "", choices(&o.collectives, slices.Concat(collectives, extras, []string{"late"})))
	flags.Func("peers", "", choices(&o.peerNames, slices.Concat(cPeers, []string{"c", "han", "mpi4py", "gloo", "limit"})))
	flags.Func("sizes", "", func(list string) error {
		for text := range strings.SplitSeq(list, ",") {
			size, err := results.ParseSize(text)
			if err != nil {
				return err
			}
			o.sizes = append(o.sizes, size)
		}
		slices.Sort(o.sizes)
		o.sizes = slices.Compact(o.sizes)
		return nil
	})
	flags.DurationVar(&o.budget, "t", 40*time.Millisecond, "")
	flags.DurationVar(&o.limit, "limit", 3*time.Second, "")
	flags.StringVar(&o.by, "by", "mean", "")
	flags.StringVar(&o.api, "a", "dist", "")
	flags.BoolVar(&o.hosts, "hosts", false, "")
	flags.Func("backends", "", choices(&o.backends, []string{"mpi", "tcp", "gloo"}))
	flags.IntVar(&o.rate, "rate", 0, "")
	flags.BoolVar(&o.sweep, "sweep", false, "")
	flags.StringVar(&o.table, "table", "", "")
	flags.StringVar(&o.plot, "plot", "", "")
	for len(args) > 0 { // flags may follow the ranks
		if strings.HasPrefix(args[0], "-p") && len(args[0]) > 2 && isCount(args[0][2:]) { // -p11, as getopts allows
			args = append([]string{"-p", args[0][2:]}, args[1:]...)
		}
		if err := flags.Parse(args); err != nil {
			return o, fmt.Errorf("%w; -h lists the flags", err)
		}
		args = flags.Args()
		if len(args) > 0 {
			o.shapes, args = append(o.shapes, args[0]), args[1:]
		}
	}

	o.chosen = o.collectives != nil
	if err := o.validate(); err != nil {
		return o, err
	}
	o.fillDefaults()
	return o, nil
}

// fillDefaults leaves to layouts what depends on the ranks.
func (o *options) fillDefaults() {
	var work []string
	var sizes []int
	shapes := []string{"2x1", "4x1", "5x1", "8x1", "16x1", "4x4"}
	switch {
	case o.sweep && o.hosts:
		work, sizes, shapes = []string{"allreduce"}, []int{64, 16 << 20}, []string{"16x1"}
	case o.sweep:
		work, sizes, shapes = []string{"allreduce"}, []int{64, 16 << 20}, []string{"128"}
	case o.rate > 0:
		work, sizes, shapes = []string{"allreduce", "broadcast"}, []int{8 << 20}, []string{"8x1"}
	case !o.hosts && o.api == "mpi":
		work, shapes = without(collectives, "tagged"), []string{"2", "16"}
	case !o.hosts:
		work, shapes = slices.Concat(without(collectives, "latency"), extras), []string{"2", "16"}
	}
	o.collectives, o.sizes, o.shapes = orElse(o.collectives, work), orElse(o.sizes, sizes), orElse(o.shapes, shapes)
	if o.hosts && o.api == "dist" {
		o.backends = orElse(o.backends, []string{"mpi", "tcp"})
	}
	if o.sweep {
		o.sizes = sweepSizes(o.sizes[0], slices.Max(o.sizes))
	}
}

func orElse[T any](given, otherwise []T) []T {
	if given == nil {
		return otherwise
	}
	return given
}

func (o *options) validate() error {
	switch {
	case o.rounds < 1 || o.budget <= 0 || o.limit <= 0:
		return errors.New("-p, -t and -limit must be positive")
	case o.api != "dist" && o.api != "mpi":
		return fmt.Errorf("-a is %q; use dist or mpi", o.api)
	case !slices.Contains(statistics, o.by):
		return fmt.Errorf("-by is %q; use mean, median or p99", o.by)
	case (o.api == "mpi" || o.hosts) && slices.ContainsFunc(extras, o.wants):
		return errors.New("shared, types, pieces, growth and nocgo are for dist on one host; leave them out of -c")
	case !o.hosts && (o.backends != nil || o.rate != 0 || slices.Contains(o.peerNames, "han")):
		return errors.New("-backends, -rate and the peer han work between hosts; add -hosts")
	case o.api == "mpi" && o.backends != nil:
		return errors.New("package mpi has no backends; leave out -backends or -a mpi")
	case o.rate < 0:
		return errors.New("-rate must be positive")
	case o.sweep && (o.peerNames != nil || len(o.sizes) == 1):
		return errors.New("-sweep compares our own sizes; give no -peers, and a least and a greatest size if any")
	case o.sweep && slices.ContainsFunc(slices.Concat(extras, []string{"barrier", "late"}), o.wants):
		return errors.New("-sweep needs calls that have a size; leave barrier, late, shared, types, pieces, growth and nocgo out of -c")
	}
	for _, shape := range o.shapes {
		if o.hosts && placement(shape) == nil {
			return fmt.Errorf("%s is no placement; use HOSTSxRANKS with 2 to 254 hosts, such as 4x4, or block, round-robin or single", shape)
		} else if !o.hosts && !isCount(shape) {
			return fmt.Errorf("%s is no count of ranks", shape)
		}
	}
	for _, path := range []string{o.table, o.plot} {
		if _, err := os.Stat(filepath.Dir(cmp.Or(path, "."))); err != nil {
			return fmt.Errorf("%s could not be written: %w", path, err)
		}
	}
	if o.plot != "" {
		return chart.CheckName(o.plot)
	}
	return nil
}

func (o *options) wants(collective string) bool { return slices.Contains(o.collectives, collective) }

func without(list []string, word string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(w string) bool { return w == word })
}

func isCount(text string) bool {
	n, err := strconv.Atoi(text)
	return err == nil && n > 0
}

func choices(list *[]string, allowed []string) func(string) error {
	return func(text string) error {
		for word := range strings.SplitSeq(text, ",") {
			if !slices.Contains(allowed, word) {
				return fmt.Errorf("%q is not one of %s", word, strings.Join(allowed, ", "))
			}
			if !slices.Contains(*list, word) {
				*list = append(*list, word)
			}
		}
		return nil
	}
}
