package job

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep/lockstep/internal/proc/cgroup"
	"github.com/lockstep/lockstep/internal/proc/linux"
	"github.com/lockstep/lockstep/internal/settings"
)

// add appends a rank.
func (all *rankInfos) add(node nodeInfo, cpus linux.CPUSet) {
	rank := int32(len(all.nodes.Index))
	all.nodes.Values, all.nodes.Index = append(all.nodes.Values, node), append(all.nodes.Index, rank)
	all.cpus.Values, all.cpus.Index = append(all.cpus.Values, cpus), append(all.cpus.Index, rank)
}

func TestOversubscriptionGoesByAllOfTheNodesCPUs(t *testing.T) {
	oversubscribed := func(leaders []int, cpus ...int) bool {
		var all rankInfos
		for rank := range leaders {
			var node nodeInfo
			var set linux.CPUSet
			node.Kernel[0] = byte(leaders[rank])
			set.Set(cpus[rank])
			all.add(node, set)
		}
		return newTopology(&all, 0, settings.Job{}).oversubscribed
	}
	require.False(t, oversubscribed([]int{0, 0}, 0, 1), "each is pinned to a CPU of its own")
	require.True(t, oversubscribed([]int{0, 0}, 5, 5))
	require.False(t, oversubscribed([]int{0, 1, 1}, 0, 0, 0), "other nodes do not count")
	require.True(t, oversubscribed([]int{0, 1, 0}, 0, 1, 0), "nor do their CPUs")
}

func TestOversubscriptionCountsQuotas(t *testing.T) {
	// in returns a rank on a kernel, under the given quotas.
	in := func(kernel byte, quotas ...cgroup.Quota) (node nodeInfo) {
		node.Kernel[0] = kernel
		copy(node.quotas[:], quotas)
		return node
	}
	check := func(here, anywhere bool, why string, ranks ...nodeInfo) {
		var all rankInfos
		var cpus linux.CPUSet
		cpus.Fill()
		for _, node := range ranks {
			all.add(node, cpus)
		}
		found := newTopology(&all, 0, settings.Job{})
		require.Equal(t, here, found.oversubscribed, why)
		require.Equal(t, anywhere, found.anyOversubscribed, why)
	}
	a, b, c := cgroup.Quota{Cgroup: 1, CPUs: 1}, cgroup.Quota{Cgroup: 2, CPUs: 1}, cgroup.Quota{Cgroup: 3, CPUs: 1}
	parent := cgroup.Quota{Cgroup: 4, CPUs: 2.5}
	check(true, true, "two share one CPU", in(0, a), in(0, a))
	check(false, false, "each has its own", in(0, a), in(0, b))
	check(false, false, "their parent has enough", in(0, parent, a), in(0, parent, b))
	check(true, true, "their parent has too little", in(0, parent, a), in(0, parent, b), in(0, parent, c))
	check(false, false, "an inode means nothing to another kernel", in(0, a), in(1, a))
	check(true, true, "all ranks of a kernel wait alike", in(0), in(0, a), in(0, a))
	check(false, true, "only the other kernel is short", in(0), in(1, a), in(1, a))
}
