package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestOSUFlags(t *testing.T) {
	type chosen struct {
		sizes         []int
		calls, warmup int
		datatype      string
	}
	for line, want := range map[string]chosen{
		"osu_latency -i 100 -x 7 -m 2:8":                         {[]int{2, 4, 8}, 100, 7, "int8"},
		"osu_latency -i100 -x0 -m4 -f -c -z H H":                 {[]int{1, 2, 4}, 100, 0, "int8"},
		"osu_allreduce --iterations=3 --message-size 4:16 -M 8":  {[]int{4, 8}, 3, 5, "float"},
		"osu_bw -i 10 -x 1 -m 1048576: -T mpi_int":               {[]int{1 << 20}, 640, 64, "int32"},
		"osu_bibw -W 8 -i 10 -m 0:1 -b single":                   {[]int{1}, 80, 5, "int8"},
		"osu_bw -b 8 -e 128 -f 4 -c 0 -n 9 -d half":              {[]int{8, 32, 128}, 9, 5, "half"},
		"osu_bcast -b 8 -e 24 -stepbytes 8 --iters 2 -np 2 -w 1": {[]int{8, 16, 24}, 2, 1, "float"},
		"latency -b 8 -e 208 -i 100":                             {[]int{8, 108, 208}, 0, 5, "float"},
	} {
		cfg, err := parseArgs(strings.Fields(line))
		require.NoError(t, err, line)
		require.Equal(t, want, chosen{cfg.sizes, cfg.calls, cfg.warmup, cfg.datatypes[0].name}, line)
	}
	for line, want := range map[string]string{
		"osu_latency -i 4k":     "-stepbytes",
		"osu_latency -i":        "-i: use a whole number",
		"osu_latency -m 8:4":    "-m starts at 8",
		"osu_latency -m x":      "-m x: ",
		"osu_latency -T double": "mpi_float",
		"osu_latency D D":       "-d cuda",
		"osu_latency -q":        "not defined: -q",
	} {
		_, err := parseArgs(strings.Fields(line))
		require.ErrorContains(t, err, want, line)
	}
	require.Equal(t, []string{"osu_bw", "-f"}, withOwnName("/opt/osu_bw", []string{"-f"}))
}

func FuzzOSUFlags(f *testing.F) {
	f.Add("-i100 --message-size=1:8 -x 0 -c -W")
	f.Fuzz(func(t *testing.T, line string) {
		if cfg, err := parseArgs(append([]string{"osu_bw"}, strings.Fields(line)...)); err == nil {
			require.NotEmpty(t, cfg.sizes)
		}
	})
}

func TestOSUJobs(t *testing.T) {
	program := testjob.Build(t, ".")
	run := func(ranks int, line string) string {
		return testjob.Direct.MustRun(t, testjob.Job{Ranks: ranks, Command: append([]string{program}, strings.Fields(line)...)})
	}
	out := run(3, "osu_allgather,osu_bibw,osu_scan -m 64:64 -i 2")
	require.Contains(t, out, "# timing package dist, and not an MPI library's calls")
	require.Regexp(t, `(?s)# allgather\n.*\n +192 +16 .*# bibw\n.*\n +64 +16 .*# scan\n.*\n +64 +16 .*wrong elements: 0`, out)
	require.NotContains(t, out, "one rank")
	require.Contains(t, run(1, "osu_allreduce -m 4 -i 2"), "with one rank no data crosses")
}
