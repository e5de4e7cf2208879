// Elasticjob is a job on package elastic whose result proves that every step was applied once,
// and every sample counted once. Tests and benchmarks start it, and watch what it prints.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/coordinator"
	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/checkpoint"
	"github.com/lockstep/lockstep/dist/elastic"
	"github.com/lockstep/lockstep/dist/sampler"
)

var (
	steps    = flag.Int64("steps", 0, "steps in all; with 0, until the file of -until exists")
	until    = flag.String("until", "", "`file` whose existence makes a step the last")
	dir      = flag.String("dir", "", "folder for checkpoints, in which HOST stands for the host's name")
	every    = flag.Int64("every", 0, "steps between checkpoints")
	minRanks = flag.Int("min-ranks", 0, "Job.MinRanks")
	patience = flag.Duration("patience", time.Minute, "Job.Patience")
	pause    = flag.Duration("pause", 2*time.Millisecond, "the time that a step computes")
	ballast  = flag.Int("ballast", 1000, "further bytes of state")
	plain    = flag.Bool("plain", false, "take the steps in a plain loop, to compare its speed")
	fault    = flag.String("fault", "", "`ACTION:PLACE:RANK:STEP`, for a process that was there at the start; see inject")
)

var batches = sampler.Sampler{Len: 101, Batch: 7, Seed: 3, Shuffle: true}

// A trainer's state counts the steps and each sample, and chains all batches in their order.
type trainer struct {
	checkpoint.Tensors
	counts, batch       []int64
	totals              []int64 // the steps and the chain
	ballast             []byte
	fresh               bool
	firstStep, lastStep time.Time // when they were applied
	firstRank           int       // -1 before the first generation, and -2 in a process that came later
}

func main() {
	flag.Parse()
	t := &trainer{counts: make([]int64, batches.Len), batch: make([]int64, batches.Len+1), totals: make([]int64, 2), ballast: make([]byte, *ballast), firstRank: -1}
	t.Tensors = checkpoint.Tensors{
		"counts":  {Shape: []int{batches.Len}, Data: dist.Slice(t.counts)},
		"totals":  {Shape: []int{2}, Data: dist.Slice(t.totals)},
		"ballast": {Shape: []int{*ballast}, Data: dist.Slice(t.ballast)},
	}
	if *plain {
		dist.Main(t.plainLoop)
		return
	}
	host, _ := os.Hostname()
	fmt.Printf("pid %d starts on %s\n", os.Getpid(), host)
	err := elastic.Run(context.Background(), elastic.Job{
		State: t, Steps: *steps, Setup: t.setup, Compute: t.compute, Apply: t.apply, Finish: t.finish,
		Dir: strings.ReplaceAll(*dir, "HOST", host), Every: *every, MinRanks: *minRanks, Patience: *patience,
	})
	switch {
	case errors.Is(err, elastic.ErrStopped):
		fmt.Printf("pid %d stopped after %d steps\n", os.Getpid(), t.totals[0])
	case err != nil:
		fmt.Fprintln(os.Stderr, err)
		os.Exit(3)
	}
}

func (t *trainer) plainLoop(ctx context.Context, world *dist.Group) error {
	err := t.setup(ctx, world)
	for step := int64(0); step < *steps && err == nil; step++ {
		if err = t.compute(ctx, world, step); err == nil {
			err = t.apply(step)
		}
	}
	if err != nil {
		return err
	}
	return t.finish(ctx, world)
}

func (t *trainer) setup(_ context.Context, world *dist.Group) error {
	c, err := coordinator.Get()
	if err != nil || c.Rank() != world.Rank() || dist.World() != world || dist.WorldSize() != world.Size() {
		return errors.Join(errors.New("package dist or the coordinator describes other members"), err)
	}
	if t.firstRank == -1 && t.totals[0] == 0 {
		t.firstRank = world.Rank()
	} else if t.firstRank == -1 {
		t.firstRank = -2
	}
	t.fresh = true
	return t.inject("setup")
}

