package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/bench/results"
)

const usage = `Usage: mpibench BENCHMARK[,BENCHMARK...] [flags]
       mpibench compare A.json B.json
       mpibench plot [-o FILE.svg|FILE.png] RUN.json...

Times calls and checks their results. Start it with -np, or under any launcher.

Benchmarks: allreduce broadcast reduce scan allgather allgatherv reducescatter gather
  scatter alltoall alltoallv sendrecv barrier latency tagged bandwidth bibw,
  or all

  -np RANKS      start this many ranks on this machine
  -b SIZE        first size in bytes, such as 8, 4k, 64M or 1GiB (default 8)
  -e SIZE        last size (default 64M, or -b if that is larger)
  -f FACTOR      from one size to the next (default 2)
  -i SIZE        a step to add instead
  -sizes LIST    these sizes instead, such as 8,1k,1M
  -n COUNT       timed calls for each size (default: enough for -time)
  -time SECONDS  how long to time each size, such as 0.5 or 50ms (default 0.2)
  -w COUNT       warm-up calls for each size (default 5)
  -c COUNT       checks after timing a size, besides the one before (default 1)
  -late SECONDS  time the calls from the 11th after the last rank was this late
  -d LIST        int8 uint8 int32 uint32 int64 uint64 half float double bfloat16,
                 or all (default float)
  -o LIST        sum prod max min avg, or all (default sum)
  -r RANK        the root, or all to rotate it with every call (default all)
  -api NAME      dist or mpi: the package to time (default dist)
  -backend NAME  auto, shm, mpi, tcp, gloo, ucc or nccl, which times device buffers
  -cold          rotate buffers, so that no call finds them in a cache
  -shared        use buffers from dist.Shared
  -pieces LIST   allreduce each size as this many buffers, with AllReduceMany
  -json FILE     save the run, for compare and plot
  -csv FILE      save the rows, for a spreadsheet
` + osuUsage

// The values of -api.
const (
	distAPI = "dist"
	mpiAPI  = "mpi"
)

const rotating = -1 // as a root

type config struct {
	schedule
	command           string
	benchmarks        []*benchmark
	datatypes         []*datatype
	operations        []operation
	sizes, pieces     []int
	root, checks, np  int
	api, backend      string
	memory            string
	cold              bool
	sizesPerRank      bool // as OSU has them
	jsonPath, csvPath string
}

// longNames are those of nccl-tests.
var longNames = map[string]string{
	"b": "minbytes", "e": "maxbytes", "i": "stepbytes", "f": "stepfactor", "n": "iters", "w": "warmup_iters",
	"c": "check", "d": "datatype", "o": "op", "r": "root", "g": "ngpus",
}

func parseArgs(args []string) (cfg config, err error) {
	switch {
	case len(args) == 0:
		return cfg, errors.New("name a benchmark: " + commands())
	case slices.Contains([]string{"help", "-h", "-help", "--help"}, args[0]):
		return cfg, flag.ErrHelp
	}
	float, _ := findDatatype("float")
	cfg = config{
		schedule: schedule{budget: 200 * time.Millisecond}, command: "mpibench " + strings.Join(args, " "),
		datatypes: []*datatype{float}, operations: operations[:1], pieces: []int{1}, root: rotating, memory: hostMemory,
	}
	if cfg.benchmarks, err = parseList(args[0], benchmarks, findBenchmark); err != nil {
		return cfg, err
	}

	rest := args[1:]
	if isOSU(args[0]) {
		if rest, cfg.sizesPerRank, err = translateOSU(cfg.benchmarks, rest); err != nil {
			return cfg, err
		}
	}

	first, last, step := 8, 64<<20, 0
	flags := newFlagSet()
	flags.Func("b", "", into(&first, results.ParseSize))
	flags.Func("e", "", into(&last, results.ParseSize))
	flags.Func("i", "", into(&step, results.ParseSize))
	factor := flags.Int("f", 2, "")
	flags.Func("sizes", "", listInto(&cfg.sizes, nil, results.ParseSize))
	flags.IntVar(&cfg.calls, "n", 0, "")
	flags.Func("time", "", into(&cfg.budget, parseBudget))
	flags.Func("late", "", into(&cfg.late, parseBudget))
	flags.IntVar(&cfg.warmup, "w", 5, "")
	flags.IntVar(&cfg.checks, "c", 1, "")
	flags.Func("d", "", listInto(&cfg.datatypes, datatypes, findDatatype))
	flags.Func("o", "", listInto(&cfg.operations, operations, findOperation))
	flags.Func("r", "", into(&cfg.root, parseRoot))
	gpus := flags.Int("g", 1, "")
	flags.Func("np", "", into(&cfg.np, parsePositive))
	flags.StringVar(&cfg.api, "api", distAPI, "")
	flags.StringVar(&cfg.backend, "backend", "", "")
	flags.BoolVar(&cfg.cold, "cold", false, "")
	shared := flags.Bool("shared", false, "")
	flags.Func("pieces", "", listInto(&cfg.pieces, nil, parsePositive))
	flags.StringVar(&cfg.jsonPath, "json", "", "")
	flags.StringVar(&cfg.csvPath, "csv", "", "")
	for short, long := range longNames {
		flags.Func(long, "", func(text string) error { return flags.Set(short, text) })
	}
	if err := flags.Parse(rest); err != nil {
		return cfg, err
	}
	given := map[string]bool{}
	flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
	if !given["e"] {
		last = max(last, first)
	}
	cfg.backend = strings.ToLower(cfg.backend)

	switch {
	case flags.NArg() > 0:
		return cfg, fmt.Errorf("unexpected argument %q; flags start with a dash", flags.Arg(0))
	case given["n"] && cfg.calls < 1:
		return cfg, fmt.Errorf("-n is %d; time at least 1 call", cfg.calls)
	case given["n"] && given["time"]:
		return cfg, errors.New("give either -n or -time")
	case *gpus != 1:
		return cfg, fmt.Errorf("-g is %d, but a rank has one GPU; start a rank for each with -np", *gpus)
	case given["i"] && given["f"]:
		return cfg, errors.New("give either a step with -i or a factor with -f")
	case given["sizes"] && (given["b"] || given["e"] || given["f"] || given["i"]):
		return cfg, errors.New("give either -sizes or a range with -b, -e and -f or -i")
	case *shared && cfg.backend == "nccl":
		return cfg, errors.New("-shared is host memory, and -backend nccl times device buffers; give one of them")
	case *shared:
		cfg.memory = sharedMemory
	case cfg.backend == "nccl":
		cfg.memory = deviceMemory
	}
	if !given["sizes"] {
		if cfg.sizes, err = sizeRange(first, last, step, *factor); err != nil {
			return cfg, err
		}
	}
	return cfg, cfg.validate()
}

