// Train teaches a small neural network to classify Fashion-MNIST, data-parallel
// over any number of ranks:
//
//	mpirun -np 16 train
//
// Every rank holds the whole model and takes its share of each batch. The batches
// depend only on the seed, so the number of ranks changes nothing but rounding.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/lockstep/lockstep/coordinator"
	"github.com/lockstep/lockstep/dist"
)

// defaultData is where Debian's dataset-fashion-mnist puts its files.
const defaultData = "/usr/share/datasets/fashion-mnist"

type config struct {
	data, cache, checkpoint string
	epochs, batch           int
	rate                    float64
	seed                    uint64
}

func main() {
	dist.Main(func(ctx context.Context, world *dist.Group) error {
		cfg, err := parseFlags()
		if errors.Is(err, flag.ErrHelp) {
			return nil
		} else if err != nil {
			return err
		}
		return run(ctx, world, cfg)
	})
}

func parseFlags() (cfg config, err error) {
	flags := flag.NewFlagSet("train", flag.ContinueOnError)
	flags.StringVar(&cfg.data, "data", defaultData, "`folder` with the four files of Fashion-MNIST")
	flags.StringVar(&cfg.cache, "cache", defaultCache(), "`folder` for the unpacked data")
	flags.StringVar(&cfg.checkpoint, "checkpoint", "train.ckpt", "`file` for the weights, written after each epoch")
	flags.IntVar(&cfg.epochs, "epochs", 5, "passes over the training set")
	flags.IntVar(&cfg.batch, "batch", 256, "examples in a step, over all ranks")
	flags.Float64Var(&cfg.rate, "rate", 0.1, "learning rate at the start")
	flags.Uint64Var(&cfg.seed, "seed", 1, "seed of the weights and of the order of examples")
	if dist.Rank() != 0 {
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

func run(ctx context.Context, world *dist.Group, cfg config) error {
	c, err := coordinator.Get()
	if err != nil {
		return err
	}

	// Rank 0 unpacks the data into the cache, and the others then find it there.
	var train, test dataset
	err = c.PriorityExecution(ctx, 0, func() (err error) {
		if train, err = load(cfg.data, cfg.cache, "train"); err == nil {
			test, err = load(cfg.data, cfg.cache, "t10k")
		}
		return err
	})
	if err != nil {
		return err
	}
	c.PrintOnMaster(fmt.Sprintf("training on %d examples; ranks: %d, backend: %s", train.len(), world.Size(), world.Backend()))
	dist.PrintAll("ranks on this node:", dist.LocalSize())

	model := newModel()
	if c.IsMaster() {
		model.randomize(cfg.seed)
	}
	if err := world.Broadcast(ctx, dist.Slice(model.weights.all), 0); err != nil {
		return err
	}

	t, err := newTrainer(world, model, train, cfg)
	if err != nil {
		return err
	}
	for epoch := 1; epoch <= cfg.epochs; epoch++ {
		loss, err := t.epoch(ctx)
		if err != nil {
			return err
		}
		c.PrintOnMaster(fmt.Sprintf("epoch %d of %d: loss %.4f", epoch, cfg.epochs, loss))
		if err := c.OnMasterOnly(func() error { return writeCheckpoint(cfg.checkpoint, model, epoch) }); err != nil {
			return err
		}
	}
	c.PrintOnMaster("checkpoint:", cfg.checkpoint)
	return evaluate(ctx, world, model, test)
}
