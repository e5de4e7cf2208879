package mpi_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
	"github.com/lockstep/lockstep/mpi"
)

const checkOn = "LOCKSTEP_MPI_CHECK=1"

// A mistake is a wrong program for three ranks, and its report, in which @ stands for a line of this file.
type mistake struct {
	name   string
	run    func(c *mpi.Comm, rank int) error
	report string
}

func (m mistake) pattern() string {
	return strings.NewReplacer("@", `check_test\.go:\d+`, "…", `(?s:.*)`).Replace(regexp.QuoteMeta(m.report))
}

func floats(n int) []float64 { return make([]float64, n) }

func received(_ mpi.Status, err error) error { return err }

// Every rank gets the error.
var mistakesInCollectives = []mistake{
	{"call", func(c *mpi.Comm, rank int) error {
		if rank == 1 {
			return c.Barrier()
		}
		return mpi.Bcast(c, floats(4), 0)
	}, "collective calls differ:\n\tranks 0, 2: Bcast(float64×4, root 0) at @\n\trank 1: Barrier() at @"},
	{"count", func(c *mpi.Comm, rank int) error {
		return mpi.Allreduce(c, floats(rank/2*5000), floats(rank/2*5000), mpi.Sum)
	}, "ranks 0-1: Allreduce(float64×0, Sum) at @\n\trank 2: Allreduce(float64×5000, Sum) at @"},
	{"type", func(c *mpi.Comm, rank int) error {
		if rank == 0 {
			return mpi.Gather(c, make([]int64, 3), []int64{1}, 0)
		}
		return mpi.Gather(c, nil, floats(1), 0)
	}, "rank 0: Gather(int64×1, root 0) at @\n\tranks 1-2: Gather(float64×1, root 0) at @"},
	{"operation", func(c *mpi.Comm, rank int) error {
		return mpi.Reduce(c, floats(1), floats(1), []mpi.Op{mpi.Sum, mpi.Max, mpi.Max}[rank], 0)
	}, "rank 0: Reduce(float64×1, Sum, root 0) at @\n\tranks 1-2: Reduce(float64×1, Max, root 0) at @"},
	{"root", func(c *mpi.Comm, rank int) error {
		return mpi.Scatter(c, floats(1), floats(3), rank)
	}, "rank 1: Scatter(float64×1, root 1) at @\n\trank 2: Scatter(float64×1, root 2) at @"},
	{"varying count", func(c *mpi.Comm, _ int) error {
		return mpi.Gatherv(c, floats(4), mpi.Layout{Counts: []int{1, 1, 2}}, floats(1), 0)
	}, "another count than its peer receives:…receives [1 from 0, 1 from 1, 2 from 2], root 0) at @\n\tranks 1-2: Gatherv(float64, sends [1 to 0]"},
	{"counts of all", func(c *mpi.Comm, rank int) error {
		counts := []int{1, 1, 1}
		counts[rank] = 2
		return mpi.Allgatherv(c, floats(4), mpi.Layout{Counts: counts}, floats(2))
	}, "rank 0: Allgatherv(float64 [2 1 1]) at @"},
	{"grid", func(c *mpi.Comm, rank int) error {
		_, err := c.CartCreate([][]int{{3, 1}, {1, 3}}[rank/2], nil, false)
		return err
	}, "ranks 0-1: CartCreate([3 1]) at @\n\trank 2: CartCreate([1 3]) at @"},
	{"edge with one end", func(c *mpi.Comm, _ int) error {
		_, err := c.DistGraphCreateAdjacent(mpi.Neighbors{}, mpi.Neighbors{Ranks: []int{0}}, false)
		return err
	}, "ranks 0-2: DistGraphCreateAdjacent(sends [1 to 0], receives []) at @"},
	{"nonblocking operation", func(c *mpi.Comm, rank int) error {
		var err error
		for _, op := range []mpi.Op{mpi.Max, []mpi.Op{mpi.Sum, mpi.Sum, mpi.Min}[rank]} { // the line's first call is right
			err = wait(mpi.Iallreduce(c, floats(1), floats(1), op))
		}
		return err
	}, "ranks 0-1: Iallreduce(float64×1, Sum) at @\n\trank 2: Iallreduce(float64×1, Min) at @"},
}

