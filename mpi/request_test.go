package mpi_test

import (
	"context"
	"os"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/native/progress"
	"github.com/lockstep/lockstep/mpi"
)

func TestWaitAndTestForOneAnyAndAll(t *testing.T) {
	self := mpi.Self()
	got := make([]int, 3)
	requests := []*mpi.Request{nil}
	for tag := range got {
		requests = append(requests, get(mpi.Irecv(self, got[tag:tag+1], 0, tag)))
	}
	_, _, done, err := mpi.TestAny(requests...)
	require.NoError(t, err)
	require.False(t, done)

	must(mpi.Send(self, []int{11}, 0, 1))
	index, status, err := mpi.WaitAny(requests...)
	require.NoError(t, err)
	require.Equal(t, 2, index)
	require.Equal(t, mpi.Status{Tag: 1, Count: 1}, status)
	require.Equal(t, status, get(requests[2].Wait()), "a complete request keeps its result")

	// A TestAll that says no must not hide from WaitAny what it saw complete.
	must(mpi.Send(self, []int{10}, 0, 0))
	_, done, err = mpi.TestAll(requests...)
	require.NoError(t, err)
	require.False(t, done)
	index, _, err = mpi.WaitAny(requests...)
	require.NoError(t, err)
	require.Equal(t, 1, index)

	must(mpi.Send(self, []int{12}, 0, 2))
	require.Equal(t, 2, get(mpi.WaitAll(requests...))[3].Tag)
	require.Equal(t, []int{10, 11, 12}, got)
	statuses, done, err := mpi.TestAll(requests...)
	require.NoError(t, err)
	require.True(t, done)
	require.Len(t, statuses, 4)
	index, _, err = mpi.WaitAny(requests...)
	require.NoError(t, err)
	require.Equal(t, mpi.Undefined, index)
}

func TestWaitContextAndCancel(t *testing.T) {
	world := mpi.World()
	r := get(mpi.Irecv(world, []int{0}, mpi.AnySource, 404))
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
	defer cancel()
	_, err := r.WaitContext(ctx)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NoError(t, r.Cancel())
	require.Equal(t, mpi.Status{Cancelled: true}, get(r.WaitContext(t.Context())))

	r = get(mpi.Irecv(mpi.Self(), []int{0}, 0, 3))
	must(mpi.Ssend(mpi.Self(), []int{1}, 0, 3))
	require.NoError(t, r.Cancel())
	require.Equal(t, mpi.Status{Tag: 3, Count: 1}, get(r.Wait()), "the message came first")

	r = get(world.Ibarrier())
	require.ErrorContains(t, r.Cancel(), "only an Irecv")
	get(r.Wait())
}

func TestDroppedRequestKeepsItsBufferAndThenLetsGo(t *testing.T) {
	world, rank, _, left, right := place()
	const n = 1 << 18 // too long to be sent eagerly
	dropped := func() weak.Pointer[int32] {
		data := series(rank, n)
		get(mpi.Isend(world, data, right, 0))
		return weak.Make(&data[0])
	}()
	runtime.GC()
	runtime.GC()
	require.NotNil(t, dropped.Value())
	must(world.Barrier())
	got := make([]int32, n)
	get(mpi.Recv(world, got, left, 0))
	require.True(t, slices.Equal(series(left, n), got))
	must(world.Barrier())

	// Later requests sweep it up, dropped though they are too.
	for mpi.Pending() > 0 {
		get(mpi.Isend(world, got[:1], mpi.ProcNull, 0))
	}
	runtime.GC()
	runtime.GC()
	require.Nil(t, dropped.Value())
}

func TestBuffersOutsideTheGoHeap(t *testing.T) {
	world, rank, size, _, _ := place()
	mapped := get(syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_SHARED))
	mapped[rank] = byte(rank + 1)
	require.NoError(t, wait(mpi.Iallgather(world, mapped, mapped)))
	require.EqualValues(t, size, mapped[size-1])
	must(syscall.Munmap(mapped))
}

// Rank 0 makes no call but Advance until its peer, which needs it to, makes a file.
func TestAdvanceMovesRequests(t *testing.T) {
	world, rank, size, _, _ := place()
	mpi.Drain()
	flag := sharedDir(t) + "/sent"
	buf := make([]byte, 4<<20)
	var r *mpi.Request
	if rank == 0 {
		r = get(mpi.Irecv(world, buf, size-1, 0))
		require.True(t, progress.Outstanding())
	}
	must(world.Barrier())
	if rank == size-1 {
		must(mpi.Ssend(world, make([]byte, len(buf)), 0, 0))
		must(os.WriteFile(flag, nil, 0o600))
	}
	for _, err := os.Stat(flag); err != nil; _, err = os.Stat(flag) {
		progress.Advance()
	}
	get(r.Wait())
	require.False(t, progress.Outstanding())
	must(world.Barrier())
}
