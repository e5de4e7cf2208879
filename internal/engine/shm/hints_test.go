package shm

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestCurrentCPUFollowsTheThread(t *testing.T) {
	runtime.LockOSThread() // and never unlocked, so the thread ends with its changed affinity
	var allowed unix.CPUSet
	require.NoError(t, unix.SchedGetaffinity(0, &allowed))
	for cpu, left := 0, allowed.Count(); left > 0; cpu++ {
		if !allowed.IsSet(cpu) {
			continue
		}
		left--
		var one unix.CPUSet
		one.Set(cpu)
		require.NoError(t, unix.SchedSetaffinity(0, &one))
		require.EqualValues(t, cpu, currentCPU()&0xfff) // on amd64 the memory node lies above
	}
}
