package job

import (
	"github.com/lockstep/lockstep/internal/proc"
	"github.com/lockstep/lockstep/internal/proc/linux"
)

// oversubscribedKernels returns the kernels on which ranks cannot all run at once, and so
// must not spin. That is so if there are more ranks than CPUs for them, or if some cgroup
// holds more ranks than its quota has CPUs. A launcher may pin each rank to one CPU, so the
// CPUs of all ranks count together. The answer is one for a whole kernel, since ranks that
// share memory must wait alike.
func oversubscribedKernels(all *rankInfos) map[proc.ID]bool {
	type load struct {
		ranks    int
		cpus     linux.CPUSet
		inCgroup map[uint64]int // ranks
	}
	loads, over := map[proc.ID]*load{}, map[proc.ID]bool{}
	for rank := range all.nodes.Index {
		node := all.nodes.Of(rank)
		l := loads[node.Kernel]
		if l == nil {
			l = &load{inCgroup: map[uint64]int{}}
			loads[node.Kernel] = l
		}
		l.ranks++
		for i, word := range all.cpus.Of(rank) {
			l.cpus[i] |= word
		}
		for _, quota := range node.quotas {
			if quota.CPUs == 0 {
				break
			}
			l.inCgroup[quota.Cgroup]++
			if float64(l.inCgroup[quota.Cgroup]) > quota.CPUs {
				over[node.Kernel] = true
			}
		}
	}
	for kernel, l := range loads {
		if l.ranks > l.cpus.Count() {
			over[kernel] = true
		}
	}
	return over
}
