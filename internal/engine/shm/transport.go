package shm

import (
	"math/rand/v2"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
)

// Rounds are numbered, and the numbers run on across calls. In a round each rank writes
// its outbox and header, stores the number in its inline buffer, and waits until all
// inline buffers show it. Then it reads its peers' outboxes where they lie.
//
// Even and odd rounds use separate memory. A rank writes for round n+2 only after it has
// seen all ranks publish n+1, and they did that only after they had read n. So one
// synchronisation a round is enough.
//
// An outbox lies in the first of three places that it fits: the inline buffer; a small
// buffer, which is packed with those of the other ranks on few pages; or a bulk buffer.
//
// A pair does better with the last two. Reading a cache line that another core has
// written moves it to the reader's cache, and the writer has to fetch it back before
// it writes again. So each rank writes its next outbox over the one it has just read,
// which no other rank needs. That halves the traffic between the cores.

var (
	_ engine.SmallCollectives = (*Transport)(nil)
	_ engine.ZeroCopier       = (*Transport)(nil)
	_ engine.Pipelines        = (*Transport)(nil)
)

// A Transport is one rank's end of a group's shared memory.
type Transport struct {
	rank, size int
	monitor    control.Subgroup
	tuning     Tuning
	limits     engine.Limits
	mem        []byte
	layout     layout

	inline [2][]inlineBuffer
	flags  []rankFlags
	cpus   []atomic.Uint32
	round  uint64
	rows   elem.Rows
	// smallSwapped is 1 while the ranks of a pair have each other's small buffers.
	smallSwapped int

	tree        treeNode // these three only with Tuning.Children
	domains     []atomic.Uint32
	leadersDown []counter

	sleeper  sleeper
	pages    bulkPages
	chained  uint64 // chunks that have gone through the chain
	messages messages
	batch    *elem.PairBatch // in a pair

	zeroCopy   zeroCopy
	regions    regionTable
	singleCopy singleCopy
	autotuner  autotuner
}

// New returns the transport over mem, which has Size bytes, starts as zeros, is
// page-aligned, and must stay mapped until Close.
func New(mem []byte, t Tuning, subgroup control.Subgroup) *Transport {
	rank, size := subgroup.Rank, subgroup.Size
	l := newLayout(size, t)
	m := &Transport{
		rank: rank, size: size, monitor: subgroup, tuning: t, limits: t.Limits(size), mem: mem, layout: l,
		inline: [2][]inlineBuffer{records[inlineBuffer](mem, l.inline[0]), records[inlineBuffer](mem, l.inline[1])},
		flags:  records[rankFlags](mem, l.flags), cpus: records[atomic.Uint32](mem, l.cpus),
	}
	m.sleeper = sleeper{sleepers: &records[counter](mem, l.sleepers)[0], flags: m.flags, rank: rank, yieldFor: t.YieldFor}
	m.messages = messages{channels: records[channel](mem, l.channels)}
	m.zeroCopy.descriptors = make([]descriptor, size)
	m.singleCopy = singleCopy{nonce: rand.Uint64(), peers: make([]peerState, size)}
	if size == 2 {
		m.batch = new(elem.PairBatch)
	}
	if t.Children > 0 {
		m.tree = newTreeNode(rank, t.Children, make([]domain, size))
		m.domains, m.leadersDown = records[atomic.Uint32](mem, l.domains), records[counter](mem, l.leadersDown)
		m.domains[rank].Store(uint32(thisDomain()))
	}
	return m
}

// Limits implements engine.Transport.
func (m *Transport) Limits() engine.Limits { return m.limits }

