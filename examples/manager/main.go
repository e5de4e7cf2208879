// Manager counts primes with a pool of workers. Rank 0 hands a range of numbers to
// whichever worker is free, so that slow ranges hold nobody up. Tasks and results
// are ordinary Go values.
//
//	mpirun -np 4 manager -below 10000000
package main

import (
	"flag"
	"fmt"

	"github.com/lockstep/lockstep/mpi"
)

var (
	below = flag.Int("below", 5_000_000, "count the primes below this")
	chunk = flag.Int("chunk", 100_000, "numbers in a task")
)

const (
	manager = 0

	tagTask = iota
	tagStop
	tagResult
)

type task struct{ From, To int }

type result struct{ Count, Largest int }

func main() {
	flag.Parse()
	mpi.Main(func(world *mpi.Comm) error {
		if world.Rank() != manager {
			return work(world)
		}
		if *chunk < 1 || *below < 0 {
			return fmt.Errorf("-chunk is %d and -below %d; they must be at least 1 and 0", *chunk, *below)
		}
		total, err := manage(world)
		if err == nil {
			fmt.Printf("%d primes below %d, the largest %d\n", total.Count, *below, total.Largest)
		}
		return err
	})
}

func manage(world *mpi.Comm) (total result, err error) {
	if world.Size() == 1 {
		return task{0, *below}.run(), nil
	}
	// A worker asks for a task by reporting a result, an empty one at first.
	for next, workers := 0, world.Size()-1; workers > 0; {
		r, status, err := mpi.RecvValue[result](world, mpi.AnySource, tagResult)
		if err != nil {
			return total, err
		}
		total = result{total.Count + r.Count, max(total.Largest, r.Largest)}

		t, tag := task{next, next + min(*chunk, *below-next)}, tagTask
		next = t.To
		if t.From == t.To {
			tag = tagStop
			workers--
		}
		if err := mpi.SendValue(world, t, status.Source, tag); err != nil {
			return total, err
		}
	}
	return total, nil
}

func work(world *mpi.Comm) error {
	var r result
	for {
		if err := mpi.SendValue(world, r, manager, tagResult); err != nil {
			return err
		}
		t, status, err := mpi.RecvValue[task](world, manager, mpi.AnyTag)
		if err != nil || status.Tag == tagStop {
			return err
		}
		r = t.run()
	}
}

func (t task) run() (r result) {
	for n := max(t.From, 2); n < t.To; n++ {
		if isPrime(n) {
			r = result{r.Count + 1, n}
		}
	}
	return r
}

func isPrime(n int) bool {
	for d := 2; d*d <= n; d++ {
		if n%d == 0 {
			return false
		}
	}
	return true
}
