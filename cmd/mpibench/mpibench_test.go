package main

import (
	"context"
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/bench/results"
	"github.com/lockstep/lockstep/internal/testing/gpudouble"
	"github.com/lockstep/lockstep/internal/testing/testjob"
)

func TestSizes(t *testing.T) {
	for args, want := range map[string][]int{
		"-b 8 -e 64 -f 2":                 {8, 16, 32, 64},
		"-b 1k -e 63K -f 8":               {1 << 10, 8 << 10},
		"-b 1GiB":                         {1 << 30},
		"-e 1M -f 9223372036854775807":    {8},
		"-b 8 -e 30 -i 10":                {8, 18, 28},
		"-b 8 -e 8 -i 1M -g 1":            {8},
		"--minbytes 4 --maxbytes 8":       {4, 8},
		"-sizes 4,7,10B,1.5kB,2MiB,1024T": {4, 7, 10, 1536, 2 << 20, 1 << 50},
	} {
		cfg, err := parseArgs(strings.Fields("all_reduce_perf " + args))
		require.NoError(t, err, args)
		require.Equal(t, want, cfg.sizes, args)
	}
}

func TestBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"":                                 "name a benchmark",
		"-b 8":                             "the first argument must be allreduce",
		"allreduce 8":                      `unexpected argument "8"`,
		"allreduce -b 1M -e 1k":            "is larger than -e",
		"allreduce -b 0":                   "less than one byte",
		"allreduce -b -8":                  "is no size",
		"allreduce -e 9999T":               "more than any machine holds",
		"allreduce -f 1":                   "at least 2",
		"allreduce -i 1":                   "choose a larger step",
		"allreduce -i 8 -f 2":              "either a step",
		"allreduce -n 0":                   "time at least 1 call",
		"allreduce -n 1 -time 1":           "either -n or -time",
		"allreduce -time 0":                "use a positive time",
		"allreduce -w -1":                  "cannot be negative",
		"allreduce -c -1":                  "cannot be negative",
		"allreduce -np 0":                  "from 1 up",
		"allreduce -g 8":                   "a rank has one GPU",
		"allreduce -api c":                 "use dist or mpi",
		"allreduce -api mpi -backend gloo": "cannot use -backend gloo",
		"allreduce -api mpi -np 2":         "use mpirun",
		"allreduce -sizes 8 -f 2":          "either -sizes or a range",
		"allreduce -sizes 8,,16":           `"" is no size`,
		"allreduce -d fp8":                 `there is no type "fp8"`,
		"allreduce -o xor":                 `there is no operation "xor"`,
		"allreduce -d int32 -o avg":        "needs a floating-point type",
		"allreduce -shared -backend nccl":  "give one of them",
		"allreduce -json a -csv a":         "the same file",
		"reduce -r first":                  "use a rank, or all",
		"broadcast -pieces 4":              "only for allreduce",
	} {
		_, err := parseArgs(strings.Fields(args))
		require.ErrorContains(t, err, want, args)
	}
}

func TestResultsFitEveryType(t *testing.T) {
	for _, ranks := range []int{1, 2, 6, 7, 16, 1000} {
		for i := range period {
			for _, op := range operations[:4] {
				require.InDelta(t, 64, reduced(op.dist, ranks, ranks, i), 63, "%s of %d ranks", op.name, ranks)
			}
		}
	}
}

