//go:debug randseednop=0
package mpi_test

import (
	"fmt"
	"math/rand"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
	mpi "github.com/lockstep/lockstep/mpi/compat/empi"
)

func checkCollectives(t *testing.T) *mpi.Comm {
	mpi.LogErrors = false
	cm, err := mpi.NewComm(nil)
	require.NoError(t, err)
	rank, size := cm.Rank(), cm.Size()
	require.Equal(t, []int{mpi.WorldRank(), mpi.WorldSize()}, []int{rank, size})

	sum := make([]float32, 1)
	require.NoError(t, cm.AllReduceF32(mpi.OpSum, sum, []float32{1.5}))
	require.Equal(t, 1.5*float32(size), sum[0])
	signed := []int8{int8(-rank)}
	require.NoError(t, cm.AllReduceI8(mpi.OpMin, signed, nil))
	require.EqualValues(t, 1-size, signed[0])
	bits := make([]uint16, 1)
	require.NoError(t, cm.ReduceU16(mpi.Root, mpi.OpBOR, bits, []uint16{1 << rank}))
	require.NoError(t, cm.BcastU16(mpi.Root, bits))
	require.EqualValues(t, 1<<size-1, bits[0])

	all, gathered, own := make([]int, size), make([]int, size), make([]int, 1)
	require.NoError(t, cm.AllGatherInt(all, []int{rank + 1}))
	require.Equal(t, size, all[size-1])
	require.NoError(t, cm.GatherInt(size-1, gathered, all[rank:rank+1]))
	require.NoError(t, cm.ScatterInt(size-1, own, gathered))
	require.Equal(t, rank+1, own[0])

	require.NoError(t, cm.AllReduceC128(mpi.OpSum, nil, nil))
	require.ErrorContains(t, cm.AllGatherInt(nil, own), "has 0 elements")
	require.ErrorContains(t, cm.AllReduceInt(99, own, nil), "99 is no Op")
	require.NoError(t, cm.Barrier())

	start, end, err := mpi.AllocN(4 * size)
	require.NoError(t, err)
	require.Equal(t, []int{4 * rank, 4*rank + 4}, []int{start, end})
	rand.Seed(1) //nolint:staticcheck // RandCheck is about the global source
	require.NoError(t, mpi.RandCheck(cm))
	return cm
}

func TestWithoutMPI(t *testing.T) {
	cm := checkCollectives(t)
	require.False(t, mpi.IsOn())
	require.ErrorContains(t, cm.SendInt(0, 0, nil), "call Init")
}

func TestThreeRanks(t *testing.T) {
	if !testjob.IsRank() {
		testjob.Each(t, func(t *testing.T, l testjob.Launcher) {
			out := l.MustRun(t, testjob.Self(t, 3))
			require.Equal(t, 1, strings.Count(out, "once"), out)
			require.Contains(t, out, "P2: each 2\n")
			require.Contains(t, out, "P1: forced\n")
		})
		return
	}
	mpi.Init()
	defer mpi.Finalize()
	cm, rank := checkCollectives(t), mpi.WorldRank()
	_, _, err := mpi.AllocN(4)
	require.ErrorContains(t, err, "do not divide")
	if rank == 1 {
		rand.Int()
	}
	require.ErrorContains(t, mpi.RandCheck(cm), []string{"[1]", "[0 2]", "[1]"}[rank])

	pair, err := mpi.NewComm([]int{2, 0})
	require.NoError(t, err)
	require.Equal(t, slices.Index([]int{2, 0}, rank), pair.Rank())
	switch got := make([]float64, 1); pair.Rank() {
	case 0:
		require.NoError(t, pair.SendF64(1, 3, []float64{2.5}))
	case 1:
		require.NoError(t, pair.RecvF64(0, 3, got))
		require.Equal(t, 2.5, got[0])
	default:
		require.ErrorContains(t, pair.Barrier(), "not a member")
	}
	mpi.Println("once")
	mpi.AllPrintf("each %d\n", rank)
	mpi.PrintAllProcs = true
	mpi.Printf("forced\n")
}

func TestAbortFailsTheJob(t *testing.T) {
	if !testjob.IsRank() {
		result := testjob.Launchers(t)[0].Run(t, testjob.Self(t, 2))
		require.Equal(t, 1, result.ExitCode)
		require.NotContains(t, result.Output, "FAIL")
		return
	}
	require.NoError(t, mpi.InitThreadSafe())
	cm, err := mpi.NewComm(nil)
	require.NoError(t, err)
	t.Fatal(cm.Abort())
}

func Example() {
	// Under mpirun, begin with mpi.Init() and defer mpi.Finalize().
	comm, err := mpi.NewComm(nil)
	if err != nil {
		return
	}
	total := make([]float32, 2)
	fmt.Println(comm.AllReduceF32(mpi.OpSum, total, []float32{1, 2}), total)
	// Output: <nil> [1 2]
}
