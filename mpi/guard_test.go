package mpi_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
	"github.com/lockstep/lockstep/mpi"
)

// overrun receives sent elements into room, with the receive posted first. It returns how many
// elements around the buffer have changed.
func overrun(t *testing.T, room, sent int) (changed int) {
	t.Helper()
	world, _, _, left, right := place()
	memory := make([]float64, 2*sent+1)
	buf := memory[1:][:room]
	r := get(mpi.Irecv(world, buf, left, 0))
	must(world.Barrier())
	must(mpi.Send(world, slices.Repeat([]float64{7}, sent), right, 0))
	_, err := r.Wait()
	require.ErrorIs(t, err, mpi.ErrTruncated, "%d into %d", sent, room)
	clear(buf)
	return len(slices.DeleteFunc(memory, func(x float64) bool { return x == 0 }))
}

func TestIrecvStaysWithinItsSlice(t *testing.T) {
	for _, c := range [][2]int{{1000, 4000}, {1000, 1001}, {1000, 2000}, {1000, 2001}, {513, 100_000}, {50_000, 400_000}} {
		require.Zero(t, overrun(t, c[0], c[1]), c)
	}
	mpi.ShrinkPieces(t, 1000)
	require.Zero(t, overrun(t, 777, 4000))
}

// There are more sizes than guards are kept for.
func TestLongIrecvsMatchInOrderAndArriveWhole(t *testing.T) {
	world, rank, _, left, right := place()
	var bufs [][]int32
	var requests []*mpi.Request
	for i := range 300 {
		bufs = append(bufs, make([]int32, 1025+i*i))
		requests = append(requests, get(mpi.Irecv(world, bufs[i], left, []int{0, mpi.AnyTag}[i%2])))
	}
	length := func(i int) int { return len(bufs[i]) * (i % 4) / 3 }
	for i := range bufs {
		requests = append(requests, get(mpi.Isend(world, series(rank+i, length(i)), right, 0)))
	}
	statuses := get(mpi.WaitAll(requests...))
	for i, buf := range bufs {
		require.Equal(t, mpi.Status{Source: left, Count: length(i)}, statuses[i])
		require.True(t, slices.Equal(append(series(left+i, length(i)), make([]int32, len(buf)-length(i))...), buf), i)
	}
}

func TestJobIrecvGuardCanBeOff(t *testing.T) {
	for name, c := range map[string]struct {
		env     []string
		opts    []mpi.Option
		overrun int
	}{
		"option":   {opts: []mpi.Option{mpi.WithUnguardedIrecv()}, overrun: 3000},
		"variable": {env: []string{"LOCKSTEP_MPI_IRECV_GUARD=0"}, overrun: 3000},
		"on UCX":   {env: []string{"OMPI_MCA_pml=ucx", "OMPI_MCA_pml_ucx_tls=any", "OMPI_MCA_pml_ucx_devices=any", "UCX_TLS=self,sm"}},
	} {
		t.Run(name, func(t *testing.T) {
			body := func() {
				must(mpi.Init(c.opts...))
				require.False(t, mpi.GuardsIrecv())
				require.LessOrEqual(t, overrun(t, 1000, 4000), c.overrun)
				must(mpi.Finalize())
			}
			job := testjob.Self(t, 2, c.env...)
			if testjob.IsRank() {
				testjob.Launcher{}.OnRanks(t, job, body)
				return
			}
			for _, l := range testjob.Launchers(t) {
				if l.OpenMPI {
					l.OnRanks(t, job, body)
				}
			}
		})
	}
}

// BenchmarkIrecv times a round of a ring, with the receive posted first. Run it on two ranks, with
// a count in -benchtime, and with and without LOCKSTEP_MPI_IRECV_GUARD=0.
func BenchmarkIrecv(b *testing.B) {
	world, _, _, left, right := place()
	for size := 16 << 10; size <= 16<<20; size *= 4 {
		dst, src := make([]byte, size), slices.Repeat([]byte{1}, size)
		b.Run(fmt.Sprint(size>>10, "KiB"), func(b *testing.B) {
			for b.Loop() {
				r := get(mpi.Irecv(world, dst, left, 0))
				must(mpi.Send(world, src, right, 0))
				get(r.Wait())
			}
		})
	}
}
