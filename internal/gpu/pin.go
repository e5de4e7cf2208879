package gpu

import "sync/atomic"

var pinned atomic.Pointer[int]

// Pin makes this process choose its GPU by slot, and not by its local rank. That changes when
// another rank of its node is lost, while its memory stays where it is.
func Pin(slot int) { pinned.Store(&slot) }

func slotOf(localRank int) int {
	if slot := pinned.Load(); slot != nil {
		return *slot
	}
	return localRank
}
