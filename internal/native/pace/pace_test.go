package pace

import (
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestCallYieldsOnceWorkAndTimeHaveAddedUp(t *testing.T) {
	time.Sleep(period)
	work = 0
	before := yielded.Load()
	for range perLookup/perCall - 1 {
		Call(0)
	}
	require.Equal(t, before, yielded.Load())
	Call(0)
	require.Greater(t, yielded.Load(), before)
}

func TestYieldsDoNotStarveTheGlobalQueue(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var turns atomic.Int32
	var stop atomic.Bool
	defer stop.Store(true)
	go func() {
		for ; !stop.Load(); runtime.Gosched() {
			turns.Add(1)
		}
	}()
	const rounds = 100
	for range rounds * fairEvery {
		yield()
	}
	require.Greater(t, turns.Load(), int32(rounds/2))
}

func TestSpareProcRespectsTheUsersChoice(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	t.Setenv("GOMAXPROCS", "1")
	SpareProc()
	require.Equal(t, 1, runtime.GOMAXPROCS(0))
}