func TestAlone(t *testing.T) {
	ctx := context.Background()
	world, err := dist.Init(ctx)
	require.NoError(t, err)
	defer func() { require.NoError(t, dist.Finalize()) }()
	parse := func(args string) config {
		cfg, err := parseArgs(strings.Fields(args))
		require.NoError(t, err)
		return cfg
	}

	t.Run("what cannot run", func(t *testing.T) {
		for args, want := range map[string]string{
			"allreduce -b 1024T":         "choose a smaller size",
			"latency":                    "need two ranks",
			"reduce -r 1":                "the ranks run from 0 to 0",
			"barrier -json /no/such/dir": "could not be saved",
		} {
			require.ErrorContains(t, bench(ctx, world, parse(args)), want, args)
		}
	})

	t.Run("a wrong result is an error", func(t *testing.T) {
		s := &session{config: parse("allreduce -n 1"), world: world, clock: hostClock{}}
		m, err := allocate[float32](ctx, s, 1024)
		require.NoError(t, err)
		same := func(x float32) float32 { return x }
		faulty := &measurement[float32]{
			benchmark: benchmarks[0], position: position{ranks: 1}, datatype: s.datatypes[0], codec: codec[float32]{same, same}, op: operations[0], count: 1024,
		}
		faulty.divide(m, m, 0)
		require.NoError(t, faulty.measure(ctx, s, func(s *bufferSet[float32], _ int) error {
			s.dst.host[1023]++
			return nil
		}, 0))
		require.EqualError(t, s.conclude(), "2 elements were wrong")
	})

	t.Run("a late rank", func(t *testing.T) {
		const late = 200 * time.Millisecond
		var runs []int
		start := time.Now()
		took, err := timeCalls(ctx, world, parse("barrier -n 1 -w 2 -late "+late.String()).schedule, hostClock{}, func(calls int) error {
			runs = append(runs, calls)
			return nil
		})
		require.NoError(t, err)
		require.Equal(t, []int{recoveryCalls, 1, 2, recoveryCalls, 1}, runs)
		require.GreaterOrEqual(t, time.Since(start), 2*late)
		require.Less(t, took.mean, late.Seconds(), "the delay is not timed")
	})

	t.Run("laps", func(t *testing.T) {
		var laps []int
		took, err := timeCalls(ctx, world, schedule{calls: 100_001, warmup: 2}, hostClock{}, func(calls int) error {
			laps = append(laps, calls)
			return nil
		})
		require.NoError(t, err)
		require.Equal(t, []int{1, 2}, laps[:2])
		require.Equal(t, 100_001, took.calls)
		require.Greater(t, took.lap, 1, "short calls share a reading of the clock")
		timed := 0
		for _, calls := range laps[len(laps)-(took.calls+took.lap-1)/took.lap:] {
			timed += calls
		}
		require.Equal(t, took.calls, timed)

		took, err = timeCalls(ctx, world, schedule{budget: time.Nanosecond}, hostClock{}, func(calls int) error {
			time.Sleep(time.Duration(calls) * time.Millisecond)
			return nil
		})
		require.NoError(t, err)
		require.Equal(t, []int{minCalls, 1}, []int{took.calls, took.lap})
		require.GreaterOrEqual(t, min(took.mean, took.median, took.p99), 1e-3)
		require.Equal(t, []float64{2, 4}, []float64{percentile([]float64{1, 2, 3, 4}, 50), percentile([]float64{1, 2, 3, 4}, 99)})
	})
}

