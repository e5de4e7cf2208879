package main

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/testjob"
)

func TestSizes(t *testing.T) {
	for args, want := range map[string][]int{
		"-b 8 -e 64 -f 2":                 {8, 16, 32, 64},
		"-b 1k -e 63K -f 8":               {1 << 10, 8 << 10},
		"-b 1GiB":                         {1 << 30},
		"-e 1M -f 9223372036854775807":    {8},
		"-sizes 4,7,10B,1.5kB,2MiB,1024T": {4, 4, 8, 1536, 2 << 20, 1 << 50},
	} {
		cfg, err := parseArgs(strings.Fields("allreduce " + args))
		require.NoError(t, err, args)
		require.Equal(t, want, cfg.sizes, args)
	}
}

func TestBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"":                        "name a benchmark",
		"-b 8":                    "the first argument must be allreduce",
		"allreduce 8":             `unexpected argument "8"`,
		"allreduce -b 1M -e 1k":   "is larger than -e",
		"allreduce -b 0":          "less than one float32",
		"allreduce -b -8":         "is no size",
		"allreduce -e 9999T":      "more than any machine holds",
		"allreduce -f 1":          "at least 2",
		"allreduce -n 0":          "time at least 1 call",
		"allreduce -w -1":         "cannot be negative",
		"allreduce -api c":        "use dist or mpi",
		"allreduce -sizes 8 -f 2": "either -sizes or a range",
		"allreduce -sizes 8,,16":  `"" is no size`,
	} {
		_, err := parseArgs(strings.Fields(args))
		require.ErrorContains(t, err, want, args)
	}
}

func FuzzParseSize(f *testing.F) {
	for _, seed := range []string{"8", "4k", "64M", "1GiB", "1.5 kb", "1e9", strings.Repeat("9", 400)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := parseSize(text); err == nil {
			require.Positive(t, size)
			require.Zero(t, size%elementSize)
			again, err := parseSize(strconv.Itoa(size))
			require.NoError(t, err)
			require.Equal(t, size, again)
		}
	})
}

func TestWrongResultIsAnError(t *testing.T) {
	ctx := context.Background()
	world, err := dist.Init(ctx)
	require.NoError(t, err)
	faulty := func(buf []float32, _ int) error {
		buf[len(buf)-1]++
		return nil
	}
	require.EqualError(t, benchAllReduce(ctx, world, config{sizes: []int{4096}, calls: 1}, faulty), "mpibench: 2 elements were wrong")
	require.ErrorContains(t, benchAllReduce(ctx, world, config{sizes: []int{maxSize}}, faulty), "choose a smaller size")
	require.NoError(t, dist.Finalize())
}

func TestUnderLaunchers(t *testing.T) {
	program := testjob.Build(t, ".")
	row := regexp.MustCompile(`(?m)^ +\d+ +\d+ +float +sum +-1( +\d+\.\d+){3} +0$`)
	testjob.Each(t, func(t *testing.T, l testjob.Launcher) {
		for _, api := range []string{distAPI, mpiAPI} {
			out := l.MustRun(t, testjob.Job{Ranks: 2, Command: []string{program, "allreduce", "-b", "8", "-e", "2M", "-f", "64", "-api", api}})
			require.Contains(t, out, "api "+api)
			require.Len(t, row.FindAllString(out, -1), 4, out)
		}
		r := l.Run(t, testjob.Job{Ranks: 2, Command: []string{program, "allreduce", "-n", "0"}})
		require.NotZero(t, r.ExitCode)
		require.Equal(t, 1, strings.Count(r.Output, "time at least 1 call"), r.Output)
	})
}
