package shm

import (
	"math/rand/v2"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
)

// Rounds are numbered by a step that runs on across calls. In a round each rank
// writes its outbox and header, stores the step in its cell, and waits until
// every cell shows that step. Then it reads its peers' outboxes where they lie.
//
// Even and odd steps use separate memory. A rank writes for step s+2 only after
// it has seen all ranks publish s+1, and they did that only after they had read
// s. So one synchronisation a round is enough.
//
// An outbox lies in the cell if it fits, then in a tray, where all ranks'
// outboxes are packed together on few pages, and otherwise in the rank's slot.
//
// A pair does better with trays and slots. Reading a line that another core has
// written moves it to the reader's cache, and the writer has to fetch it back before
// it writes again. So each rank writes its next outbox over the one it has just read,
// which no other rank needs. That halves the traffic between the cores.

// A Transport is one rank's end of a group's shared memory.
type Transport struct {
	rank, size int
	monitor    control.Subgroup
	tuning     Tuning
	limits     engine.Limits
	mem        []byte
	layout     layout

	cells [2][]cell
	desks []desk
	seats []atomic.Uint32
	step  uint64
	rows  elem.Rows
	// traysSwapped is 1 while the ranks of a pair have each other's trays.
	traysSwapped int

	bell     bell
	bulk     bulk
	chained  uint64 // chunks that have gone through the chain
	messages messages
	pieces   engine.Pieces
	batch    *elem.PairBatch // in a pair

	loan     loan
	shelf    shelf
	puller   puller
	contests contests
}

// New returns the transport over mem, which has Size bytes, starts as zeros, is
// page-aligned, and must stay mapped until Close.
func New(mem []byte, t Tuning, subgroup control.Subgroup) *Transport {
	rank, size := subgroup.Rank, subgroup.Size
	l := newLayout(size, t)
	m := &Transport{
		rank: rank, size: size, monitor: subgroup, tuning: t, limits: t.Limits(size), mem: mem, layout: l,
		cells: [2][]cell{records[cell](mem, l.cells[0]), records[cell](mem, l.cells[1])},
		desks: records[desk](mem, l.desks), seats: records[atomic.Uint32](mem, l.seats),
	}
	m.bell = bell{sleepers: &records[counter](mem, l.sleepers)[0], desks: m.desks, rank: rank, patience: t.Patience}
	m.messages = messages{channels: records[channel](mem, l.channels)}
	m.loan.notes, m.puller.proof = make([]note, size), rand.Uint64()
	if size == 2 {
		m.batch = new(elem.PairBatch)
	}
	return m
}

// Limits implements engine.Transport.
func (m *Transport) Limits() engine.Limits { return m.limits }

// Outbox implements engine.Transport.
func (m *Transport) Outbox(r *engine.Route) []byte {
	size, side := r.OutboxSize(m.size), int(m.step+1)&1
	var first, stride int // where rank 0's outbox lies, and how far apart they are
	switch {
	case size <= cellData:
		first, stride = m.layout.dataInCells(side), line
	case m.size == 2:
		return m.stageInPair(r, size)
	case size <= m.tuning.Tray:
		first, stride = m.layout.trays[side].offset, alignUp(size, line)
	default:
		m.useBulk()
		first, stride = m.layout.slots.offset+side*m.tuning.slot(m.size), m.layout.slotStride
	}
	out := m.mem[first+m.rank*stride:][:size]
	if r.Personal {
		first += m.rank * r.Block
	}
	m.rows.Data, m.rows.Stride = m.mem[first:], stride
	return out
}

func (m *Transport) stageInPair(r *engine.Route, size int) []byte {
	places, swapped := [2]int{m.layout.trays[0].offset, m.layout.trays[1].offset}, &m.traysSwapped
	if size > m.tuning.Tray {
		m.useBulk()
		places, swapped = [2]int{m.layout.slots.offset, m.layout.slots.offset + m.layout.slotStride}, &m.bulk.swapped
	}
	out, in := places[m.rank^*swapped], places[m.rank^*swapped^1]
	*swapped ^= 1
	if r.Personal {
		// Rank 0 uses the second block of its outbox, and rank 1 the first. Line them up.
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
	err := m.meet()
	if m.size == 2 && r.Block > cellData && r.From != m.rank {
		// The block is on its way while the caller gets ready to read it.
		prefetchToWrite(&m.rows.Data[0], min(r.Block, prefetchLimit))
	}
	return &m.rows, err
}

// publish starts the next step.
func (m *Transport) publish() {
	m.step++
	c := &m.cells[m.step&1][m.rank]
	c.header = m.monitor.Header
	c.step.Store(m.step)
	m.bell.ring()
}

// meet waits until all ranks have published this step, and compares the headers.
func (m *Transport) meet() error {
	if m.tuning.Fan > 0 {
		return m.meetInTree()
	}
	cells, agree := m.cells[m.step&1], true
	if m.tuning.Linger > 0 {
		m.takeTurns(cells)
	}
	for i := range cells {
		if i == m.rank {
			continue
		}
		c := &cells[i]
		if c.step.Load() < m.step {
			if err := m.awaitCounter(i, &c.step, m.step); err != nil {
				return err
			}
		}
		agree = agree && c.header == m.monitor.Header
	}
	if agree {
		// All peers are done with the other cell. Fetch it back while this call ends.
		prefetchToWrite(&m.cells[(m.step+1)&1][m.rank].data[0], 1)
		return nil
	}
	return m.mismatch()
}

// mismatch fails a step that all ranks have published, with different headers.
func (m *Transport) mismatch() error {
	cells, headers := m.cells[m.step&1], make([]control.Header, m.size)
	for i := range cells {
		headers[i] = cells[i].header
	}
	return m.monitor.Mismatch(headers)
}
