package mpi_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/lockstep/lockstep/mpi"
)

// These run between Init and Finalize, and print the same on any number of ranks.

func ExampleMain() {
	mpi.Main(func(world *mpi.Comm) error {
		fmt.Printf("rank %d of %d\n", world.Rank(), world.Size())
		return world.Barrier()
	})
}

func ExampleAllreduce() {
	world := mpi.World()
	gradient := []float32{1, 2, 3}
	if err := mpi.Allreduce(world, gradient, gradient, mpi.Sum); err != nil {
		log.Fatal(err)
	}
	fmt.Println(gradient[2] / float32(world.Size()))
	// Output: 3
}

func ExampleAllreduceFunc() {
	world := mpi.World()
	best := []mpi.Located[float64]{{Value: 0.5 + float64(world.Rank()), Index: world.Rank()}}
	if err := mpi.AllreduceFunc(world, best, best, mpi.MinLoc); err != nil {
		log.Fatal(err)
	}
	fmt.Println("lowest loss", best[0].Value, "on rank", best[0].Index)
	// Output: lowest loss 0.5 on rank 0
}

func ExampleIsend() {
	world := mpi.World()
	next := (world.Rank() + 1) % world.Size()
	sending, err := mpi.Isend(world, []int{4, 5}, next, 0)
	if err != nil {
		log.Fatal(err)
	}
	buf := make([]int, 10)
	status, err := mpi.Recv(world, buf, mpi.AnySource, 0)
	if err != nil {
		log.Fatal(err)
	}
	_, err = sending.Wait()
	fmt.Println(buf[:status.Count], err)
	// Output: [4 5] <nil>
}

func ExampleBcastValue() {
	var config map[string]string
	if mpi.World().Rank() == 0 {
		config = map[string]string{"solver": "cg"}
	}
	fmt.Println(mpi.BcastValue(mpi.World(), config, 0))
	// Output: map[solver:cg] <nil>
}

func ExampleFetchAndOp() {
	world := mpi.World()
	counter, err := mpi.WinAllocate[int64](world, 1, nil)
	if err != nil {
		log.Fatal(err)
	}
	if err := counter.Lock(0, mpi.LockShared); err != nil {
		log.Fatal(err)
	}
	ticket, err := mpi.FetchAndOp(counter, 1, 0, 0, mpi.Sum) // each rank draws another
	fmt.Println(int(ticket) < world.Size(), err, counter.Unlock(0), counter.Free())
	// Output: true <nil> <nil> <nil>
}

func ExampleWriteAtAll() {
	world := mpi.World()
	name, err := mpi.BcastValue(world, filepath.Join(os.TempDir(), fmt.Sprint("ranks-", os.Getpid())), 0)
	if err != nil {
		log.Fatal(err)
	}
	file, err := mpi.OpenFile(world, name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(mpi.WriteAtAll(file, []int64{int64(world.Rank())}, 8*int64(world.Rank())), file.Close())
	if world.Rank() == 0 {
		_ = os.Remove(name)
	}
	// Output: <nil> <nil>
}
