package dist

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCrowdingGoesByAllOfTheNodesCPUs(t *testing.T) {
	crowded := func(leaders []int, cpus ...int) bool {
		all := make([]whereabouts, len(leaders))
		for rank := range all {
			all[rank].Kernel[0] = byte(leaders[rank])
			all[rank].cpus.Set(cpus[rank])
		}
		return newTopology(all, 0, jobSettings{}).crowded
	}
	require.False(t, crowded([]int{0, 0}, 0, 1), "each is pinned to a CPU of its own")
	require.True(t, crowded([]int{0, 0}, 5, 5))
	require.False(t, crowded([]int{0, 1, 1}, 0, 0, 0), "other nodes do not count")
	require.True(t, crowded([]int{0, 1, 0}, 0, 1, 0), "nor do their CPUs")
}