// Outbox implements engine.Transport.
func (m *Transport) Outbox(r *engine.Route) []byte {
	size, parity := r.OutboxSize(m.size), m.nextParity()
	var first, stride int // where rank 0's outbox lies, and how far apart they are
	switch {
	case size <= inlineSize:
		first, stride = m.layout.inlineData(parity), linePair
	case m.size == 2:
		return m.outboxInPair(r, size)
	case size <= m.tuning.Small:
		first, stride = m.layout.small[parity].offset, alignUp(size, linePair)
	default:
		m.useBulk()
		first, stride = m.layout.bulk.offset+parity*m.tuning.bulk(m.size), m.layout.bulkStride
	}
	out := m.mem[first+m.rank*stride:][:size]
	if r.PerReceiver {
		first += m.rank * r.Block
	}
	m.rows.Data, m.rows.Stride = m.mem[first:], stride
	return out
}

func (m *Transport) outboxInPair(r *engine.Route, size int) []byte {
	l := &m.layout
	out, in, swapped := l.small[0].offset, l.small[1].offset, &m.smallSwapped
	if size > m.tuning.Small {
		m.useBulk()
		out, in, swapped = l.bulk.offset, l.bulk.offset+l.bulkStride, &m.pages.swapped
	}
	writesSecond := m.rank != *swapped
	if writesSecond {
		out, in = in, out
	}
	*swapped ^= 1
	if r.PerReceiver {
		// Rank 0 uses the second block of its outbox, and rank 1 the first. Give both one offset.
		out, in = out+m.rank*r.Block, in+r.Block
	}
	m.rows.Data, m.rows.Stride = m.mem[in:], 0
	return m.mem[out:][:size]
}

// prefetchLimit is about what a core can have on its way at once.
const prefetchLimit = 1024

// Deliver implements engine.Transport.
func (m *Transport) Deliver(r *engine.Route) (*elem.Rows, error) {
	m.publish()
	if m.tuning.Children > 0 && r.From != engine.Everyone && !r.PerReceiver && r.Block > inlineSize {
		dst, src := m.relayBroadcast(r.From, r.Block)
		return &m.rows, m.awaitRoundInTree(dst, src)
	}
	err := m.awaitRound()
	if m.size == 2 && r.Block > inlineSize && r.From != m.rank {
		// The block is on its way while the caller gets ready to read it.
		prefetchToWrite(&m.rows.Data[0], min(r.Block, prefetchLimit))
	}
	return &m.rows, err
}

// nextParity returns which half of the memory the next round uses.
func (m *Transport) nextParity() int { return int(m.round+1) & 1 }

// Barrier implements engine.SmallCollectives. It is a round with no outbox.
func (m *Transport) Barrier() error {
	m.publish()
	return m.awaitRound()
}

// publish starts the next round.
func (m *Transport) publish() {
	m.round++
	own := &m.inline[m.round&1][m.rank]
	own.header = m.monitor.Header
	own.round.Store(m.round)
	m.sleeper.wakePeers()
}

// awaitRound waits until all ranks have published this round, and compares the headers.
func (m *Transport) awaitRound() error {
	if m.tuning.Children > 0 {
		return m.awaitRoundInTree(nil, nil)
	}
	inline, agree := m.inline[m.round&1], true
	if m.tuning.SharedCPUSpins > 0 {
		m.awaitOnSharedCPU(inline)
	}
	for i := range inline {
		if i == m.rank {
			continue
		}
		peer := &inline[i]
		if peer.round.Load() < m.round {
			if err := m.awaitCounter(i, &peer.round, m.round); err != nil {
				return err
			}
		}
		agree = agree && peer.header == m.monitor.Header
	}
	if agree {
		// All peers are done with the other inline buffer. Fetch it back while this call ends.
		prefetchToWrite(&m.inline[m.nextParity()][m.rank].data[0], 1)
		return nil
	}
	return m.mismatch()
}

// mismatch fails a round that all ranks have published, with different headers.
func (m *Transport) mismatch() error {
	inline, headers := m.inline[m.round&1], make([]control.Header, m.size)
	for i := range inline {
		headers[i] = inline[i].header
	}
	return m.monitor.Mismatch(headers)
}
