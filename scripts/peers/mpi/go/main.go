// This program is latency.c with package mpi. It also fails if a call allocates.
package main

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"slices"

	"github.com/lockstep/lockstep/mpi"
)

const (
	batches = 9
	page    = 4096
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func pingpong(world *mpi.Comm, dst, src []float32, iterations int) {
	rank := world.Rank()
	for i := 0; i < iterations; i += 2 {
		if rank == 0 {
			check(mpi.Send(world, src, 1, 0))
		}
		_, err := mpi.Recv(world, dst, 1-rank, 0)
		check(err)
		if rank == 1 {
			check(mpi.Send(world, src, 0, 0))
		}
	}
}

func allreduce(world *mpi.Comm, dst, src []float32, iterations int) {
	for range iterations {
		check(mpi.Allreduce(world, dst, src, mpi.Sum))
	}
}

func measure(name string, run func(*mpi.Comm, []float32, []float32, int), dst, src []float32, iterations int, want float32) {
	world := mpi.World()
	var times [batches]float64
	var before, after runtime.MemStats
	runtime.GC() // so that no collection of the set-up's garbage runs meanwhile
	run(world, dst, src, iterations)
	runtime.ReadMemStats(&before)
	for b := range times {
		check(world.Barrier())
		start := mpi.Wtime()
		run(world, dst, src, iterations)
		times[b] = (mpi.Wtime() - start) / float64(iterations) * 1e6
	}
	runtime.ReadMemStats(&after)
	// The runtime allocates a few objects when it starts a thread.
	if n := after.Mallocs - before.Mallocs; n >= uint64(batches*iterations/2) {
		log.Fatalf("%s allocated %d times", name, n)
	}
	if dst[0] != want || dst[len(dst)-1] != want {
		log.Fatalf("%s gave a wrong result", name)
	}
	slices.Sort(times[:])
	if world.Rank() == 0 {
		fmt.Printf("%s %d %.4f\n", name, 4*len(dst), times[batches/2])
	}
}

// filled returns count values. An allocation of a page or more starts on a page.
func filled(count int, value float32) []float32 {
	return slices.Repeat([]float32{value}, max(count, page/4))[:count]
}

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: latency multiple|serialized|funneled BYTES:ITERATIONS...")
	}
	levels := map[string]mpi.ThreadLevel{"multiple": mpi.ThreadMultiple, "serialized": mpi.ThreadSerialized, "funneled": mpi.ThreadFunneled}
	check(mpi.Init(mpi.WithThreadLevel(levels[os.Args[1]])))
	rank := float32(mpi.World().Rank())
	for _, word := range os.Args[2:] {
		var bytes, iterations int
		_, err := fmt.Sscanf(word, "%d:%d", &bytes, &iterations)
		check(err)
		dst, src := filled(bytes/4, 0), filled(bytes/4, rank+1)
		measure("pingpong", pingpong, dst, src, iterations, 2-rank)
		measure("allreduce", allreduce, dst, src, iterations, 3)
	}
	check(mpi.Finalize())
}
