// Soak runs seeded random programs of collectives on random groups, with random delays
// and faults, and checks every result and every error against a serial model. It fails
// on a hang, on a wrong value, on an error that blames a healthy rank, and on a process,
// segment or file that a job leaves.
//
// scripts/soak builds and runs it.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"
)

type config struct {
	seed           uint64
	calls, faults  int
	only           int
	setting, fault string // parts of the names of those to use
	onlyTCP        bool
	mpiruns        []string
	testbeds       []testbed
	hosts          int // in each testbed
	parallel       int
	keepGoing      bool
	limit          time.Duration
}

func main() {
	if text := os.Getenv(jobVariable); text != "" {
		os.Exit(rankMain(text))
	}
	var c config
	flag.Uint64Var(&c.seed, "seed", rand.Uint64N(1e6), "the seed of all programs")
	flag.IntVar(&c.calls, "calls", 100_000, "how many calls to check")
	flag.IntVar(&c.faults, "faults", 200, "how many faults to inject")
	flag.IntVar(&c.only, "only", 0, "run only the job with this `number`")
	flag.StringVar(&c.setting, "setting", "", "use only the settings whose names contain this `text`")
	flag.StringVar(&c.fault, "fault", "", "inject only the faults whose names contain this `text`")
	flag.BoolVar(&c.onlyTCP, "tcp", false, "run all jobs on the testbed's hosts, with backend tcp")
	flag.Func("mpirun", "start some jobs with this `launcher`; it can be repeated", func(path string) error {
		c.mpiruns = append(c.mpiruns, path)
		return nil
	})
	script := flag.String("testbed", "", "spread some jobs over the hosts of this `script`")
	var folders []string
	flag.Func("state", "the `folder` of a testbed, which runs one job at a time; it can be repeated (default $TESTBED)", func(path string) error {
		folders = append(folders, path)
		return nil
	})
	flag.IntVar(&c.hosts, "hosts", 3, "how many hosts a testbed has")
	flag.IntVar(&c.parallel, "parallel", 1, "how many jobs run at once")
	flag.BoolVar(&c.keepGoing, "keep-going", false, "run the remaining jobs after one has failed")
	flag.DurationVar(&c.limit, "limit", 5*time.Minute, "how long a job may take before it counts as hung")
	flag.Parse()
	for _, folder := range folders {
		c.testbeds = append(c.testbeds, testbed{"env", "TESTBED=" + folder, *script})
	}
	if *script != "" && folders == nil {
		c.testbeds = []testbed{{*script}}
	}
	if flag.NArg() > 0 || c.calls < 0 || c.faults < 0 || c.hosts < 1 || c.only < 0 || c.parallel < 1 || *script == "" && folders != nil {
		flag.Usage()
		os.Exit(2)
	}
	if err := c.run(os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

func (c *config) run(out io.Writer) error {
	jobs, err := c.plan()
	if err != nil {
		return err
	}
	t := tally{out: out, jobs: len(jobs), faults: map[string]int{}}
	if c.only > len(jobs) {
		return fmt.Errorf("there is no job %d; these flags make %d", c.only, len(jobs))
	} else if c.only > 0 {
		jobs = jobs[c.only-1 : c.only]
	}
	turns, free := make(chan struct{}, c.parallel), make(chan testbed, len(c.testbeds))
	for _, tb := range c.testbeds {
		free <- tb
	}
	var wg sync.WaitGroup
	for _, j := range jobs {
		turns <- struct{}{}
		if t.failures() != nil && !c.keepGoing {
			break
		}
		if j.Setting.OnHosts {
			j.Testbed = <-free
		}
		wg.Go(func() {
			start := time.Now()
			err := c.supervise(j)
			t.add(j, time.Since(start), err)
			if j.Setting.OnHosts {
				free <- j.Testbed
			}
			<-turns
		})
	}
	wg.Wait()
	if err := t.failures(); err != nil {
		return fmt.Errorf("%w\nto repeat a job, add -seed %d -only NUMBER to the same flags", err, c.seed)
	}
	return t.summarize(c.seed)
}

// A tally counts what the finished jobs have done.
type tally struct {
	out  io.Writer
	jobs int

	mu     sync.Mutex
	calls  int
	faults map[string]int
	failed []error
}

func (t *tally) add(j job, took time.Duration, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	verdict := "passed"
	if err != nil {
		verdict = "FAILED"
		t.failed = append(t.failed, fmt.Errorf("job %d (%v): %w", j.Number, j, err))
	}
	t.calls += j.Calls
	for _, name := range j.Faults {
		t.faults[name]++
	}
	_, _ = fmt.Fprintf(t.out, "job %d of %d %s in %.1f s: %v\n", j.Number, t.jobs, verdict, took.Seconds(), j)
}

func (t *tally) failures() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return errors.Join(t.failed...)
}

func (t *tally) summarize(seed uint64) error {
	var text []byte
	total := 0
	for _, name := range slices.Sorted(maps.Keys(t.faults)) {
		text, total = fmt.Appendf(text, "%6d × %s\n", t.faults[name], name), total+t.faults[name]
	}
	_, err := fmt.Fprintf(t.out, "%sseed %d: %d calls and %d faults, with no hang, no wrong value, no healthy rank blamed and nothing left\n",
		text, seed, t.calls, total)
	return err
}
