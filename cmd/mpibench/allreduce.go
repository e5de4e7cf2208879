package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/mpi"
)

// A reducer sums buf over all ranks, in place, calls times over.
type reducer func(buf []float32, calls int) error

func reducerFor(ctx context.Context, world *dist.Group, api string) reducer {
	if api == mpiAPI {
		return func(buf []float32, calls int) (err error) {
			for comm := mpi.World(); calls > 0 && err == nil; calls-- {
				err = mpi.Allreduce(comm, buf, buf, mpi.Sum)
			}
			return err
		}
	}
	return func(buf []float32, calls int) (err error) {
		for ; calls > 0 && err == nil; calls-- {
			err = world.AllReduce(ctx, dist.Slice(buf), dist.Sum)
		}
		return err
	}
}

func benchAllReduce(ctx context.Context, world *dist.Group, cfg config, reduce reducer) error {
	largest := slices.Max(cfg.sizes)
	if err := checkMemory(largest); err != nil {
		return err
	}
	memory := make([]float32, largest/elementSize)
	printHeader(world, cfg)

	var allWrong int
	for _, size := range cfg.sizes {
		buf := memory[:size/elementSize]
		before, err := countWrong(ctx, world, buf, reduce)
		if err != nil {
			return err
		}
		seconds, err := timeCall(ctx, world, cfg, func(calls int) error { return reduce(buf, calls) })
		if err != nil {
			return err
		}
		after, err := countWrong(ctx, world, buf, reduce)
		if err != nil {
			return err
		}
		allWrong += before + after

		algbw, n := float64(size)/seconds/1e9, float64(world.Size())
		dist.PrintOnce(fmt.Sprintf("%12d %12d %8s %6s %5d %12.3f %8.2f %8.2f %7d",
			size, len(buf), "float", "sum", -1, seconds*1e6, algbw, algbw*2*(n-1)/n, before+after))
	}
	if allWrong > 0 {
		return fmt.Errorf("mpibench: %d elements were wrong", allWrong)
	}
	return nil
}

func printHeader(world *dist.Group, cfg config) {
	carrier := "backend " + world.Backend()
	if cfg.api == mpiAPI {
		version, _ := mpi.LibraryVersion() // it is only a label
		version, _, _ = strings.Cut(version, "\n")
		version, _, _ = strings.Cut(version, ",")
		carrier = strings.Join(strings.Fields(version), " ")
	}
	const columns = "# %10s %12s %8s %6s %5s %12s %8s %8s %7s"
	dist.PrintOnce(fmt.Sprintf("# allreduce, api %s, %s, ranks %d, nodes %d", cfg.api, carrier, world.Size(), dist.NumNodes()))
	dist.PrintOnce(fmt.Sprintf(columns, "size", "count", "type", "redop", "root", "time", "algbw", "busbw", "#wrong"))
	dist.PrintOnce(strings.TrimRight(fmt.Sprintf(columns, "(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", ""), " "))
}

// countWrong reduces data that differs by rank and position, and returns how many
// elements are wrong on all ranks together. The values are small whole numbers, so
// the sum is exact in any order.
func countWrong(ctx context.Context, world *dist.Group, buf []float32, reduce reducer) (int, error) {
	const period = 251 // a prime, so that a misplaced chunk shows
	value := func(rank, i int) float32 { return float32(1 + (rank+1)*(i+1)%period) }
	var mine, want [period]float32
	for i := range period {
		mine[i] = value(world.Rank(), i)
		for rank := range world.Size() {
			want[i] += value(rank, i)
		}
	}
	for part := range slices.Chunk(buf, period) {
		copy(part, mine[:])
	}
	if err := reduce(buf, 1); err != nil {
		return 0, err
	}
	wrong := 0
	for part := range slices.Chunk(buf, period) {
		for i, got := range part {
			if got != want[i] {
				wrong++
			}
		}
	}
	return dist.AllReduceScalar(ctx, world, wrong, dist.Sum)
}

func checkMemory(size int) error {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return err
	}
	if have := int(info.Totalram) * int(info.Unit); size > have/dist.LocalSize() {
		return fmt.Errorf("mpibench: %d ranks with %d MiB each do not fit in this node's %d MiB; choose a smaller size", dist.LocalSize(), size>>20, have>>20)
	}
	return nil
}