func (cfg *config) validate() error {
	inPieces, anyWorks := slices.Max(cfg.pieces) > 1, false
	for _, d := range cfg.datatypes {
		anyWorks = anyWorks || slices.ContainsFunc(cfg.operations, func(op operation) bool { return op.works(d, cfg.api) })
	}
	switch {
	case cfg.api != distAPI && cfg.api != mpiAPI:
		return fmt.Errorf("-api is %q; use dist or mpi", cfg.api)
	case cfg.warmup < 0:
		return fmt.Errorf("-w is %d; it cannot be negative", cfg.warmup)
	case cfg.checks < 0:
		return fmt.Errorf("-c is %d; it cannot be negative", cfg.checks)
	case !anyWorks:
		return errors.New("-o avg needs a floating-point type and -api dist")
	case inPieces && (cfg.api != distAPI || len(cfg.benchmarks) > 1 || cfg.benchmarks[0].name != "allreduce"):
		return errors.New("-pieces works only for allreduce with -api dist")
	case cfg.api == mpiAPI && cfg.backend != "" && cfg.backend != "mpi":
		return fmt.Errorf("-api mpi calls MPI itself, so it cannot use -backend %s", cfg.backend)
	case cfg.api == mpiAPI && cfg.np > 1:
		return errors.New("-api mpi needs ranks that MPI's own launcher has started; use mpirun -np instead of -np")
	case cfg.jsonPath != "" && cfg.jsonPath == cfg.csvPath:
		return errors.New("-json and -csv name the same file")
	}
	return nil
}

func newFlagSet() *flag.FlagSet {
	flags := flag.NewFlagSet("mpibench", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	return flags
}

func into[T any](value *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*value, err = parse(text)
		return err
	}
}

func listInto[T any](list *[]T, all []T, parse func(string) (T, error)) func(string) error {
	return into(list, func(text string) ([]T, error) { return parseList(text, all, parse) })
}

// parseList reads items with commas between them, or the word "all".
func parseList[T any](text string, all []T, parse func(string) (T, error)) (list []T, err error) {
	if text == "all" && all != nil {
		return all, nil
	}
	for word := range strings.SplitSeq(text, ",") {
		item, err := parse(strings.TrimSpace(word))
		if err != nil {
			return nil, err
		}
		list = append(list, item)
	}
	return list, nil
}

func parsePositive(text string) (int, error) {
	if n, err := strconv.Atoi(text); err == nil && n > 0 {
		return n, nil
	}
	return 0, errors.New("use a whole number from 1 up")
}

func parseRoot(text string) (int, error) {
	if text == "all" {
		return rotating, nil
	}
	if root, err := strconv.Atoi(text); err == nil && root >= 0 {
		return root, nil
	}
	return 0, errors.New("use a rank, or all")
}

func parseBudget(text string) (time.Duration, error) {
	for _, unit := range []string{"", "s"} {
		if d, err := time.ParseDuration(text + unit); err == nil && d > 0 {
			return d, nil
		}
	}
	return 0, errors.New("use a positive time, such as 0.5 or 50ms")
}
