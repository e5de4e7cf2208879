package control

import (
	"math"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lockstep/lockstep/internal/proc/poll"
)

// A NodeTable is a StatusTable in shared memory. It reaches the members on this node.
//
// Go's atomics are sequentially consistent, so each plain write below is visible
// to whoever sees the atomic store that follows it.
type NodeTable struct {
	head    *tableHead
	entries []entry
	mine    *entry
	entryOf map[int]int // by member; those on other nodes have none
	alive   func(entry int) bool

	awaitWriter sync.Once
}

// The states of the failure record.
const (
	blank = iota
	claimed
	posted
)

type tableHead struct {
	state         atomic.Uint32
	reportClaimed atomic.Uint32
	kind          FailureKind
	wordsN        uint32
	textN         uint32
	ended         atomic.Uint32
	seq           uint64

	warnedOf atomic.Uint64 // the latest collective
	warnedAt atomic.Int64  // for other calls
	text     [4048]byte
	ranks    [MaxRanks / 64]uint64 // a bit for each; the pages cost nothing until a failure
}

// MaxRanks is the size of the largest job.
const MaxRanks = 1 << 18

// An entry is one member's entry. Its size keeps entries on separate cache lines.
type entry struct {
	position    uint64
	heartbeat   atomic.Int64
	first, last atomic.Uint64
	left        atomic.Uint32
	reasonN     uint32
	reason      [472]byte
	badMessageN atomic.Uint32
	badMessage  [252]byte

	// The other members write these.
	probedAt atomic.Int64
	detached atomic.Uint32
	_        [116]byte
}

func (s *entry) silence() time.Duration {
	if heartbeat := s.heartbeat.Load(); heartbeat != 0 {
		return time.Duration(nodeClock() - heartbeat)
	}
	return math.MaxInt64
}

// NodeTableSize returns the bytes that a table with the given entries needs.
func NodeTableSize(entries int) int {
	return int(unsafe.Sizeof(tableHead{})) + entries*int(unsafe.Sizeof(entry{}))
}

// NewNodeTable lays a table over mem, which starts as zeros. local lists the
// members on this node, in the order of their entries; alive reports whether the
// process in an entry still holds it.
func NewNodeTable(mem []byte, member, _ int, local []int, alive func(entry int) bool) *NodeTable {
	// The memory is aligned and holds no pointers, and the slice is long enough.
	base := unsafe.Pointer(unsafe.SliceData(mem[:NodeTableSize(len(local))]))
	b := &NodeTable{
		head:    (*tableHead)(base),
		entries: unsafe.Slice((*entry)(unsafe.Add(base, unsafe.Sizeof(tableHead{}))), len(local)),
		entryOf: make(map[int]int, len(local)),
		alive:   alive,
	}
	for i, m := range local {
		b.entryOf[m] = i
	}
	b.mine = &b.entries[b.entryOf[member]]
	return b
}

// NewPrivateTable returns a table that reaches no other member. A group with one
// relies on deadlines.
func NewPrivateTable(member, size int) *NodeTable {
	return NewNodeTable(make([]byte, NodeTableSize(1)), member, size, []int{member}, func(int) bool { return true })
}

// Signals implements StatusTable.
func (b *NodeTable) Signals() Signals { return Signals{&b.mine.position, &b.head.state} }

// Refuse implements StatusTable.
func (b *NodeTable) Refuse(r Refusal) {
	if r.First == r.Last {
		b.mine.reasonN = uint32(copy(b.mine.reason[:], r.Reason))
	}
	// Status loads them in the opposite order, so it never joins the start of an
	// old run to the end of a new one.
	b.mine.first.Store(r.First)
	b.mine.last.Store(r.Last)
}

// RefuseMessage implements StatusTable.
func (b *NodeTable) RefuseMessage(reason string) {
	b.mine.badMessageN.Store(uint32(copy(b.mine.badMessage[:], reason)))
}

// Heartbeat implements StatusTable.
func (b *NodeTable) Heartbeat() { b.mine.heartbeat.Store(nodeClock()) }

// Leave implements StatusTable.
func (b *NodeTable) Leave() { b.mine.left.Store(1) }

// Status implements StatusTable.
func (b *NodeTable) Status(member int) Status {
	i, reached := b.entryOf[member]
	if !reached {
		return Status{}
	}
	// Presence first: what a member published before it went is then final.
	s, status := &b.entries[i], Status{Presence: Present, Final: true}
	if !b.held(i) {
		status.Presence = Gone
	}
	if s.left.Load() != 0 {
		status.Presence = Left
	}
	status.Position = Position(atomic.LoadUint64(&s.position))
	status.Silence = s.silence()
	if last := s.last.Load(); last != 0 {
		status.Refusal = Refusal{s.first.Load(), last, string(s.reason[:min(int(s.reasonN), len(s.reason))])}
	}
	status.BadMessage = string(s.badMessage[:min(int(s.badMessageN.Load()), len(s.badMessage))])
	return status
}