// Rank 1 gets the error.
var mistakesInMessages = []mistake{
	{"type of a message", func(c *mpi.Comm, rank int) error {
		if rank == 0 {
			return mpi.Send(c, []int64{1, 2}, 1, 5)
		}
		return received(mpi.Recv(c, floats(2), 0, 5))
	}, "another type: rank 0 called Send(int64×2, to 1, tag 5, on the communicator from @) at @, and rank 1 Recv(float64, from 0, tag 5, on the communicator from @) at @"},
	{"struct in a nonblocking message", func(c *mpi.Comm, rank int) error {
		if rank == 0 {
			return wait(mpi.Isend(c, []mpi.Located[float64]{{}}, 1, 5))
		}
		return wait(mpi.Irecv(c, floats(2), mpi.AnySource, mpi.AnyTag))
	}, "rank 0 called Isend(mpi.Located[float64]×1, to 1, tag 5, on the communicator from @) at @, and rank 1 Irecv(float64, from AnySource, tag AnyTag, on the communicator from @) at @"},
	{"two receives into one buffer", func(c *mpi.Comm, rank int) error {
		buf := floats(4)
		if rank == 0 {
			return mpi.Send(c, buf[:3], 1, 0)
		}
		r := get(mpi.Irecv(c, buf[:3], 0, 0))
		defer func() { get(r.Wait()) }()
		return wait(mpi.Irecv(c, buf[2:], 0, 1))
	}, "on rank 1 the buffer of Irecv(float64, from 0, tag 1, on the communicator from @) at @ overlaps that of Irecv(float64, from 0, tag 0, on the communicator from @) at @"},
	{"send of what is being received", func(c *mpi.Comm, rank int) error {
		buf := floats(4)
		if rank == 0 {
			return mpi.Send(c, buf, 1, 0)
		}
		r := get(mpi.Irecv(c, buf, 0, 0))
		defer func() { get(r.Wait()) }()
		return mpi.Send(c, buf, 0, 0)
	}, "on rank 1 the buffer of Send(float64×4, to 0, tag 0, on the communicator from @) at @ overlaps that of Irecv(float64, from 0, tag 0, on the communicator from @) at @"},
	{"change of what is being sent", func(c *mpi.Comm, rank int) error {
		buf := floats(4)
		if rank == 0 {
			return received(mpi.Recv(c, buf, 1, 0))
		}
		r := get(mpi.Isend(c, buf, 0, 0))
		buf[3] = 1
		return received(r.Wait())
	}, "on rank 1 the buffer of Isend(float64×4, to 0, tag 0, on the communicator from @) at @ was changed"},
}

func TestJobCheckReturnsErrors(t *testing.T) {
	body := func() {
		must(mpi.Init())
		world, rank, _, _, _ := place()
		for _, m := range mistakesInMessages {
			c := get(world.Split(rank/2, 0))
			switch rank {
			case 0:
				require.NoError(t, m.run(c, rank), m.name)
			case 1:
				require.Regexp(t, m.pattern(), m.run(c, rank), m.name)
			}
			must(c.Free())
		}
		for _, m := range mistakesInCollectives {
			require.Regexp(t, m.pattern(), m.run(world, rank), m.name)
		}
		require.Regexp(t, "left:\n\trank . never waited for Iallreduce[^\n]*$", mpi.Finalize()) // whose Wait failed
	}
	if testjob.IsRank() {
		testjob.Launcher{}.OnRanks(t, testjob.Job{}, body)
		return
	}
	eachLibrary(t, func(t *testing.T, l library) { l.OnRanks(t, l.self(t, 3, checkOn), body) })
}

