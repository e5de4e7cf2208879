package remote

import (
	"maps"

	"github.com/lockstep/lockstep/internal/control"
)

// OpenEarly is Open for a member that is still making the group, and has no NodeTable yet. The
// other members may be done first. They then see one that is late, and not one that has left.
// Either HandOver or Release must follow.
func (a *Agent) OpenEarly(id uint64, ranks []int, member int) *Table {
	return a.Open(id, ranks, member, control.NewPrivateTable(member, len(ranks)))
}

// HandOver ends an early table. The table that has been opened since, if any, gets its watchers
// and its failure.
func (b *Table) HandOver() {
	a := b.agent
	a.mu.Lock()
	defer a.mu.Unlock()
	next := a.tables[b.id]
	if next == b {
		delete(a.tables, b.id)
		return
	}
	maps.Copy(next.watchers, b.watchers)
	if f := b.Failure(); f != nil {
		next.post(f)
	}
}
