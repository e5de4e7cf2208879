// Train teaches a small neural network to classify Fashion-MNIST, data-parallel
// over any number of ranks:
//
//	mpirun -np 16 train
//
// Every rank holds the whole model and takes its share of each batch. The batches
// depend only on the seed, so the number of ranks changes nothing but rounding.
// With -resume, a job that was stopped goes on where it was, with any number of ranks.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/lockstep/lockstep/dist/cluster"
)

// defaultData is where Debian's dataset-fashion-mnist puts its files.
const defaultData = "/usr/share/datasets/fashion-mnist"

type config struct {
	data, cache, checkpoint, resume string
	epochs, batch                   int
	rate                            float64
	seed                            uint64
}

// order returns the flags that give a step its meaning. A job that resumes must keep them.
func (c config) order() [3]uint64 { return [3]uint64{uint64(c.epochs), uint64(c.batch), c.seed} }

func main() {
	cfg, err := parseFlags()
	if err == nil {
		t := &trainer{cfg: cfg, model: newModel()}
		err = t.run(context.Background())
	}
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "train:", err)
		os.Exit(1)
	}
}

func parseFlags() (cfg config, err error) {
	flags := flag.NewFlagSet("train", flag.ContinueOnError)
	flags.StringVar(&cfg.data, "data", defaultData, "`folder` with the four files of Fashion-MNIST")
	flags.StringVar(&cfg.cache, "cache", defaultCache(), "`folder` for the unpacked data")
	flags.StringVar(&cfg.checkpoint, "checkpoint", "train.ckpt", "`file` for the weights, written after each epoch")
	flags.StringVar(&cfg.resume, "resume", "", "`folder` in which to save the whole state, and from which to go on")
	flags.IntVar(&cfg.epochs, "epochs", 5, "passes over the training set")
	flags.IntVar(&cfg.batch, "batch", 256, "examples in a step, over all ranks")
	flags.Float64Var(&cfg.rate, "rate", 0.1, "learning rate at the start")
	flags.Uint64Var(&cfg.seed, "seed", 1, "seed of the weights and of the order of examples")
	if place, err := cluster.Detect(os.Environ()); err == nil && place.Rank != 0 {
		flags.SetOutput(io.Discard)
	}
	switch err := flags.Parse(os.Args[1:]); {
	case err != nil:
		return cfg, err
	case flags.NArg() > 0:
		return cfg, fmt.Errorf("unexpected argument %q; -h lists the flags", flags.Arg(0))
	case cfg.epochs < 1 || cfg.batch < 1 || !(cfg.rate > 0):
		return cfg, errors.New("-epochs, -batch and -rate must be positive")
	}
	return cfg, nil
}
