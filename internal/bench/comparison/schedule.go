package main

import (
	"cmp"
	"slices"
)

// The variants of an all-reduce.
const (
	separate = "separate" // C's, with a source apart from its result
	inPieces = "pieces"
	// The others are the names of element types.
)

const (
	sharedFrom, typesFrom = 1 << 20, 64 << 10
	pieces, pieceSize     = 1000, 1 << 10
	growthFrom, growthTo  = 64 << 20, 640 << 20
	// contender is how many times the fastest library's time one under a time limit
	// may take, and still be timed again.
	contender = 2
)

// cellsFor returns what a peer is to time in a round.
func (c *comparison) cellsFor(p *peer, l *layout, round int) (cells []cell) {
	switch {
	case p.name == "shared":
		return l.cells("allreduce", "", sharedFrom)
	case p.name == "types":
		return slices.Concat(l.cells("allreduce", "", typesFrom), l.cells("allreduce", "bfloat16", typesFrom), l.cells("allreduce", "half", typesFrom))
	case p.name == "pieces":
		return []cell{{"allreduce", "", pieces * pieceSize}, {"allreduce", inPieces, pieces * pieceSize}}
	case p.name == "growth" && l.ranks == 2:
		return []cell{{"allreduce", "", growthFrom}, {"allreduce", "", growthTo}}
	case p.name == "limit" && c.wants("allreduce"):
		return l.cells("copy", "", 0)
	case p.name == "growth", p.name == "limit":
		return nil
	case p.gloo && l.name == "round-robin" && len(c.layouts) > 1:
		return nil // the other placements show Gloo, and it is slow
	}
	for _, name := range collectives {
		// No ratio rests on the Python peers' other collectives, and they are slow.
		if c.wants(name) && (!p.python || name == "allreduce" || round == 0 || c.chosen) {
			cells = append(cells, l.cells(name, "", 0)...)
		}
	}
	if p.library == nil {
		return cells
	}
	if c.wants("allreduce") {
		cells = append(cells, l.cells("allreduce", separate, 0)...)
	} else if c.wants("shared") {
		cells = slices.Concat(cells, l.cells("allreduce", "", sharedFrom), l.cells("allreduce", separate, sharedFrom))
	}
	if p.limited(l) {
		return c.worthTrying(p, l, cells)
	}
	return cells
}

// limited reports whether the peer's jobs have a time limit. MPICH busy-waits, so
// where ranks share CPUs each step of a call waits for a time slice to end.
func (p *peer) limited(l *layout) bool { return p.library != nil && !p.library.open && l.crowded() }

// worthTrying lets each job under a time limit go on where the last one was cut
// off. It drops the cells in which the peer has already shown itself far behind.
func (c *comparison) worthTrying(p *peer, l *layout, cells []cell) []cell {
	cells = slices.DeleteFunc(cells, func(at cell) bool {
		own := l.times[entry{p, at}].median()
		return l.stuck[entry{p, at}] || slices.ContainsFunc(c.libraries(), func(other *peer) bool {
			return own > contender*l.times[entry{other, at}].median()
		})
	})
	slices.SortStableFunc(cells, func(a, b cell) int {
		return cmp.Or(cmp.Compare(len(l.times[entry{p, a}]), len(l.times[entry{p, b}])), cmp.Compare(a.size, b.size))
	})
	return cells
}
