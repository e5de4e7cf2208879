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

const usage = `Usage: scripts/compare [flags] [RANKS...]       default: 2 16
       scripts/compare -hosts [flags] [block|round-robin|single...]

Times dist or mpi and its peers in turn, and prints the ratios of their times as Markdown.
Run nothing else meanwhile.

  -p ROUNDS     default 5
  -c LIST       what to time (default all; with -hosts, allreduce):
                  allreduce broadcast allgather reducescatter alltoall barrier
                  latency (half a round trip between ranks 0 and 1; with -a mpi or if named)
                  shared (buffers), types (16-bit floats), pieces (1,000 of 1 KiB),
                  growth (64 to 640 MiB)
  -peers LIST   openmpi4 openmpi5 mpich4 mpich5 (or c for all four), mpi4py gloo limit
                (default: all that are installed; with -hosts, openmpi4 and gloo)
  -sizes LIST   default 8,1k,64k,1M,16M, and 64M for 2 ranks on one host
  -t TIME       how long to time each size (default 40ms)
  -limit TIME   for each job of MPICH where ranks outnumber CPUs (default 3s)
  -by NAME      mean, median or p99 of a job's calls (default mean)
  -a API        dist or mpi: the package of ours to time (default dist)
  -hosts        compare on two hosts of scripts/testbed, as root
  -table FILE   also put the report in this Markdown file, in place of the last one
  -plot FILE    draw it, as .svg or .png

Files are relative to the root of the checkout. MPIRUN and MPICC choose one MPI in
place of the four. PYTHON names a Python with mpi4py, and LOCKSTEP_TEST_TORCH a
prefix with PyTorch.
`

var (
	collectives = []string{"allreduce", "broadcast", "allgather", "reducescatter", "alltoall", "barrier", "latency"}
	extras      = []string{"shared", "types", "pieces", "growth"}
	cPeers      = []string{"openmpi4", "openmpi5", "mpich4", "mpich5"}
	statistics  = []string{"mean", "median", "p99"}
	placements  = []string{"block", "round-robin", "single"}
)

type options struct {
	command       string
	rounds        int
	collectives   []string // and extras
	chosen        bool     // by the user
	peerNames     []string // nil for all that are installed
	sizes         []int    // nil for the defaults
	budget, limit time.Duration
	by, api       string
	hosts         bool
	shapes        []string // numbers of ranks, or placements
	table, plot   string
}

func parseOptions(args []string) (o options, err error) {
	o.command = strings.Join(append([]string{"scripts/compare"}, args...), " ")
	flags := flag.NewFlagSet("compare", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.IntVar(&o.rounds, "p", 5, "")
	flags.Func("c", "", choices(&o.collectives, slices.Concat(collectives, extras)))
	flags.Func("peers", "", choices(&o.peerNames, slices.Concat(cPeers, []string{"c", "mpi4py", "gloo", "limit"})))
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

	all, shapes := slices.Concat(without(collectives, "latency"), extras), []string{"2", "16"}
	if o.hosts {
		all, shapes = collectives[:1], placements
	} else if o.api == "mpi" {
		all = collectives
	}
	o.chosen = o.collectives != nil
	if !o.chosen {
		o.collectives = all
	}
	if o.shapes == nil {
		o.shapes = shapes
	}
	return o, o.validate()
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
		return errors.New("shared, types, pieces and growth are for dist on one host; leave them out of -c")
	}
	for _, shape := range o.shapes {
		if o.hosts && !slices.Contains(placements, shape) {
			return fmt.Errorf("%s is no placement; use block, round-robin or single", shape)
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
			*list = append(*list, word)
		}
		return nil
	}
}
