package remote

import (
	"time"

	"github.com/lockstep/lockstep/internal/control"
)

const (
	// refreshEvery is how often a waiter makes sure that the next one still waits.
	refreshEvery = 400 * time.Millisecond
	// trustFor is how long it relies on that one's word.
	trustFor = 3 * refreshEvery
	// A waiter first looks at one member. It then doubles its reach each time, by at
	// most maxStride, so that a short wait in a large group costs few connections.
	maxStride = 512
)

type watch struct {
	position control.Position
	reach    int
}

// Watch implements control.StatusTable.
func (b *Table) Watch(waited time.Duration, peers []int) {
	b.agent.mu.Lock()
	defer b.agent.mu.Unlock()
	if peers != nil {
		for _, member := range peers {
			if !b.Reaches(member) {
				b.follow(b.ranks[member], waited, false)
			}
		}
		return
	}
	position, _ := b.Own()
	w := &b.watch
	if w.position != position {
		*w = watch{position: position}
	}
	w.reach = min(w.reach+min(w.reach+1, maxStride), len(b.ranks)-1)
	for step := 1; step <= w.reach; step++ {
		var s control.Status
		member := (b.member + step) % len(b.ranks)
		if b.Reaches(member) {
			s = b.NodeTable.Status(member)
		} else {
			s = b.statusOf(b.ranks[member])
			// Keep asking one that is in this call, and the nearest, which is most often
			// the next to arrive.
			b.follow(b.ranks[member], waited, s.Position == position || step == 1)
		}
		if s.Position == position && s.Waits() && s.Age < trustFor {
			w.reach = step
			return
		}
	}
}

// follow sees to it that this member has asked rank during the current wait, on a connection
// that still works. With refresh it also keeps the answer newer than trustFor.
func (b *Table) follow(rank int, waited time.Duration, refresh bool) {
	b.measureSilence(rank, waited)
	k := b.of(rank)
	since := time.Since(k.askedAt)
	refresh = refresh || since > recheckEvery
	switch {
	case k.status.Final || b.agent.gone[rank]:
	case since > waited:
		b.ask(rank)
	case since > refreshEvery && (k.askedOn.dropped || !k.heardAt.Before(k.askedAt) && (refresh || k.status.Presence == control.Left)):
		b.ask(rank)
	default:
		k.askedOn.usedAt = time.Now()
	}
}
