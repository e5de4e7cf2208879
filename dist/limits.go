package dist

import (
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/control"
)

// The limits, which docs/troubleshooting.md states. Only tests change them.
var (
	maxGroups = 1 << 14 // open in one process
	maxObject = 1 << 30 // bytes of gob, which refuses more on some machines
)

// checkJobSize comes before anything is allocated for each rank.
func checkJobSize(ranks int) error {
	if ranks > control.MaxRanks {
		return fmt.Errorf("the job has %d ranks, and the limit is %d; check WORLD_SIZE or the launcher's arguments", ranks, control.MaxRanks)
	}
	return nil
}

// checkRoomForGroup is part of the argument check of a call on g that makes a group.
func (g *Group) checkRoomForGroup() error {
	if g == nil || g.job == nil {
		return nil
	}
	g.job.mu.Lock()
	defer g.job.mu.Unlock()
	if len(g.job.groups) >= maxGroups {
		return fmt.Errorf("this rank has %d open groups, which is the limit; Close those that it no longer uses", maxGroups)
	}
	return nil
}

// checkLengths comes between the arrival of the members' lengths, in elements of the
// given size, and the allocation for them. It is part of a call on g, and ends g if
// they are absurd.
func (g *Group) checkLengths(lengths []int, elementSize int) error {
	room := machineMemory() / elementSize
	for member, n := range lengths {
		room -= n
		if n < 0 || room < 0 {
			return g.monitor.Fail(fmt.Errorf("with %d elements from rank %d, the result cannot fit in this machine's %d MiB; "+
				"gather less at a time, and check that all ranks run the same build", n, g.ranks[member], machineMemory()>>20))
		}
	}
	return nil
}

// machineMemory returns the bytes of memory and swap.
var machineMemory = sync.OnceValue(func() int {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return 1 << 40
	}
	return int((info.Totalram + info.Totalswap) * uint64(info.Unit))
})