// Entries returns the number of members that the table reaches.
func (b *NodeTable) Entries() int { return len(b.entries) }

// Reaches reports whether member has an entry.
func (b *NodeTable) Reaches(member int) bool {
	_, reached := b.entryOf[member]
	return reached
}

// Own returns this member's position and silence, to any goroutine. The position is
// read as it is written: see Signals.
//
//go:norace
func (b *NodeTable) Own() (Position, time.Duration) {
	return Position(b.mine.position), b.mine.silence()
}

// Watch implements StatusTable. Shared memory is always up to date.
func (*NodeTable) Watch(time.Duration, []int) {}

// AskDirectly implements StatusTable.
func (*NodeTable) AskDirectly([]int) {}

// AskViaRelays implements StatusTable.
func (*NodeTable) AskViaRelays([]int) {}

// Warn implements StatusTable.
func (b *NodeTable) Warn(seq uint64) bool {
	if seq != 0 {
		last := b.head.warnedOf.Load()
		return seq > last && b.head.warnedOf.CompareAndSwap(last, seq)
	}
	last, now := b.head.warnedAt.Load(), nodeClock()
	return (last == 0 || time.Duration(now-last) > WarnAfter) && b.head.warnedAt.CompareAndSwap(last, now)
}

// Attached reports whether member may still hold the table. One that has left
// does until it closes its segment or ends.
func (b *NodeTable) Attached(member int) bool {
	i, reached := b.entryOf[member]
	return !reached || b.held(i)
}

// probeEvery is how often a member's process is probed, by all the others together.
const probeEvery = checkEvery / 2

// held reports whether an entry's process was alive at its latest probe. A probe is a system
// call, so the first member to find one due makes it, and leaves the result in the entry.
// If that member stops in between, another finds the next one due.
func (b *NodeTable) held(i int) bool {
	s := &b.entries[i]
	if s == b.mine {
		return true
	}
	last, now := s.probedAt.Load(), nodeClock()
	due := time.Duration(now-last).Abs() >= probeEvery // the clocks of two time namespaces differ either way
	if due && s.detached.Load() == 0 && s.probedAt.CompareAndSwap(last, now) && !b.alive(i) {
		s.detached.Store(1)
	}
	return s.detached.Load() == 0
}

// Post implements StatusTable.
func (b *NodeTable) Post(f *Failure) {
	h := b.head
	if !h.state.CompareAndSwap(blank, claimed) {
		return
	}
	h.kind, h.seq = f.Kind, f.Seq
	h.textN = uint32(copy(h.text[:], f.Text))
	for _, rank := range f.Ranks {
		h.ranks[rank/64] |= 1 << (rank % 64)
		h.wordsN = max(h.wordsN, uint32(rank/64+1))
	}
	h.state.Store(posted)
}

// Failure implements StatusTable.
func (b *NodeTable) Failure() *Failure {
	h := b.head
	// A member that lost the claim may already have left for this failure, and must not be blamed
	// for that. The wait is bounded, since the writer may have been killed.
	if h.state.Load() == claimed {
		b.awaitWriter.Do(func() { poll.For(time.Second, func() bool { return h.state.Load() == posted }) })
	}
	if h.state.Load() != posted {
		return nil
	}
	f := &Failure{Kind: h.kind, Seq: h.seq, Text: string(h.text[:h.textN])}
	for i, word := range h.ranks[:h.wordsN] {
		for ; word != 0; word &= word - 1 {
			f.Ranks = append(f.Ranks, 64*i+bits.TrailingZeros64(word))
		}
	}
	return f
}

// ClaimReport returns true to the first member of the node that calls it. It
// keeps one error that ends the job from being printed by every rank.
func (b *NodeTable) ClaimReport() bool { return b.head.reportClaimed.CompareAndSwap(0, 1) }

// End tells the members on this node that the job is over, and which world rank has
// printed its error.
func (b *NodeTable) End(rank int) { b.head.ended.Store(uint32(rank) + 1) }

// Ended returns the rank that was given to End, or -1.
func (b *NodeTable) Ended() int { return int(b.head.ended.Load()) - 1 }

// nodeClock returns nanoseconds on a clock that all processes of a node share. Go reads
// the same one without a system call, but hides its zero.
func nodeClock() int64 { return clockAtStart + int64(time.Since(started)) }

var started, clockAtStart = func() (time.Time, int64) {
	for {
		var ts unix.Timespec
		now := time.Now()
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts) // this clock always exists
		if time.Since(now) < time.Millisecond {
			return now, ts.Nano()
		}
	}
}()
