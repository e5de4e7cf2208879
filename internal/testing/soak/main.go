// Soak runs seeded random programs of collectives on random groups, with random delays
// and faults, and checks every result and every error against a serial model. It fails
// on a hang, on a wrong value, and on a process, segment or file that a job leaves.
//
// scripts/soak builds and runs it.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"time"
)

type config struct {
	seed          uint64
	calls, faults int
	only          int
	mpirun        string
	onHost        func(host int, command ...string) []string // nil without a testbed
	hosts         int
	onlyTCP       bool
	limit         time.Duration
}

// faultsPerJob includes the one with which a job may end.
const faultsPerJob = 5

func main() {
	if text := os.Getenv(jobVariable); text != "" {
		os.Exit(rankMain(text))
	}
	var c config
	flag.Uint64Var(&c.seed, "seed", rand.Uint64N(1e6), "the seed of all programs")
	flag.IntVar(&c.calls, "calls", 100_000, "how many calls to check")
	flag.IntVar(&c.faults, "faults", 200, "how many faults to inject")
	flag.IntVar(&c.only, "only", 0, "run only the job with this `number`")
	flag.StringVar(&c.mpirun, "mpirun", "", "start some jobs with this `launcher`")
	testbed := flag.String("testbed", "", "spread some jobs over the hosts of this `script`")
	flag.BoolVar(&c.onlyTCP, "tcp", false, "run all jobs on the testbed's hosts, with backend tcp")
	flag.IntVar(&c.hosts, "hosts", 3, "how many hosts the testbed has")
	flag.DurationVar(&c.limit, "limit", 5*time.Minute, "how long a job may take before it counts as hung")
	flag.Parse()
	if *testbed != "" {
		c.onHost = func(host int, command ...string) []string {
			return append([]string{*testbed, "on", fmt.Sprint("node", 1+host)}, command...)
		}
	}
	if flag.NArg() > 0 || c.calls < 0 || c.faults < 0 || c.hosts < 1 || c.only < 0 || c.only > c.jobs() {
		flag.Usage()
		os.Exit(2)
	}
	if err := c.run(os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

func (c *config) jobs() int { return max(1, (c.faults+faultsPerJob-1)/faultsPerJob, c.calls/5000) }

func (c *config) run(out io.Writer) error {
	if c.onlyTCP && c.onHost == nil {
		return errors.New("-tcp needs hosts; run scripts/soak as root, or give -testbed")
	}
	settings, jobs := c.settings(), c.jobs()
	share := func(total, i int) int { return total*(i+1)/jobs - total*i/jobs }
	var calls, faults int
	for i := range jobs {
		if c.only != 0 && c.only != i+1 {
			continue
		}
		seed := c.seed<<20 + uint64(i)
		s, start := settings[i%len(settings)], time.Now()
		j := job{Seed: seed, Ranks: 2 + rand.New(rand.NewPCG(seed, 0)).IntN(6), Calls: share(c.calls, i), Faults: share(c.faults, i), Setting: s}
		if err := c.supervise(j); err != nil {
			return fmt.Errorf("job %d (%d ranks, %s): %w\nrepeat it with -seed %d -calls %d -faults %d -tcp=%t -only %d", i+1, j.Ranks, s, err, c.seed, c.calls, c.faults, c.onlyTCP, i+1)
		}
		calls, faults = calls+j.Calls, faults+j.Faults
		_, _ = fmt.Fprintf(out, "job %d of %d: %d ranks, %s: %.1f s\n", i+1, jobs, j.Ranks, s, time.Since(start).Seconds())
	}
	_, err := fmt.Fprintf(out, "seed %d: %d calls and %d faults, with no hang, no wrong value and nothing left\n", c.seed, calls, faults)
	return err
}
