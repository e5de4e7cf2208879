package shm

import (
	"os"
	"time"
	"unsafe"

	"github.com/lockstep/lockstep/internal/engine"
)

// In a zero-copy call peers use a rank's buffer where it lies, with no staging: through
// their own mappings if it is in a Region, and otherwise by single-copy transfer. In one
// round the ranks publish where their buffers are. Then they read, and a second round ends
// the call. In that round a rank that could not read says so, and all of them decline.
//
// A rank whose call fails returns without waiting, and its caller may reuse the buffer
// while a peer still reads. So it first marks the call as aborted, and every rank looks
// for such marks after its last read. It then fails too, and returns nothing that was read.

// A descriptor is what a rank publishes in the rounds that carry no data.
type descriptor struct {
	size       int     // of the exposed buffer; zero if the rank exposes none
	address    uintptr // in its owner's process
	region     uint64  // the id of the Region that holds it, or zero
	offset     int     // within the owner's part of that
	identity   identity
	hasRegions bool
	overwrites bool // the call's result replaces some of the buffer, so it cannot be done again
	failed     bool // to read
	times      [methods]time.Duration
}

// This compiles only while a descriptor fits in an inline buffer.
var _ [inlineSize - unsafe.Sizeof(descriptor{})]byte

// descriptor returns the data as a descriptor, which holds no pointers. The data is aligned
// for words.
func (b *inlineBuffer) descriptor() *descriptor { return (*descriptor)(unsafe.Pointer(&b.data)) }

// allGatherDescriptors takes a round. They stay in the buffers that it returns until the next.
func (m *Transport) allGatherDescriptors(d *descriptor) ([]inlineBuffer, error) {
	inline := m.inline[m.nextParity()]
	*inline[m.rank].descriptor() = *d
	m.publish()
	return inline, m.awaitRound()
}

// zeroCopy is the state of a zero-copy call.
type zeroCopy struct {
	// buf is the exposed buffer. That it is stored here makes the compiler keep every
	// caller's buffer on the heap, where it does not move as a stack may.
	buf         []byte
	round       uint64       // in which it was exposed; zero outside such a call
	descriptors []descriptor // by rank
	region      *Region
	writable    bool // peers write to buf
	failed      bool
}

// expose tells the peers where buf lies, which may be empty, and learns the same of them.
func (m *Transport) expose(buf []byte, overwrites bool) error {
	z := &m.zeroCopy
	z.buf, z.round = buf, m.round+1
	d := descriptor{size: len(buf), address: addressOf(buf), overwrites: overwrites}
	nonce := &m.singleCopy.nonce // on the heap, so its address lasts
	d.identity = identity{pid: pid, nonce: *nonce, nonceAt: uintptr(unsafe.Pointer(nonce))}
	if m.regions.inUse {
		z.region, d.offset, d.hasRegions = m.regions.containing(buf)
		if z.region != nil {
			d.region = z.region.id
		}
	}
	inline, err := m.allGatherDescriptors(&d)
	if err != nil {
		return err
	}
	m.regions.inUse = false
	for i := range inline {
		z.descriptors[i] = *inline[i].descriptor()
		m.regions.inUse = m.regions.inUse || z.descriptors[i].hasRegions
	}
	return nil
}

var pid = os.Getpid()

// addressOf returns an address to compare or to give to the kernel. It never becomes a
// pointer again.
func addressOf(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// beginZeroCopy exposes buf, and reports whether the ranks go on to use one another's
// buffers. block is the most that a rank reads from one peer.
func (m *Transport) beginZeroCopy(c collective, access engine.Access, buf []byte, block int, overwrites bool) (begun bool, err error) {
	z := &m.zeroCopy
	if access.Shared && m.regions.inUse {
		if err := m.expose(buf, overwrites); err != nil {
			return false, err
		}
		if id := z.commonRegion(c == opReduce || c == opReduceScatter); id != 0 {
			if z.region == nil {
				z.region = m.regions.withID(id)
				z.failed = z.region == nil // this rank has closed it
			}
			return true, nil
		}
	}

	if access.SingleCopy && !m.singleCopy.refused {
		begun, err = m.preferSingleCopy(c, block)
	}
	if begun && z.round == 0 {
		err = m.expose(buf, overwrites)
	}
	if err != nil {
		return false, err
	}
	for i := 0; begun && i < m.size; i++ {
		begun = !z.descriptors[i].overwrites
	}
	if !begun {
		z.reset()
		return false, nil
	}
	z.dropRegion()
	m.singleCopy.active, m.singleCopy.since = true, time.Now()
	return true, nil
}

// commonRegion returns the id of the region that holds all exposed buffers, or zero. A fold
// also needs them at one offset, so that they are evenly spaced.
func (z *zeroCopy) commonRegion(evenly bool) (id uint64) {
	for i := range z.descriptors {
		d := &z.descriptors[i]
		switch {
		case d.size == 0:
		case d.region == 0, id != 0 && d.region != id, evenly && d.offset != z.descriptors[0].offset:
			return 0
		default:
			id = d.region
		}
	}
	return id
}

// endZeroCopy waits until all ranks have stopped reading, and reports whether all could read.
func (m *Transport) endZeroCopy() (done bool, err error) {
	z, singleCopy := &m.zeroCopy, m.singleCopy.active
	if singleCopy {
		m.singleCopy.active = false
		z.failed = z.failed || !m.verifyPeers()
	}
	inline, err := m.allGatherDescriptors(&descriptor{failed: z.failed})
	if err != nil {
		return true, err
	}
	done = true
	for i := range inline {
		// The store in publish keeps this load after all reads of the buffers.
		if m.flags[i].aborted.Load() == z.round {
			// That rank has recorded why it failed, and a wait returns it.
			return true, m.await(func() bool { return false }, anyone, nil)
		}
		done = done && !inline[i].descriptor().failed
	}
	m.singleCopy.refused = m.singleCopy.refused || singleCopy && !done
	z.reset()
	return done, nil
}

// abortZeroCopy takes back the buffer of a call that has failed.
func (m *Transport) abortZeroCopy() {
	z := &m.zeroCopy
	// On arm64 only the load keeps the caller's later writes from passing the store.
	mark := &m.flags[m.rank].aborted
	mark.Store(z.round)
	mark.Load()
	if z.writable && z.region != nil {
		z.region.detach(z.buf)
	}
	z.reset()
}

func (z *zeroCopy) reset() {
	if z.round != 0 {
		z.dropRegion()
		*z = zeroCopy{descriptors: z.descriptors}
	}
}

func (z *zeroCopy) dropRegion() {
	if z.region != nil {
		z.region.release()
		z.region = nil
	}
}