func TestJobs(t *testing.T) {
	program := testjob.Build(t, ".")
	job := func(ranks int, args string) testjob.Job {
		return testjob.Job{Ranks: ranks, Command: append([]string{program}, strings.Fields(args)...)}
	}
	saved := func(t *testing.T, l testjob.Launcher, job testjob.Job) *results.Run {
		path := filepath.Join(t.TempDir(), "run.json")
		job.Command = append(job.Command, "-n", "2", "-w", "0", "-json", path)
		l.MustRun(t, job)
		runs, err := readRuns([]string{path})
		require.NoError(t, err)
		return runs[0]
	}
	refused := func(t *testing.T, l testjob.Launcher, job testjob.Job, want string) {
		r := l.Run(t, job)
		require.NotZero(t, r.ExitCode)
		require.Equal(t, 1, strings.Count(r.Output, want), r.Output)
	}

	testjob.Each(t, func(t *testing.T, l testjob.Launcher) {
		out := l.MustRun(t, job(2, "all -b 8 -e 32k -f 64 -time 1ms -api mpi"))
		require.Regexp(t, `api mpi, backend mpi, ranks 2, nodes 1\n# library: (Open MPI|MPICH)`, out)
		require.Len(t, regexp.MustCompile(`(?m)^ +\d+ +\d+ +float +sum +-1( +\d+\.\d+){3} +0( +\d+\.\d+){2}$`).FindAllString(out, -1), 9, out)
		refused(t, l, job(2, "allreduce -n 0"), "time at least 1 call")
	})
	t.Run("beyond memory", func(t *testing.T) {
		refused(t, testjob.Launchers(t)[0], job(2, "allreduce -b 100T"), "choose a smaller size")
		refused(t, testjob.Launcher{}, job(1, "allreduce -np 3 -b 100T"), "choose a smaller size")
	})
	t.Run("everything", func(t *testing.T) {
		table := filepath.Join(t.TempDir(), "run.csv")
		run := saved(t, testjob.Launcher{}, job(1, "all -np 3 -d all -o all -sizes 1,2,3000 -csv "+table))
		require.Len(t, run.Ranks, 3)
		// 4 reductions with 44 pairs of type and operation, 12 other calls with 10 types, and a barrier.
		require.Len(t, seriesOf(run), 4*44+12*10+1)
		for _, row := range run.Rows {
			want, known := map[string]float64{"allreduce": 4. / 3, "broadcast": 1, "allgather": 2. / 3, "alltoall": 2. / 3}[row.Benchmark]
			if known && row.Size == 3000 {
				require.InEpsilon(t, 3/row.Time, row.AlgBW, 1e-9)
				require.InEpsilon(t, want, row.BusBW/row.AlgBW, 1e-9)
			}
		}
		text, err := os.ReadFile(table)
		require.NoError(t, err)
		lines, err := csv.NewReader(strings.NewReader(string(text))).ReadAll()
		require.NoError(t, err)
		require.Len(t, lines, 1+len(run.Rows))
		require.Equal(t, "1,dist,shm,host,false,3,1,allreduce,int8,sum,-1,1,1,1,2", strings.Join(lines[1][:15], ","))
	})
	t.Run("cold and shared", func(t *testing.T) {
		run := saved(t, testjob.Launcher{}, job(1, "all -np 2 -cold -shared -r 1 -sizes 8,300k"))
		require.Equal(t, "api dist, backend shm, ranks 2, nodes 1, shared buffers, cold", run.String())
		require.Equal(t, "broadcast float root 1", run.Rows[2].String())
	})
	t.Run("device buffers, on the test double", func(t *testing.T) {
		gpus := gpudouble.Build(t)
		for args, rows := range map[string]int{"all -d float,bfloat16 -o sum,avg": 2*2*(4*2+12) + 1, "allreduce -pieces 3": 2} {
			job := job(2, args+" -backend nccl -sizes 16,5k")
			job.Env = gpus.Env(t, 2)
			run := saved(t, testjob.Direct, job)
			require.Equal(t, "api dist, backend nccl, ranks 2, nodes 1, device buffers", run.String())
			require.Equal(t, "cuda:1", run.Ranks[1].Device)
			require.Contains(t, run.Library, "NCCL")
			require.Len(t, run.Rows, rows)
		}

		const skew = 1e9 // µs that only the device's clock sees, in each batch
		job := job(2, "allreduce -backend nccl -sizes 16")
		job.Env = append(gpus.Env(t, 2), fmt.Sprint("LOCKSTEP_TEST_DOUBLE_EXTRA_MS=", int(skew/1000)))
		row := saved(t, testjob.Direct, job).Rows[0]
		require.InEpsilon(t, skew, row.Time*float64(row.Calls), 0.1)
	})
	t.Run("tcp on three hosts", func(t *testing.T) {
		run := saved(t, testjob.Direct, job(4, "all -backend tcp -sizes 16,300k").On(testjob.NewHosts(t, 3)))
		require.Equal(t, "api dist, backend tcp, ranks 4, nodes 3", run.String())
	})
	t.Run("pieces", func(t *testing.T) {
		run := saved(t, testjob.Direct, job(2, "allreduce -pieces 1,1000 -sizes 8,1000k"))
		var pieces []int
		for _, row := range run.Rows {
			pieces = append(pieces, row.Pieces)
		}
		require.Equal(t, []int{1, 2, 1, 1000}, pieces)
	})
}