// These end the job.
var fatalMistakes = []mistake{
	{"no wait", func(c *mpi.Comm, rank int) error {
		if rank == 2 {
			get(mpi.Irecv(c, floats(1), 0, 3))
		}
		return nil
	}, "rank 2 never waited for Irecv(float64, from 0, tag 3) at @"},
	{"no receive", func(c *mpi.Comm, rank int) error {
		if rank == 2 {
			must(mpi.Send(c, floats(1), 1, 3))
		}
		return nil
	}, "rank 1 never received rank 2's Send(float64×1, to 1, tag 3) at @"},
	{"collective on one rank", func(c *mpi.Comm, rank int) error {
		if rank == 0 {
			return mpi.Reduce(c, floats(1), floats(1), mpi.Sum, 0)
		}
		return nil
	}, "rank 0: Reduce(float64×1, Sum, root 0) at @\n\tranks 1-2: Finalize() at @"},
	{"all receive first", func(c *mpi.Comm, rank int) error {
		return received(mpi.Recv(c, floats(1), (rank+1)%3, 0))
	}, "more than 1s (LOCKSTEP_TIMEOUT); the ranks are:\n\trank 0: in Recv(float64, from 1, tag 0) at @\n\trank 1: in Recv(float64, from 2, tag 0) at @\n\trank 2: in Recv("},
	{"tags differ", func(c *mpi.Comm, rank int) error {
		switch rank {
		case 0:
			return mpi.Ssend(c, floats(1), 1, 7)
		case 2:
			time.Sleep(time.Minute)
		}
		_, _, err := mpi.WaitAny(get(mpi.Irecv(c, floats(1), 0, 8)))
		return err
	}, "rank 0: in Ssend(float64×1, to 1, tag 7) at @\n\trank 1: waiting for Irecv(float64, from 0, tag 8) at @, called from @\n\trank 2: in no call of mpi"},
	{"communicators in another order", func(c *mpi.Comm, rank int) error {
		halo := get(c.Dup())
		must(halo.SetName("halo"))
		return []*mpi.Comm{c, c, halo}[rank].Barrier()
	}, "ranks 0-1: in Barrier() at @\n\trank 2: in Barrier(on \"halo\") at @"},
	{"fence on one rank", func(c *mpi.Comm, rank int) error {
		w := get(mpi.WinAllocate[int](c, 1, nil))
		if rank == 0 {
			return w.Fence()
		}
		return c.Barrier()
	}, "rank 0: in Fence() at @\n\tranks 1-2: in Barrier() at @"},
}

func TestJobCheckEndsTheJob(t *testing.T) {
	const variable = "LOCKSTEP_TEST_MISTAKE"
	if testjob.IsRank() {
		for _, m := range fatalMistakes {
			if m.name == os.Getenv(variable) {
				mpi.Main(func(world *mpi.Comm) error { return m.run(world, world.Rank()) })
			}
		}
		return
	}
	var libraries []library
	eachLibrary(t, func(_ *testing.T, l library) { libraries = append(libraries, l) })
	for i, m := range fatalMistakes { // the libraries take turns, as each job takes seconds
		l, timeout := libraries[i%len(libraries)], "1m"
		if i >= 3 {
			timeout = "1s"
		}
		t.Run(m.name, func(t *testing.T) {
			result := l.Run(t, l.self(t, 3, checkOn, "LOCKSTEP_TIMEOUT="+timeout, variable+"="+m.name))
			require.NotZero(t, result.ExitCode, result.Output)
			require.Regexp(t, m.pattern(), result.Output)
		})
	}
}

func TestJobCheckRaisesNoFalseAlarm(t *testing.T) {
	eachLibrary(t, func(t *testing.T, l library) { runSuite(t, l, plain(t), 3, checkOn) })
}

// Run it with and without LOCKSTEP_MPI_CHECK=1 for the cost of checking.
func BenchmarkSmallCollectives(b *testing.B) {
	world, _, size, _, _ := place()
	one, all, other := floats(1), floats(size), floats(size)
	for _, c := range []struct {
		name string
		call func(i int) error
	}{
		{"Allreduce", func(int) error { return mpi.Allreduce(world, one, one, mpi.Sum) }},
		{"Barrier", func(int) error { return world.Barrier() }},
		{"Bcast", func(i int) error { return mpi.Bcast(world, one, i%size) }},
		{"Allgather", func(int) error { return mpi.Allgather(world, all, one) }},
		{"Alltoall", func(int) error { return mpi.Alltoall(world, all, other) }},
		{"Iallreduce", func(int) error { return wait(mpi.Iallreduce(world, one, one, mpi.Sum)) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			for i := range b.N { // give -benchtime a count, so that all ranks make as many calls
				must(c.call(i))
			}
		})
	}
}

func TestJobCheckForgetsARefusedSend(t *testing.T) {
	testjob.OnRanksOfEach(t, testjob.Self(t, 2, checkOn), func() {
		must(mpi.Init(mpi.WithThreadLevel(mpi.ThreadFunneled)))
		require.ErrorContains(t, elsewhere(func() error { return mpi.Send(mpi.World(), floats(1), 0, 0) }), "ThreadFunneled")
		require.NoError(t, mpi.Finalize())
	})
}
