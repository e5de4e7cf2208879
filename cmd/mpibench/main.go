// Mpibench times collectives, and checks their results.
//
//	mpirun -np 4 mpibench allreduce -b 8 -e 64M -f 2 -api dist
//
// Its flags and columns follow nccl-tests. It exits with a non-zero code if any
// result is wrong.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/launcher"
)

func main() {
	cfg, err := parseArgs(os.Args[1:])
	if err != nil {
		os.Exit(explain(err))
	}
	var opts []dist.Option
	if cfg.api == mpiAPI {
		opts = append(opts, dist.WithBackend("mpi")) // load it even with no launcher
	}
	dist.Main(func(ctx context.Context, world *dist.Group) error {
		return benchAllReduce(ctx, world, cfg, reducerFor(ctx, world, cfg.api))
	}, opts...)
}

// explain prints help or a mistake in the arguments, and returns the exit code.
// Every rank has the same arguments, so rank 0 speaks for all. The others exit
// with 0, or the launcher could end rank 0 before it has spoken.
func explain(err error) int {
	if job, _ := launcher.Detect(os.Environ()); job.Rank != 0 {
		return 0
	}
	if errors.Is(err, flag.ErrHelp) {
		fmt.Print(usage)
		return 0
	}
	fmt.Fprintf(os.Stderr, "mpibench: %v\nRun mpibench -h for help.\n", err)
	return 2
}
