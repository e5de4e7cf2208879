package dist

import (
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/record"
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
	own := record.Bytes(all[g.rank : g.rank+1])
	return g.engine.Gather(engine.Equal(record.Bytes(all), len(own)), own, len(own), engine.Everyone)
}
