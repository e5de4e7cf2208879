package main

import (
	"errors"
	"flag"
	"math"
	"strings"

	"github.com/lockstep/lockstep/internal/launcher"
	"github.com/lockstep/lockstep/internal/nodelauncher"
)

// defineLogFlags defines torchrun's flags for output. Any of them gives --log-dir torchrun's meaning.
func defineLogFlags(flags *flag.FlagSet, cfg *nodelauncher.Config) {
	flags.Func("redirects", "", func(text string) error { return into(&logs(cfg).Redirects, parseStreams)(text) })
	flags.Func("tee", "", func(text string) error { return into(&logs(cfg).Tee, parseStreams)(text) })
	flags.Func("local-ranks-filter", "", func(text string) error { return into(&logs(cfg).Shown, parseRanks)(text) })
	flags.Func("log-line-prefix-template", "", func(text string) error {
		logs(cfg).Prefix = text
		return nil
	})
	for stream, name := range []string{"duplicate-stdout-filters", "duplicate-stderr-filters"} {
		flags.Func(name, "", func(text string) error {
			logs(cfg).Duplicate[stream] = splitFilters(text)
			return nil
		})
	}
	flags.Func("logs-specs", "", func(name string) error {
		if name != "default" {
			return errors.New("it names a Python class, which distrun cannot load; use --redirects and --tee")
		}
		return nil
	})
}

func logs(cfg *nodelauncher.Config) *launcher.Logs {
	if cfg.Logs == nil {
		cfg.Logs = new(launcher.Logs)
	}
	return cfg.Logs
}

// parseStreams reads 3, or 0:1,1:2.
func parseStreams(text string) (launcher.Streams, error) {
	bad := errors.New("give 1 for stdout, 2 for stderr, 3 for both or 0; or one for each local rank, as in 0:1,1:3")
	if selected, err := between(0, 3)(text); err == nil {
		return launcher.Streams{launcher.AllRanks: selected}, nil
	}
	streams := launcher.Streams{}
	for pair := range strings.SplitSeq(text, ",") {
		left, right, _ := strings.Cut(pair, ":")
		rank, rankErr := between(0, math.MaxInt32)(left)
		selected, err := between(0, 3)(right)
		if rankErr != nil || err != nil {
			return nil, bad
		}
		streams[rank] = selected
	}
	return streams, nil
}

func parseRanks(text string) (ranks []int, err error) {
	if text == "" {
		return nil, nil
	}
	for word := range strings.SplitSeq(text, ",") {
		rank, err := between(0, math.MaxInt32)(strings.TrimSpace(word))
		if err != nil {
			return nil, errors.New("give local ranks with commas between them, as in 0,1")
		}
		ranks = append(ranks, rank)
	}
	return ranks, nil
}

// splitFilters splits at commas. Two commas stand for one in a filter.
func splitFilters(text string) []string {
	if text == "" {
		return nil
	}
	filters := strings.Split(strings.ReplaceAll(text, ",,", "\x00"), ",") // no argument holds a NUL
	for i := range filters {
		filters[i] = strings.ReplaceAll(filters[i], "\x00", ",")
	}
	return filters
}
