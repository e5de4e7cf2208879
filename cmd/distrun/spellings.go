package main

import (
	"flag"
	"slices"
	"strings"
)

// shortNames maps each other name of a flag to its long one.
var shortNames = map[string]string{"n": "nproc-per-node", "np": "nproc-per-node", "r": "redirects", "t": "tee", "m": "module"}

// addSpellings defines each flag's short names, and its name with underscores.
func addSpellings(flags *flag.FlagSet) {
	for _, name := range longNames(flags) {
		if strings.Contains(name, "-") {
			flags.Var(flags.Lookup(name).Value, strings.ReplaceAll(name, "-", "_"), "")
		}
	}
	for short, long := range shortNames {
		flags.Var(flags.Lookup(long).Value, short, "")
	}
}

func longName(name string) string {
	if long, ok := shortNames[name]; ok {
		return long
	}
	return strings.ReplaceAll(name, "_", "-")
}

func longNames(flags *flag.FlagSet) (names []string) {
	flags.VisitAll(func(f *flag.Flag) {
		if longName(f.Name) == f.Name {
			names = append(names, f.Name)
		}
	})
	return names
}

// expandAbbreviations rewrites what Python's argparse takes and package flag does not: the
// start of only one flag's name, such as --nnode, and a value joined to a letter, such as -r3.
func expandAbbreviations(flags *flag.FlagSet, args []string) []string {
	args = slices.Clone(args)
	for i := 0; i < len(args) && strings.HasPrefix(args[i], "-") && strings.Trim(args[i], "-") != ""; i++ {
		name, _, _ := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		if flags.Lookup(name) == nil {
			args[i] = expand(flags, args[i], name)
		}
		name, _, hasValue := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		f := flags.Lookup(name)
		if f == nil {
			break // Parse says so
		}
		if _, isSwitch := f.Value.(interface{ IsBoolFlag() bool }); !isSwitch && !hasValue {
			i++
		}
	}
	return args
}

func expand(flags *flag.FlagSet, arg, name string) string {
	rest, isLong := strings.CutPrefix(arg, "--"+name)
	if !isLong {
		if len(arg) > 2 && (arg[1] == 'r' || arg[1] == 't') && '0' <= arg[2] && arg[2] <= '9' {
			return arg[:2] + "=" + arg[2:]
		}
		return arg
	}
	matches := slices.DeleteFunc(longNames(flags), func(long string) bool { return !strings.HasPrefix(long, longName(name)) })
	if len(matches) != 1 {
		return arg
	}
	return "--" + matches[0] + rest
}
