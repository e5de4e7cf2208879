package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/bench/results"
)

// Under a name that starts with osu_, the flags are those of the OSU micro-benchmarks. They are
// translated into ours. Where both use a letter, its value tells them apart, except for -i.

const osuUsage = `
Under a name such as osu_latency, osu_bw, osu_bibw or osu_allreduce, OSU's flags work too:

  -m [MIN:]MAX   sizes of one rank's message, which double
  -i COUNT       timed iterations; -stepbytes is the step
  -x COUNT       warm-up iterations
  -W COUNT       messages in an iteration of osu_bw and osu_bibw (default 64)
  -M BYTES       the largest size
  -T TYPE        mpi_char, mpi_int, mpi_float or all
  -d cuda        as -backend nccl
  -b multiple    as -cold
  -c -f -z       change nothing: results are always checked, and percentiles shown
`

func isOSU(name string) bool { return strings.HasPrefix(strings.ToLower(name), "osu_") }

// withOwnName puts the program's name first if that is one of OSU's, as with a link.
func withOwnName(program string, args []string) []string {
	if name := filepath.Base(program); isOSU(name) {
		return append([]string{name}, args...)
	}
	return args
}

var osuLongNames = map[string]string{
	"message-size": "m", "iterations": "i", "warmup": "x", "window-size": "W", "mem-limit": "M", "type": "T",
	"accelerator": "d", "buffer-num": "b", "validation": "c", "full": "f", "tail-lat": "z",
}

var osuTypes = map[string]string{"mpi_char": "int8", "mpi_int": "int32", "mpi_float": "float", "all": "int8,int32,float"}

// osuFlags are those that have no counterpart among ours.
type osuFlags struct {
	iterations, warmup, window int // warmup is -1 unless it was given
	first, last, limit         int // sizes
	typed                      bool
	ours                       []string
}

// translateOSU returns our flags for args, and whether their sizes are those of one rank's part.
func translateOSU(list []*benchmark, args []string) (ours []string, perRank bool, err error) {
	o := osuFlags{warmup: -1, window: 64}
	for len(args) > 0 {
		used, err := o.take(args)
		if err != nil {
			return nil, false, fmt.Errorf("%s: %w", strings.Join(args[:min(used, len(args))], " "), err)
		}
		args = args[used:]
	}
	add := func(flag string, value int) { o.ours = append(o.ours, flag, strconv.Itoa(value)) }
	if slices.ContainsFunc(list, func(b *benchmark) bool { return !b.pair || b.roundTrip }) {
		o.window = 1
	}
	if o.iterations > 0 {
		add("-n", o.iterations*o.window)
	}
	if o.warmup >= 0 {
		add("-w", o.warmup*o.window)
	}
	if o.limit > 0 && (o.last == 0 || o.limit < o.last) {
		o.last = o.limit
	}
	if o.last > 0 {
		add("-e", o.last)
	}
	if o.first > o.last {
		return nil, false, fmt.Errorf("-m starts at %d bytes, but the largest size is %d", o.first, o.last)
	}
	if o.first > 0 {
		add("-b", o.first)
	}
	if o.first > 0 && !o.typed && !slices.ContainsFunc(list, func(b *benchmark) bool { return b.reduces }) {
		o.ours = append(o.ours, "-d", "int8")
	}
	return o.ours, o.first > 0, nil
}

// take reads the first flag of args, and returns how many words that was.
func (o *osuFlags) take(args []string) (used int, err error) {
	name, value, used := splitOSUFlag(args)
	isNumber := value != "" && strings.Trim(value, "0123456789") == ""
	switch {
	case args[0] == "H": // buffers on the host
		return 1, nil
	case args[0] == "D":
		return 1, errors.New("for buffers on the device, give -d cuda and leave out the letters")
	case name == "z", (name == "c" || name == "f") && !isNumber:
		return 1, nil
	case name == "m":
		o.first, o.last, err = parseOSUSizes(value)
	case name == "i":
		if o.iterations, err = parsePositive(value); err != nil {
			err = fmt.Errorf("%w: these are OSU's iterations, and a step between sizes is -stepbytes", err)
		}
	case name == "x" && value == "0":
		o.warmup = 0
	case name == "x":
		o.warmup, err = parsePositive(value)
	case name == "W":
		o.window, err = parsePositive(value)
	case name == "M":
		o.limit, err = results.ParseSize(value)
	case name == "T" && osuTypes[value] == "":
		err = errors.New("use mpi_char, mpi_int, mpi_float or all")
	case name == "T":
		o.ours, o.typed = append(o.ours, "-d", osuTypes[value]), true
	case name == "d" && value == "cuda":
		o.ours = append(o.ours, "-backend", "nccl")
	case name == "b" && value == "multiple":
		o.ours = append(o.ours, "-cold")
	case name == "b" && value == "single":
	default:
		o.ours, o.typed = append(o.ours, args[0]), o.typed || name == "d" || name == "datatype"
		return 1, nil
	}
	return used, err
}

// splitOSUFlag reads -i 100, -i100, --iterations 100 or --iterations=100, as getopt does. name is
// empty if args starts with no flag.
func splitOSUFlag(args []string) (name, value string, used int) {
	word, isFlag := strings.CutPrefix(args[0], "-")
	if !isFlag {
		return "", "", 1
	}
	name, value, attached := strings.Cut(strings.TrimPrefix(word, "-"), "=")
	if short, known := osuLongNames[name]; known {
		name = short
	}
	switch {
	case attached:
		return name, value, 1
	case len(name) > 1 && strings.ContainsAny(name[1:2], "0123456789:"):
		return name[:1], name[1:], 1
	case len(args) > 1:
		return name, args[1], 2
	}
	return name, "", 1
}

// parseOSUSizes reads MAX, MIN:MAX, MIN: or :MAX.
func parseOSUSizes(text string) (first, last int, err error) {
	lo, hi, both := strings.Cut(text, ":")
	if !both {
		lo, hi = "", lo
	}
	first, last = 1, 1<<20
	if lo != "" && lo != "0" {
		first, err = results.ParseSize(lo)
	}
	if err == nil && (hi != "" || !both) {
		last, err = results.ParseSize(hi)
	} else {
		last = max(last, first)
	}
	return first, last, err
}
