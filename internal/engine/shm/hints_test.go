package shm

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/proc/linux"
)

func TestCurrentCPUFollowsTheThread(t *testing.T) {
	runtime.LockOSThread() // and never unlocked, so the thread ends with its changed affinity
	var allowed linux.CPUSet
	require.NoError(t, linux.Affinity(0, &allowed))
	for cpu, left := 0, allowed.Count(); left > 0; cpu++ {
		if !allowed.IsSet(cpu) {
			continue
		}
		left--
		var one linux.CPUSet
		one.Set(cpu)
		require.NoError(t, linux.SetAffinity(0, &one))
		require.EqualValues(t, cpu, currentCPU()&0xfff) // on amd64 the memory node lies above
	}
}
