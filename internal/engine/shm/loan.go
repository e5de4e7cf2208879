package shm

import (
	"os"
	"time"
	"unsafe"
)

// A loan lets peers use a rank's buffer where it lies, with no staging copy: through
// their own mappings if it is in a Region, and otherwise by pulling it through the
// kernel. In one round the ranks publish where their buffers are. Then they read, and
// a second round ends the loan. In that round a rank that could not read says so, and
// all of them do the call again through slots.
//
// A rank whose call fails returns without waiting, and its caller may reuse the buffer
// while a peer still reads. So it first marks the loan as withdrawn, and every rank looks
// for such marks after its last read. It then fails too, and returns nothing that was read.

// A note is what a rank publishes in the rounds that carry no data.
type note struct {
	size       int     // of the lent buffer; zero if the rank lends none
	address    uintptr // in the lender's process
	region     uint64  // the id of the Region that holds it, or zero
	offset     int     // within the lender's part of that
	identity   identity
	hasRegions bool
	overwrites bool // the call's result replaces some of the buffer, so it cannot be done again
	failed     bool // to read
	times      [2]time.Duration
}

// This compiles only while a note fits in a cell.
var _ [cellData - unsafe.Sizeof(note{})]byte

// note returns the cell's data as a note, which holds no pointers. The data is aligned
// for words.
func (c *cell) note() *note { return (*note)(unsafe.Pointer(&c.data)) }

// post is a round of notes. They are in the cells that it returns, until the next round.
func (m *Transport) post(n *note) ([]cell, error) {
	cells := m.cells[(m.step+1)&1]
	*cells[m.rank].note() = *n
	m.publish()
	return cells, m.meet()
}

type loan struct {
	// buf is the lent buffer. That it is stored here makes the compiler keep every
	// caller's buffer on the heap, where it does not move as a stack may.
	buf      []byte
	step     uint64 // in which it was offered; zero if there is no loan
	notes    []note // by rank
	region   *Region
	writable bool // peers write to buf
	failed   bool
}

// offer starts a loan of buf, which may be empty.
func (m *Transport) offer(buf []byte, overwrites bool) error {
	l := &m.loan
	l.buf, l.step = buf, m.step+1
	n := note{size: len(buf), address: addressOf(buf), overwrites: overwrites}
	n.identity = identity{pid: pid, proof: m.puller.proof, proofAt: uintptr(unsafe.Pointer(&m.puller.proof))} // m is on the heap
	if m.shelf.inUse {
		l.region, n.offset, n.hasRegions = m.shelf.holding(buf)
		if l.region != nil {
			n.region = l.region.id
		}
	}
	cells, err := m.post(&n)
	if err != nil {
		return err
	}
	m.shelf.inUse = false
	for i := range cells {
		l.notes[i] = *cells[i].note()
		m.shelf.inUse = m.shelf.inUse || l.notes[i].hasRegions
	}
	return nil
}

var pid = os.Getpid()

// addressOf returns an address to compare or to give to the kernel. It never becomes a
// pointer again.
func addressOf(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// lend starts a loan if that is the way for this call. block is the most that a rank
// reads from one peer.
func (m *Transport) lend(k kind, buf []byte, block int, overwrites bool) (lent bool, err error) {
	l, outbox := &m.loan, block
	if k.personal() {
		outbox *= m.size
	}
	if m.shelf.inUse && outbox >= m.tuning.SharedFrom {
		if err := m.offer(buf, overwrites); err != nil {
			return false, err
		}
		if id := l.commonRegion(k.folds()); id != 0 {
			if l.region == nil {
				l.region = m.shelf.withID(id)
				l.failed = l.region == nil // this rank has closed it
			}
			return true, nil
		}
	}

	pull, err := m.choosePull(k, block)
	if pull && l.step == 0 {
		err = m.offer(buf, overwrites)
	}
	if err != nil {
		return false, err
	}
	for i := 0; pull && i < m.size; i++ {
		pull = !l.notes[i].overwrites
	}
	if !pull {
		l.end()
		return false, nil
	}
	l.dropRegion()
	m.puller.active, m.puller.since = true, time.Now()
	return true, nil
}

// commonRegion returns the id of the region that holds all lent buffers, or zero. A fold
// also needs them at one offset, so that they are evenly spaced.
func (l *loan) commonRegion(evenly bool) (id uint64) {
	for i := range l.notes {
		switch n := &l.notes[i]; {
		case n.size == 0:
		case n.region == 0, id != 0 && n.region != id, evenly && n.offset != l.notes[0].offset:
			return 0
		default:
			id = n.region
		}
	}
	return id
}

// repay ends the loan, and reports whether the call is done.
func (m *Transport) repay() (done bool, err error) {
	l, pulled := &m.loan, m.puller.active
	if pulled {
		m.puller.active = false
		l.failed = l.failed || !m.readRightProcesses()
	}
	cells, err := m.post(&note{failed: l.failed})
	if err != nil {
		return true, err
	}
	done = true
	for i := range cells {
		// The store in post keeps this load after all reads of the buffers.
		if m.desks[i].withdrawn.Load() == l.step {
			// That rank has posted why it failed, and a wait returns it.
			return true, m.await(func() bool { return false }, anyone, nil)
		}
		done = done && !cells[i].note().failed
	}
	m.puller.refused = m.puller.refused || pulled && !done
	l.end()
	return done, nil
}

// withdraw ends the loan of a call that has failed.
func (m *Transport) withdraw() {
	l := &m.loan
	// On arm64 only the load keeps the caller's later writes from passing the store.
	mark := &m.desks[m.rank].withdrawn
	mark.Store(l.step)
	mark.Load()
	if l.writable && l.region != nil {
		l.region.detach(l.buf)
	}
	l.end()
}

func (l *loan) end() {
	if l.step != 0 {
		l.dropRegion()
		*l = loan{notes: l.notes}
	}
}

func (l *loan) dropRegion() {
	if l.region != nil {
		l.region.release()
		l.region = nil
	}
}
