package remote

import (
	"math"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/control"
)

const (
	// askDirectly is the most members that are asked without relays.
	askDirectly = 16
	// relayFor is how long a relay waits for its block.
	relayFor = 200 * time.Millisecond
	// reuseFor is how long a relay passes the same answer on to all who ask.
	reuseFor = 100 * time.Millisecond
)

// AskDirectly implements control.StatusTable.
func (b *Table) AskDirectly(members []int) {
	b.agent.mu.Lock()
	defer b.agent.mu.Unlock()
	for _, member := range members {
		if !b.Reaches(member) {
			b.ask(b.ranks[member])
		}
	}
}

// AskViaRelays implements control.StatusTable.
func (b *Table) AskViaRelays(members []int) {
	members = slices.DeleteFunc(slices.Clone(members), b.Reaches)
	if len(members) <= askDirectly {
		b.AskDirectly(members)
		return
	}
	// All members cut the group alike, and pick different relays in each block. Each
	// picks the same ones when it asks again, and so needs no further connections.
	slices.Sort(members)
	b.agent.mu.Lock()
	defer b.agent.mu.Unlock()
	width := int(math.Sqrt(float64(len(b.ranks)))) + 1
	blocks := map[int][]int{}
	for _, member := range members {
		blocks[member/width] = append(blocks[member/width], b.ranks[member])
	}
	for _, block := range blocks {
		b.agent.send(b.agent.connTo(block[b.member%len(block)]), (&message{Kind: relayAsk, Group: b.id, Ranks: block}).encode())
	}
}

// relay asks the given world ranks, and sends what it has heard in time to l.
func (b *Table) relay(l *peerConn, ranks []int) {
	a, start := b.agent, time.Now()
	for _, rank := range ranks {
		if rank != a.rank && time.Since(b.of(rank).askedAt) > reuseFor {
			b.ask(rank)
		}
	}
	a.tasks.Go(func() {
		m := message{Kind: update, Group: b.id}
		a.until(relayFor, func() bool {
			if a.tables[b.id] != b {
				return true // released, and its memory with it
			}
			m.Reports, m.Failure = m.Reports[:0], b.Failure()
			for _, rank := range ranks {
				if s := b.statusOf(rank); s.Age <= time.Since(start)+reuseFor || s.Presence != control.Present {
					m.Reports = append(m.Reports, report{rank, s})
				}
			}
			return len(m.Reports) == len(ranks)
		})
		a.mu.Lock()
		defer a.mu.Unlock()
		a.send(l, m.encode())
	})
}
