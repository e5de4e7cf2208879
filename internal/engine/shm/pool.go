package shm

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/mem/segment"
)

// Each group has addresses of its own for its slots, rings and accumulators, but the pages
// behind them come from a pool: when a group needs them and the pool is full, the
// group that has been idle longest gives its own back to the kernel.

// poolSize is how many groups keep their bulk pages between calls. It covers the
// groups that a training step cycles through, since fresh pages are slow.
const poolSize = 8

var pool struct {
	sync.Mutex
	members []*Transport
	clock   atomic.Uint64
}

// bulk is a transport's standing in the pool.
type bulk struct {
	inUse   sync.Mutex // held from the first use in a call to its end, or to evict
	held    bool       // by the current call
	pooled  bool       // guarded by inUse, as are the next two
	readAt  uint64     // the step up to which peers may read it
	swapped int        // 1 while the ranks of a pair have each other's slots
	usedAt  atomic.Uint64
}

// useBulk must come before a call writes bulk memory or publishes a step in which
// peers do.
func (m *Transport) useBulk() {
	b := &m.bulk
	if b.held {
		return
	}
	b.inUse.Lock()
	b.held = true
	if now := pool.clock.Load(); !b.pooled || b.usedAt.Load() != now {
		b.usedAt.Store(pool.clock.Add(1))
	}
	if !b.pooled {
		b.pooled = true
		m.joinPool()
		if m.tuning.FirstTouch {
			m.touchOwn()
		}
	}
}

// touchOwn places this rank's slots in the memory nearest to it. Left alone, a page goes to
// whoever touches it first, which may be a peer that reads or writes over it.
func (m *Transport) touchOwn() {
	segment.Populate(m.layout.slots.part(m.rank, m.size).in(m.mem))
	if m.size == 2 {
		segment.Populate(m.layout.accumulators.part(m.rank, 2).in(m.mem))
	}
}

// Rest implements collective.Transport.
func (m *Transport) Rest() {
	if m.loan.step != 0 {
		m.withdraw()
	}
	m.contests.stopClock()
	b := &m.bulk
	if !b.held {
		return
	}
	// Collectives use bulk memory on all ranks alike, so each will release this
	// step. A message has been read before its sender returns.
	if !m.messages.usedRing {
		b.readAt = m.step
		m.desks[m.rank].released.Store(m.step)
	}
	m.messages.usedRing, b.held = false, false
	b.inUse.Unlock()
}

func (m *Transport) joinPool() {
	pool.Lock()
	defer pool.Unlock()
	excess := len(pool.members) + 1 - poolSize
	if excess > 0 {
		slices.SortFunc(pool.members, func(a, b *Transport) int { return cmp.Compare(a.bulk.usedAt.Load(), b.bulk.usedAt.Load()) })
	}
	pool.members = slices.DeleteFunc(pool.members, func(other *Transport) bool {
		if excess <= 0 || !other.evict() {
			return false
		}
		excess--
		return true
	})
	pool.members = append(pool.members, m)
}

// evict gives back this rank's bulk pages, unless it or a peer is using them.
func (m *Transport) evict() bool {
	b := &m.bulk
	if !b.inUse.TryLock() {
		return false
	}
	defer b.inUse.Unlock()
	for i := range m.desks {
		if m.desks[i].released.Load() < b.readAt {
			return false
		}
	}
	// A peer may be in the next call already, so spare what it writes before it has
	// met this rank.
	l, slots := &m.layout, m.rank
	switch {
	case m.size == 2:
		slots ^= b.swapped
		segment.Discard(l.accumulators.part(m.rank, 2).in(m.mem))
	case m.rank == 0:
		segment.Discard(l.accumulators.in(m.mem))
	}
	segment.Discard(l.slots.part(slots, m.size).in(m.mem))
	segment.Discard(l.rings.part(m.rank, m.size).in(m.mem))
	b.pooled = false
	return true
}

// Close implements collective.Transport.
func (m *Transport) Close() error {
	m.shelf.clear()
	pool.Lock()
	defer pool.Unlock()
	pool.members = slices.DeleteFunc(pool.members, func(other *Transport) bool { return other == m })
	return nil
}
