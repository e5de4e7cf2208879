package mpi_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/mpi"
)

// A gatekeeper runs a function while it is being encoded, which is inside a collective call.
type gatekeeper struct{ during func() }

func (g gatekeeper) GobEncode() ([]byte, error) { g.during(); return []byte{1}, nil }
func (*gatekeeper) GobDecode([]byte) error      { return nil }

func TestCollectivesAtOnceNeedDup(t *testing.T) {
	world, rank, size, _, _ := place()
	other := get(world.Dup())
	x, all := []float64{1}, make([]float64, size)
	add := func(a, b float64) float64 { return a + b }
	refused := []func() error{
		world.Barrier,
		func() error { return mpi.Allreduce(world, x, x, mpi.Sum) },
		func() error { return mpi.AllreduceFunc(world, x, x, add) },
		func() error { return wait(mpi.Iallreduce(world, x, x, mpi.Sum)) },
		func() error { return mpi.Bcast(world, x, 0) },
		func() error { return mpi.Allgather(world, all, x) },
		func() error { return mpi.Alltoall(world, all, all) },
		func() error { _, err := mpi.GatherValues(world, 1, 0); return err },
		func() error { _, err := mpi.ScatterValues(world, all, 0); return err },
		func() error { _, err := world.Dup(); return err },
		func() error { _, err := mpi.WinAllocate[int](world, 1, nil); return err },
	}
	get(mpi.AllgatherValues(world, gatekeeper{func() {
		for _, call := range refused {
			require.ErrorContains(t, elsewhere(call), "a communicator of its own, from Dup")
		}
		require.NoError(t, elsewhere(other.Barrier))
		require.NoError(t, elsewhere(func() error { _, err := mpi.Sendrecv(world, x, rank, 0, x, rank, 0); return err }))
	}}))
	require.Panics(t, func() { _, _ = mpi.AllgatherValues(world, gatekeeper{func() { panic("boom") }}) })
	require.NoError(t, mpi.Allreduce(world, x, x, mpi.Sum))
	require.Equal(t, float64(size), x[0])
	must(other.Free())
}

func TestTwoGoroutinesInAllreduce(t *testing.T) {
	world, rank, size, _, _ := place()
	if size == 1 {
		return // the call does not wait, so nothing makes the two meet
	}
	// The other ranks join only after one of rank 0's calls has returned, which must be by refusal.
	signal, results := get(world.Dup()), make(chan error)
	sum := func() {
		x := []float64{1}
		err := mpi.Allreduce(world, x, x, mpi.Sum)
		if err == nil && x[0] != float64(size) {
			t.Errorf("the sum is %v", x[0])
		}
		results <- err
	}
	if rank == 0 {
		go sum()
		go sum()
		require.ErrorContains(t, <-results, "from Dup")
	}
	must(signal.Barrier())
	if rank != 0 {
		go sum()
	}
	require.NoError(t, <-results)
	must(signal.Free())
}
