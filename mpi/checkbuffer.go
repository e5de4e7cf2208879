package mpi

import (
	"fmt"
	"hash/crc32"
	"sync"
)

// requests holds the calls of the requests that were made while checking.
var requests = struct {
	mu       sync.Mutex
	busy     map[*checkedCall]bool // the library may be using their buffers
	unwaited map[*checkedCall]bool // the caller has not been given their outcome
}{busy: map[*checkedCall]bool{}, unwaited: map[*checkedCall]bool{}}

// An interval is some memory. That of a request is pinned, so its address holds.
type interval struct{ start, end int }

func intervalOf(b []byte) interval { return interval{addressOf(b), addressOf(b) + len(b)} }

func (a interval) overlaps(b interval) bool { return max(a.start, b.start) < min(a.end, b.end) }

// buffers is the memory of a call, where it uses whole slices.
type buffers struct {
	noted         bool
	writes, reads interval
	src           []byte // of a request
	summed        bool
	sum           uint32 // of src, when a send started
}

// noteBuffers checks that no request is using what the call writes, or writing what it reads.
func (k *call) noteBuffers(dst, src []byte) {
	if k.checked != nil {
		k.checkBuffers(intervalOf(dst), intervalOf(src))
	}
}

func (k *call) checkBuffers(writes, reads interval) {
	c := k.checked
	if c.buffers.noted || c.agreed || k.failed() {
		return
	}
	c.buffers.noted, c.buffers.writes, c.buffers.reads = true, writes, reads
	if pending.count.Load() == 0 {
		return
	}
	requests.mu.Lock()
	defer requests.mu.Unlock()
	for other := range requests.busy {
		if b := &other.buffers; writes.overlaps(b.writes) || writes.overlaps(b.reads) || reads.overlaps(b.writes) {
			c.locate()
			k.failf("on rank %d the buffer of %v overlaps that of %v, which is under way; wait for that first", session.world.rank, c, other)
			return
		}
	}
}

// track follows the request of a call that has started.
func (c *checkedCall) track() {
	c.locate()
	if b := &c.buffers; b.noted && c.dest.set {
		b.summed, b.sum = true, crc32.ChecksumIEEE(b.src)
	}
	requests.mu.Lock()
	defer requests.mu.Unlock()
	requests.busy[c], requests.unwaited[c] = true, true
}

// completed is called once the library is through with the buffers.
func (c *checkedCall) completed() error {
	requests.mu.Lock()
	delete(requests.busy, c)
	requests.mu.Unlock()
	b := &c.buffers
	changed := b.summed && crc32.ChecksumIEEE(b.src) != b.sum
	b.src = nil
	if changed {
		return fmt.Errorf("on rank %d the buffer of %v was changed while it was under way; wait for the request first", session.world.rank, c)
	}
	return nil
}

// excuse says that no wait is due any more. For nil it does nothing.
func (c *checkedCall) excuse() {
	if c == nil {
		return
	}
	requests.mu.Lock()
	defer requests.mu.Unlock()
	delete(requests.unwaited, c)
}
