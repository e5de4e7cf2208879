package pace

import (
	"runtime"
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

func TestSpareProcRespectsTheUsersChoice(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	t.Setenv("GOMAXPROCS", "1")
	SpareProc()
	require.Equal(t, 1, runtime.GOMAXPROCS(0))
}
