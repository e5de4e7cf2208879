// Tool joins a job, says where it is, and may run a command while it holds its place:
//
//	tool NAME dist|mpi|spawn|withrank [COMMAND...]
//
// Rank 0 runs the command, or every rank if EVERY_RANK is set.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/dist/launch"
	"github.com/lockstep/lockstep/mpi"
)

func main() {
	var err error
	switch os.Args[2] {
	case "dist":
		dist.Main(inJob)
	case "withrank":
		rank, _ := strconv.Atoi(os.Getenv("RANK"))
		dist.Main(inJob, dist.WithRank(rank, 2), dist.WithInitMethod("file://"+os.Getenv("MEETING")))
	case "spawn":
		err = launch.Spawn(context.Background(), launch.Config{ProcsPerNode: 3}, inJob)
	case "mpi":
		if err = mpi.Init(); err == nil {
			err = errors.Join(work(mpi.World().Rank(), mpi.World().Size()), mpi.Finalize())
		}
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func inJob(ctx context.Context, world *dist.Group) error {
	return errors.Join(work(world.Rank(), world.Size()), world.Barrier(ctx))
}

func work(rank, size int) error {
	library := ""
	if mpi.Initialized() {
		l, _ := mpi.Library()
		library = " on " + l.Name + " at " + l.Path
	}
	fmt.Printf("%s: one of %d%s\n", os.Args[1], size, library)
	if len(os.Args) == 3 || rank != 0 && os.Getenv("EVERY_RANK") == "" {
		return nil
	}
	cmd := exec.Command(os.Args[3], os.Args[4:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}
