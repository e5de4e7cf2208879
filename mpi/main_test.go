package mpi_test

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/dist/cluster"
	"github.com/lockstep/lockstep/internal/settings/env"
	"github.com/lockstep/lockstep/internal/testing/testjob"
	"github.com/lockstep/lockstep/mpi"
)

// Tests named TestJob... start jobs. All the others make up the suite, which runs
// on any number of ranks: on one under plain "go test", and on four in TestJobSuite
// or under "go test -exec 'mpirun -np 4'".
func TestMain(m *testing.M) {
	if testjob.IsRank() {
		os.Exit(m.Run()) // a TestJob's rank, which starts MPI itself
	}
	flag.Parse()
	if job, _ := cluster.Detect(os.Environ()); job.PMI {
		// A rank that has failed must abort before the others wait for it.
		must(flag.Set("test.failfast", "true"))
		skip := "^TestJob"
		if env.MPICheck.On() {
			skip += "|DoNotAllocate|^TestDroppedRequest" // checks allocate, and rightly report a request with no wait
		}
		must(flag.Set("test.skip", skip))
	}
	if _, err := mpi.LibraryVersion(); err != nil && os.Getenv("CI") == "" {
		fmt.Println("skipping all tests:", err)
		return
	}
	must(mpi.Init())
	if os.Getenv(pressureVariable) != "" {
		go func() {
			for range time.Tick(time.Millisecond) {
				runtime.GC()
			}
		}()
	}
	builds = get(os.MkdirTemp("", "builds"))
	code := m.Run()
	must(os.RemoveAll(builds))
	if code != 0 {
		must(mpi.World().Abort(code))
	}
	must(mpi.Finalize())
}

const pressureVariable = "LOCKSTEP_TEST_GC_PRESSURE"

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// get unwraps a result whose failure would be a fault in an earlier test's subject.
func get[T any](value T, err error) T {
	must(err)
	return value
}

// place returns the world, with this rank and its neighbours in a ring.
func place() (world *mpi.Comm, rank, size, left, right int) {
	world = mpi.World()
	rank, size = world.Rank(), world.Size()
	return world, rank, size, (rank + size - 1) % size, (rank + 1) % size
}

// series returns n values that differ by seed and position.
func series(seed, n int) []int32 {
	s := make([]int32, n)
	for i := range s {
		s[i] = int32(1000*(seed+1) + i)
	}
	return s
}

func wait(r *mpi.Request, err error) error {
	if err == nil {
		_, err = r.Wait()
	}
	return err
}

// A variant is one way to run a collective.
type variant struct {
	n                int // elements for each rank
	started, inPlace bool
}

// run calls the blocking or the nonblocking form.
func (v variant) run(t *testing.T, blocking func() error, started func() (*mpi.Request, error)) {
	t.Helper()
	if v.started {
		require.NoError(t, wait(started()))
	} else {
		require.NoError(t, blocking())
	}
}

// eachVariant runs body with empty, small and (by a lowered limit) large messages.
func eachVariant(t *testing.T, body func(t *testing.T, v variant)) {
	for _, n := range []int{0, 3, 37} {
		for i := range 4 {
			v := variant{n: n, started: i&1 != 0, inPlace: i&2 != 0}
			t.Run(fmt.Sprintf("%+v", v), func(t *testing.T) {
				if n == 37 {
					mpi.ShrinkPieces(t, 64)
				}
				body(t, v)
			})
		}
	}
}
