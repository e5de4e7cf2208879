package dist

import (
	"fmt"
	"sync"

	"github.com/lockstep/lockstep/internal/proc/linux"
)

// maxObject is in bytes of gob, which refuses more on some machines. Only tests change it.
var maxObject = 1 << 30

// checkLengths comes between the arrival of the members' lengths, in elements of the
// given size, and the allocation for them. It is part of a call on g, and ends g if
// they are absurd.
func (g *Group) checkLengths(lengths []int, elementSize int) error {
	room := machineMemory() / elementSize
	for member, n := range lengths {
		room -= n
		if n < 0 || room < 0 {
			return g.core.Monitor.Fail(fmt.Errorf("with %d elements from rank %d, the result cannot fit in this machine's %d MiB; "+
				"gather less at a time, and check that all ranks run the same build", n, g.core.Ranks[member], machineMemory()>>20))
		}
	}
	return nil
}

// machineMemory returns the bytes of memory and swap.
var machineMemory = sync.OnceValue(func() int {
	total, err := linux.TotalMemory()
	if err != nil {
		return 1 << 40
	}
	return total
})
