package shm

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/mem/segment"
)

// Each group has addresses of its own for its bulk buffers, rings and accumulators, but the pages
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

// bulkPages is the state of a transport's bulk memory.
type bulkPages struct {
	inUse   sync.Mutex // held from the first use in a call to its end, or to evict
	held    bool       // by the current call
	pooled  bool       // guarded by inUse, as are the next two
	readAt  uint64     // the round up to which peers may read it
	swapped int        // 1 while the ranks of a pair have each other's bulk buffers
	usedAt  atomic.Uint64
}

// useBulk must come before a call writes bulk memory or publishes a round in which
// peers do.
func (m *Transport) useBulk() {
	b := &m.pages
	if b.held {
		return
	}
	b.inUse.Lock()
	b.held = true
	if !b.pooled || b.usedAt.Load() != pool.clock.Load() {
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

// touchOwn places this rank's bulk buffers in the memory nearest to it. Left alone, a page goes to
// whoever touches it first, which may be a peer that reads or writes over it.
func (m *Transport) touchOwn() {
	segment.Populate(m.layout.bulk.part(m.rank, m.size).in(m.mem))
	if m.size == 2 {
		segment.Populate(m.layout.accumulators.part(m.rank, 2).in(m.mem))
	}
}

// EndCall implements engine.Transport.
func (m *Transport) EndCall() {
	if m.zeroCopy.round != 0 {
		m.abortZeroCopy()
	}
	m.autotuner.stopClock()
	b := &m.pages
	if !b.held {
		return
	}
	// Collectives use bulk memory on all ranks alike, so each will store this
	// round in bulkDone. A message has been read before its sender returns.
	if !m.messages.usedRing {
		b.readAt = m.round
		m.flags[m.rank].bulkDone.Store(m.round)
	}
	m.messages.usedRing, b.held = false, false
	b.inUse.Unlock()
}

func (m *Transport) joinPool() {
	pool.Lock()
	defer pool.Unlock()
	excess := len(pool.members) + 1 - poolSize
	if excess > 0 {
		slices.SortFunc(pool.members, func(a, b *Transport) int { return cmp.Compare(a.pages.usedAt.Load(), b.pages.usedAt.Load()) })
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
	b := &m.pages
	if !b.inUse.TryLock() {
		return false
	}
	defer b.inUse.Unlock()
	for i := range m.flags {
		if m.flags[i].bulkDone.Load() < b.readAt {
			return false
		}
	}
	// A peer may be in the next call already, so spare what it writes before its
	// first wait for this rank.
	l, owned := &m.layout, m.rank // the bulk buffer that this rank writes next
	switch {
	case m.size == 2:
		owned ^= b.swapped
		segment.Discard(l.accumulators.part(m.rank, 2).in(m.mem))
	case m.rank == 0:
		segment.Discard(l.accumulators.in(m.mem))
	}
	segment.Discard(l.bulk.part(owned, m.size).in(m.mem))
	segment.Discard(l.rings.part(m.rank, m.size).in(m.mem))
	b.pooled = false
	return true
}

// Close implements engine.Transport.
func (m *Transport) Close() error {
	m.regions.clear()
	pool.Lock()
	defer pool.Unlock()
	pool.members = slices.DeleteFunc(pool.members, func(other *Transport) bool { return other == m })
	return nil
}
