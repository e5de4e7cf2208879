package dist

import (
	"unsafe"

	"github.com/lockstep/lockstep/internal/collective"
)

// allGatherRecords returns every member's value, as part of a call on g. T must
// hold no pointers.
func allGatherRecords[T any](g *Group, mine T) ([]T, error) {
	all := make([]T, g.Size())
	return all, allGatherInto(g, all, mine)
}

// allGatherInto is allGatherRecords with the caller's memory.
func allGatherInto[T any](g *Group, all []T, mine T) error {
	all[g.rank] = mine
	own := recordBytes(all[g.rank : g.rank+1])
	return g.engine.Gather(collective.Equal(recordBytes(all), len(own)), own, len(own), collective.Everyone)
}

// recordBytes returns the memory of values that hold no pointers. All ranks run
// on one architecture, so they agree on its layout.
func recordBytes[T any](values []T) []byte {
	var value T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(value)))
}
