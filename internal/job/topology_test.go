package job

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/settings"
)

func TestOversubscriptionGoesByAllOfTheNodesCPUs(t *testing.T) {
	oversubscribed := func(leaders []int, cpus ...int) bool {
		all := make([]rankInfo, len(leaders))
		for rank := range all {
			all[rank].Kernel[0] = byte(leaders[rank])
			all[rank].cpus.Set(cpus[rank])
		}
		return newTopology(all, 0, settings.Job{}).oversubscribed
	}
	require.False(t, oversubscribed([]int{0, 0}, 0, 1), "each is pinned to a CPU of its own")
	require.True(t, oversubscribed([]int{0, 0}, 5, 5))
	require.False(t, oversubscribed([]int{0, 1, 1}, 0, 0, 0), "other nodes do not count")
	require.True(t, oversubscribed([]int{0, 1, 0}, 0, 1, 0), "nor do their CPUs")
}
