package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"
)

const usage = `Usage: mpirun -np N mpibench allreduce [flags]

Times a float32 sum in place, and checks its result.

  -b SIZE       first size in bytes, such as 8, 4k, 64M or 1GiB (default 8)
  -e SIZE       last size (default 64M, or -b if that is larger)
  -f FACTOR     from one size to the next (default 2)
  -sizes LIST   these sizes instead, such as 8,1k,1M
  -n COUNT      timed calls for each size (default: enough for about 0.2 s)
  -w COUNT      warm-up calls for each size (default 5)
  -api NAME     dist or mpi: the package to time (default dist)
`

// The values of -api.
const (
	distAPI = "dist"
	mpiAPI  = "mpi"
)

type config struct {
	sizes  []int // in bytes, each a whole number of elements
	calls  int   // 0 to choose by the clock
	warmup int
	api    string
}

func parseArgs(args []string) (config, error) {
	switch {
	case len(args) == 0:
		return config{}, errors.New("name a benchmark: allreduce")
	case args[0] == "help", args[0] == "-h", args[0] == "-help", args[0] == "--help":
		return config{}, flag.ErrHelp
	case args[0] != "allreduce":
		return config{}, fmt.Errorf("there is no benchmark %q; the first argument must be allreduce", args[0])
	}

	var cfg config
	first, last := 8, 64<<20
	flags := flag.NewFlagSet("mpibench", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Func("b", "", func(text string) (err error) { first, err = parseSize(text); return err })
	flags.Func("e", "", func(text string) (err error) { last, err = parseSize(text); return err })
	flags.Func("sizes", "", func(list string) (err error) { cfg.sizes, err = parseSizes(list); return err })
	factor := flags.Int("f", 2, "")
	flags.IntVar(&cfg.calls, "n", 0, "")
	flags.IntVar(&cfg.warmup, "w", 5, "")
	flags.StringVar(&cfg.api, "api", distAPI, "")
	if err := flags.Parse(args[1:]); err != nil {
		return config{}, err
	}
	given := map[string]bool{}
	flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
	if !given["e"] {
		last = max(last, first)
	}

	switch {
	case flags.NArg() > 0:
		return config{}, fmt.Errorf("unexpected argument %q; flags start with a dash", flags.Arg(0))
	case cfg.api != distAPI && cfg.api != mpiAPI:
		return config{}, fmt.Errorf("-api is %q; use dist or mpi", cfg.api)
	case given["n"] && cfg.calls < 1:
		return config{}, fmt.Errorf("-n is %d; time at least 1 call", cfg.calls)
	case cfg.warmup < 0:
		return config{}, fmt.Errorf("-w is %d; it cannot be negative", cfg.warmup)
	case given["sizes"] && (given["b"] || given["e"] || given["f"]):
		return config{}, errors.New("give either -sizes or a range with -b, -e and -f")
	case *factor < 2:
		return config{}, fmt.Errorf("-f is %d; the factor must be at least 2", *factor)
	case first > last:
		return config{}, fmt.Errorf("-b (%d bytes) is larger than -e (%d bytes); swap them", first, last)
	}
	for size := first; !given["sizes"]; size *= *factor {
		if cfg.sizes = append(cfg.sizes, size); size > last / *factor {
			break
		}
	}
	return cfg, nil
}

func parseSizes(list string) (sizes []int, err error) {
	for text := range strings.SplitSeq(list, ",") {
		size, err := parseSize(text)
		if err != nil {
			return nil, err
		}
		sizes = append(sizes, size)
	}
	return sizes, nil
}