func (t *trainer) compute(ctx context.Context, world *dist.Group, step int64) error {
	if step != t.totals[0] {
		return fmt.Errorf("the state is that of step %d", t.totals[0])
	}
	if err := t.inject("compute"); err != nil {
		return err
	}
	time.Sleep(*pause)
	clear(t.batch)
	for _, sample := range batches.Indices(step, world.Rank(), world.Size()) {
		t.batch[sample]++
	}
	if _, err := os.Stat(*until); err == nil {
		t.batch[batches.Len] = 1
	}
	return world.AllReduce(ctx, dist.Slice(t.batch), dist.Sum)
}

func (t *trainer) apply(step int64) error {
	if err := t.inject("apply"); err != nil {
		return err
	}
	t.add(t.batch[:batches.Len])
	t.lastStep = time.Now()
	if step == 0 {
		t.firstStep = t.lastStep
	}
	if t.fresh {
		fmt.Printf("pid %d is rank %d of %d on %s, device %s, and took step %d at %d\n",
			os.Getpid(), dist.Rank(), dist.WorldSize(), dist.World().Backend(), dist.Device(), step, time.Now().UnixMicro())
		t.fresh = false
	}
	if t.batch[batches.Len] > 0 {
		return elastic.Done
	}
	return nil
}

func (t *trainer) add(batch []int64) {
	for sample, count := range batch {
		t.counts[sample] += count
		t.totals[1] = t.totals[1]*31 + count
	}
	t.ballast[t.totals[0]*4099%int64(len(t.ballast))]++
	t.totals[0]++
}

// finish compares the state with that of a serial loop.
func (t *trainer) finish(ctx context.Context, world *dist.Group) error {
	if err := errors.Join(t.inject("finish"), world.Barrier(ctx)); err != nil {
		return err
	}
	serial := trainer{counts: make([]int64, batches.Len), totals: make([]int64, 2), ballast: make([]byte, *ballast)}
	for step := range t.totals[0] {
		batch := make([]int64, batches.Len)
		for _, sample := range batches.Indices(step, 0, 1) {
			batch[sample]++
		}
		serial.add(batch)
	}
	if !slices.Equal(serial.counts, t.counts) || !slices.Equal(serial.totals, t.totals) || !slices.Equal(serial.ballast, t.ballast) {
		return errors.New("the state is not that of a serial loop")
	}
	if !t.firstStep.IsZero() && t.totals[0] > 1 {
		fmt.Printf("a step took %d µs\n", t.lastStep.Sub(t.firstStep).Microseconds()/(t.totals[0]-1))
	}
	fmt.Printf("pid %d verified %d steps as one of %d\n", os.Getpid(), t.totals[0], world.Size())
	return nil
}

func (t *trainer) WriteTo(w io.Writer) (int64, error) {
	if err := t.inject("write"); err != nil {
		return 0, err
	}
	return t.Tensors.WriteTo(w)
}

// inject acts once, if -fault names this place, this step and the rank that this process had at first.
func (t *trainer) inject(place string) error {
	action, where, _ := strings.Cut(*fault, ":")
	if where != place+":"+strconv.Itoa(t.firstRank)+":"+strconv.FormatInt(t.totals[0], 10) {
		return nil
	}
	*fault = ""
	fmt.Printf("pid %d injects %s at %d\n", os.Getpid(), action, time.Now().UnixMicro())
	switch action {
	case "error":
		return errors.New("the program's own error")
	case "panic":
		panic("the program's own panic")
	case "mismatch":
		return dist.World().Barrier(context.Background())
	case "diverge":
		t.counts[0]++
		return nil
	case "done":
		t.batch[batches.Len] = 1
		return nil
	case "slow":
		time.Sleep(2 * *patience)
		return nil
	}
	signals := map[string]syscall.Signal{"kill": syscall.SIGKILL, "freeze": syscall.SIGSTOP, "term": syscall.SIGTERM, "usr1": syscall.SIGUSR1}
	return syscall.Kill(os.Getpid(), signals[action])
}
