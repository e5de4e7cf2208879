package shm

import (
	"slices"
	"sync"

	"github.com/lockstep/lockstep/internal/mem/segment"
)

// A Region is memory for the program's own buffers. It has a part for each member of a
// group, and every member maps all of them. The transport knows a buffer in it by its address.
type Region struct {
	window *segment.Window
	own    []byte // this rank's part, as the window shows it
	stride int    // between parts
	id     uint64
	table  *regionTable

	// These are guarded by the table, once the region is in it.
	segment *segment.Segment // nil once the group is closed
	all     []byte           // the segment's memory
	users   int              // the program until Close, and a call while it uses it
}

// A regionTable holds a transport's regions. Its mutex lets any goroutine close one.
type regionTable struct {
	sync.Mutex
	list []*Region

	// Only calls use these, and all members agree on them.
	made  uint64
	inUse bool // some member may have a region, so large calls must ask
}

// RegionSize returns the size of the segment for a region with size bytes for each rank.
func (m *Transport) RegionSize(size int) int { return m.size * segment.PageAlign(size) }

// NewRegion makes a region of s, which has RegionSize bytes. Unless it fails, the region
// owns s.
func (m *Transport) NewRegion(s *segment.Segment) (*Region, error) {
	stride := len(s.Bytes()) / m.size
	w, err := s.Window(m.rank*stride, stride)
	if err != nil {
		return nil, err
	}
	segment.Populate(w.Bytes()) // before a peer is the first to touch it
	return &Region{window: w, own: w.Bytes(), stride: stride, table: &m.regions, segment: s, all: s.Bytes(), users: 1}, nil
}

// Register lets collectives use r. All members call it, within the same call.
func (r *Region) Register() {
	s := r.table
	s.Lock()
	defer s.Unlock()
	s.made++
	r.id, s.inUse = s.made, true
	s.list = append(s.list, r)
}

// Bytes returns this rank's part, which starts as zeros. It is never unmapped, and keeps
// its contents when the transport closes.
func (r *Region) Bytes() []byte { return r.own }

// Close gives back this rank's part, once no call uses it. It then reads as zeros. Close
// waits for nothing, and must be called only once.
func (r *Region) Close() { r.release() }

// from returns the memory from an offset in a rank's part on.
func (r *Region) from(rank, offset int) []byte { return r.all[rank*r.stride+offset:] }

// containing returns the region that holds buf, if any, which must be released. It also
// reports whether the table has regions at all.
func (s *regionTable) containing(buf []byte) (r *Region, offset int, nonEmpty bool) {
	s.Lock()
	defer s.Unlock()
	for _, r := range s.list {
		offset := int(addressOf(buf) - addressOf(r.own))
		if len(buf) > 0 && offset >= 0 && offset <= r.stride-len(buf) {
			r.users++
			return r, offset, true
		}
	}
	return nil, 0, len(s.list) > 0
}

// withID returns a region, which must be released, or nil if it has been closed.
func (s *regionTable) withID(id uint64) *Region {
	s.Lock()
	defer s.Unlock()
	for _, r := range s.list {
		if r.id == id {
			r.users++
			return r
		}
	}
	return nil
}

func (r *Region) release() {
	s := r.table
	s.Lock()
	defer s.Unlock()
	r.users--
	if r.users > 0 {
		return
	}
	s.list = slices.DeleteFunc(s.list, func(other *Region) bool { return other == r })
	segment.Discard(r.Bytes()) // peers may keep the segment for long
	r.window.Close()
	r.closeSegment()
}

func (r *Region) closeSegment() {
	if r.segment != nil {
		_ = r.segment.Close() // that fails only for a mapping or a file that is not open
		r.segment, r.all = nil, nil
	}
}

// detach keeps a late peer's writes out of buf, after the call that exposed it has failed.
func (r *Region) detach(buf []byte) {
	if err := r.window.Detach(r.segment, buf); err != nil {
		// The program's memory could change under it at any time, or is no longer mapped.
		panic("lockstep: cannot take back a shared buffer after a failed call: " + err.Error())
	}
}

// clear lets go of the peers' parts of all regions. No call may be running.
func (s *regionTable) clear() {
	s.Lock()
	defer s.Unlock()
	for _, r := range s.list {
		r.closeSegment()
	}
	s.list = nil
}
