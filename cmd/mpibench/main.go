// Mpibench times collectives, and checks their results.
//
//	mpibench allreduce -np 4 -b 8 -e 64M -f 2
//	mpirun -np 4 mpibench all -api mpi -json mpi.json
//	mpibench compare mpi.json dist.json
//
// Its flags and columns follow nccl-tests. It exits with a non-zero code if any
// result is wrong. See docs/mpibench.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/launch"
	"github.com/lockstep/lockstep/internal/proc/launched"
)

// tools work on saved runs, and start no job.
var tools = map[string]func(out io.Writer, args []string) error{"compare": compare, "plot": plot}

func main() {
	args := withOwnName(os.Args[0], os.Args[1:])
	if len(args) > 0 && tools[args[0]] != nil {
		os.Exit(explain(tools[args[0]](os.Stdout, args[1:])))
	}
	cfg, err := parseArgs(args)
	if err != nil {
		os.Exit(explain(err))
	}
	var opts []dist.Option
	switch {
	case cfg.api == mpiAPI:
		opts = append(opts, dist.WithBackend("mpi")) // load it even with no launcher
	case cfg.backend != "":
		opts = append(opts, dist.WithBackend(cfg.backend))
	}
	run := func(ctx context.Context, world *dist.Group) error { return bench(ctx, world, cfg) }
	if cfg.np == 0 {
		dist.Main(run, opts...)
	} else if err := launch.Spawn(context.Background(), launch.Config{ProcsPerNode: cfg.np}, run, opts...); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// explain prints help or a mistake in the arguments, and returns the exit code.
// Every rank has the same arguments, so only rank 0 prints. The others exit
// with 0, or the launcher could end rank 0 before it has printed.
func explain(err error) int {
	job, _ := launched.Peek() // a process that cannot tell its rank prints too
	if err == nil || job.Rank > 0 {
		return 0
	}
	if errors.Is(err, flag.ErrHelp) {
		fmt.Print(usage)
		return 0
	}
	fmt.Fprintf(os.Stderr, "mpibench: %v\nRun mpibench -h for help.\n", err)
	return 2
}
