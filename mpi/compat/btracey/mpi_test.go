package mpi_test

import (
	"errors"
	"fmt"
	"log"
	"math"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/testing/testjob"
	mpi "github.com/lockstep/lockstep/mpi/compat/btracey"
)

func TestThreeRanks(t *testing.T) {
	if !testjob.IsRank() {
		testjob.Each(t, func(t *testing.T, l testjob.Launcher) { l.MustRun(t, testjob.Self(t, 3)) })
		return
	}
	require.Equal(t, []int{-1, 0}, []int{mpi.Rank(), mpi.Size()})
	require.ErrorContains(t, mpi.Send(1, 0, 0), "call Init")
	require.NoError(t, mpi.Init())
	require.ErrorContains(t, mpi.Init(), "twice")
	rank := mpi.Rank()

	// Everyone to everyone at once, with tags that differ only beyond 32 bits too.
	var group sync.WaitGroup
	for peer := range mpi.Size() {
		for _, tag := range []int{0, -1, 1 << 40, math.MinInt} {
			group.Go(func() { assert.NoError(t, mpi.Send(map[string]int{"from": rank, "tag": tag}, peer, tag)) })
			group.Go(func() {
				var got map[string]int
				assert.NoError(t, mpi.Receive(&got, peer, tag))
				assert.Equal(t, map[string]int{"from": peer, "tag": tag}, got)
			})
		}
	}
	group.Wait()

	// Neither send can finish before the receive, so one must find the tag in use.
	results := make(chan error)
	for range 2 {
		go func() { results <- mpi.Send(mpi.Raw("raw"), rank, 7) }()
	}
	exists, ok := errors.AsType[mpi.TagExists](<-results)
	require.True(t, ok)
	require.Equal(t, 7, exists.Tag)
	var raw mpi.Raw
	require.ErrorContains(t, mpi.Receive(raw, rank, 7), "must point to a variable")
	require.NoError(t, mpi.Receive(&raw, rank, 7))
	require.NoError(t, <-results)
	require.Equal(t, "raw", string(raw))

	require.ErrorContains(t, mpi.Send(1, 3, 0), "no rank 3")
	require.ErrorContains(t, mpi.Send((*int)(nil), 0, 0), "nil *int")
	mpi.Finalize()
	require.ErrorContains(t, mpi.Send(1, 0, 0), "finalized")
}

type seventh struct{ mpi.Interface }

func (seventh) Rank() int { return 7 }

func TestRegister(t *testing.T) {
	if !testjob.IsRank() {
		testjob.Launcher{}.MustRun(t, testjob.Self(t, 1))
		return
	}
	mpi.Register(seventh{})
	require.Equal(t, 7, mpi.Rank())
	require.Panics(t, func() { mpi.Register(seventh{}) })
}

func Example() {
	if err := mpi.Init(); err != nil {
		log.Fatal(err)
	}
	defer mpi.Finalize()

	sent := make(chan error)
	go func() { sent <- mpi.Send("hello", mpi.Rank(), -5) }()
	var greeting string
	err := mpi.Receive(&greeting, mpi.Rank(), -5)
	fmt.Println(greeting, err, <-sent)
	// Output: hello <nil> <nil>
}
