package mpi

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/internal/proc/poll"
)

// Messages travel unchanged. Ahead of each, a note with its type and its sender's line goes over
// the side channel. Receives complete in any order, so one takes any note that has its envelope and
// type, and finds fault only if all have another. The notes that are left in the end are those of
// messages that nobody received.

// A checkedComm is what the notes need of a communicator.
type checkedComm struct {
	id         uint64                  // the same on all its ranks, or 0 if its messages are not checked
	worldRanks []int                   // of its peers
	name       atomic.Pointer[string]  // for reports; nil for the world
	summaries  map[summaryKey]*summary // of its recent nonblocking collectives
	idups      int                     // how many it has started
	exempt     bool                    // it is dist's, or was made from one that is
}

const (
	worldID = iota + 1
	selfID
	firstFreeID
)

var commsMade atomic.Int64

type envelope struct {
	comm               uint64
	source, tag, bytes int
}

type note struct {
	envelope
	kind      uint64
	worldRank int
	summary   summary
	withdrawn bool // it takes back an earlier note, whose send was not let in
}

// identify gives a new communicator its id, which is the largest that a member proposes. It is collective.
func (k *call) identify(c *Comm) {
	world := session.world
	own := firstFreeID + int(commsMade.Add(1))*world.size + world.rank
	var peers, ours int
	k.do(mpiReductions[reachAll].blocking, ref(&own), ref(&peers), word(1), typeInt64.arg(), opMax.arg(), word(c.handle))
	groupOf := mpiCommGroup
	if c.remote > 0 {
		groupOf = mpiCommRemoteGroup
		k.do(mpiReductions[reachAll].blocking, ref(&peers), ref(&ours), word(1), typeInt64.arg(), opMax.arg(), word(c.handle))
	}
	ranks, inWorld := make([]int32, c.peers()), make([]int32, c.peers())
	for i := range ranks {
		ranks[i] = int32(i)
	}
	group, all := k.create(groupOf, word(c.handle)), k.create(mpiCommGroup, commWorld.arg())
	k.do(mpiGroupTranslateRanks, word(group), word(len(ranks)), in(ranks), word(all), out(inWorld))
	k.do(mpiGroupFree, ref(&group))
	k.do(mpiGroupFree, ref(&all))
	k.checked.locate()
	c.checked.name.Store(new("the communicator from " + k.checked.site))
	if slices.Min(inWorld) >= 0 { // or C code has brought in ranks of another job
		c.checked.id, c.checked.worldRanks = uint64(max(peers, ours)), convert[int](inWorld)
	}
}

// identifyDup is identify without communication, for a duplicate of the call's communicator.
func (k *call) identifyDup(dup *Comm) {
	k.checked.locate()
	dup.checked.name.Store(new("the communicator from " + k.checked.site))
	if c := &k.comm.checked; c.id != 0 {
		c.idups++
		dup.checked.id, dup.checked.worldRanks = mix(mix(c.id, 0), c.idups), c.worldRanks
	}
}

// noteSend comes before a send, once its other arguments have been checked.
func (k *call) noteSend(bytes, dest, tag int) {
	if k.checked != nil {
		k.sendNote(bytes, dest, tag)
	}
}

// noteMessage is noteSend for a whole slice, beside which the call may write dst.
func (k *call) noteMessage(dst, data []byte, dest, tag int) {
	if c := k.checked; c != nil {
		c.sized, c.bytes, c.dest, c.sendTag = true, len(data), optional{dest, true}, optional{tag, true}
		if dest != ProcNull {
			k.noteBuffers(dst, data)
		}
		k.sendNote(len(data), dest, tag)
	}
}

func (k *call) sendNote(bytes, dest, tag int) {
	c := k.checked
	c.sized, c.bytes, c.dest, c.sendTag = true, bytes, optional{dest, true}, optional{tag, true}
	k.dest(dest)
	k.tag(tag)
	if k.failed() || dest == ProcNull || c.comm.checked.id == 0 {
		return
	}
	c.locate()
	c.note = &note{envelope{c.comm.checked.id, c.comm.rank, tag, bytes}, kindOf(c.element), session.world.rank, c.summary(), false}
	k.check(c.postNote(*c.note))
}

func (c *checkedCall) postNote(n note) error {
	to := c.comm.checked.worldRanks[c.dest.value]
	side.mu.Lock()
	defer side.mu.Unlock()
	side.notesSent[to]++
	return side.send(memory([]note{n}), to, tagNote)
}

// noteReceive notes where a receive or probe expects its message from, and the buffer if it is whole.
func (k *call) noteReceive(dst []byte, source, tag int) {
	if c := k.checked; c != nil {
		c.source, c.recvTag = optional{source, true}, optional{tag, true}
		k.source(source)
		k.tagOrAny(tag)
		if source != ProcNull && len(dst) > 0 {
			k.noteBuffers(dst, nil)
		}
	}
}

// collectNotes needs s.mu.
func (s *sideChannel) collectNotes() {
	if s.notes == nil {
		s.notes, s.owed, s.unsure = map[envelope][]note{}, map[envelope]int{}, map[uint64]bool{}
	}
	n := make([]note, 1)
	for {
		if _, found := s.receive(memory(n), tagNote); !found {
			return
		}
		s.notesGot++
		switch e := n[0].envelope; {
		case n[0].withdrawn:
			s.takeNote(e, n[0].kind)
		case s.owed[e] > 0:
			s.owed[e]--
		default:
			s.notes[e] = append(s.notes[e], n[0])
		}
	}
}

// anyKind is that of bytes, which match everything.
var anyKind = kindOf(reflect.TypeFor[byte]())

// takeNote removes a note that suits kind, and reports whether there was one. It needs s.mu.
func (s *sideChannel) takeNote(e envelope, kind uint64) bool {
	list := s.notes[e]
	i := slices.IndexFunc(list, func(n note) bool { return n.kind == kind })
	if i < 0 {
		i = slices.IndexFunc(list, func(n note) bool { return n.kind == anyKind || kind == anyKind || e.bytes == 0 })
	}
	if i < 0 {
		return false
	}
	if list[i].kind != kind {
		for j := range list {
			list[j].kind = anyKind // the note that was taken may be that of any of them
		}
	}
	s.dropNote(e, i)
	return true
}

func (s *sideChannel) dropNote(e envelope, i int) {
	list := s.notes[e]
	copy(list[1:], list[:i])
	s.notes[e] = list[1:]
	if len(list) == 1 {
		delete(s.notes, e)
	}
}

// onlyLoss returns err if it is that of a receive whose status cannot be relied on.
func onlyLoss(err error) error {
	if fromLibrary(err) || errors.Is(err, ErrTruncated) {
		return err
	}
	return nil
}

// received checks the type of the message that raw describes, unless the receive has failed.
func (c *checkedCall) received(raw *rawStatus, failure error) error {
	e := envelope{c.comm.checked.id, raw.field(statusSource), raw.field(statusTag), raw.size()}
	lost := onlyLoss(failure) != nil
	if e.comm == 0 || !lost && (failure != nil || e.source < 0) {
		return failure
	}
	// The note set out first, so it is seldom waited for.
	const patience = time.Second
	taken := poll.For(patience, func() bool {
		side.mu.Lock()
		defer side.mu.Unlock()
		side.collectNotes()
		if lost {
			side.unsure[e.comm] = true
		}
		return lost || side.takeNote(e, kindOf(c.element))
	})
	if taken {
		return failure
	}
	side.mu.Lock()
	defer side.mu.Unlock()
	if len(side.notes[e]) == 0 {
		side.owed[e]++
		return nil
	}
	n := side.notes[e][0]
	side.dropNote(e, 0)
	c.locate()
	return fmt.Errorf("the message has another type: rank %d called %s, and rank %d %v",
		e.source, goString(n.summary[:]), c.comm.rank, c)
}

// leftoverMessages describes those that were sent to this rank and not received. It is collective on the world.
func (k *call) leftoverMessages() (lines []string) {
	side.mu.Lock()
	sent := slices.Clone(side.notesSent)
	side.mu.Unlock()
	k.do(mpiReductions[reachAll].blocking, inPlace.arg(), out(sent), word(len(sent)), typeInt64.arg(), opSum.arg(), k.on())
	if k.failed() {
		return nil
	}
	poll.For(session.checkTimeout, func() bool {
		side.mu.Lock()
		defer side.mu.Unlock()
		side.collectNotes()
		return side.notesGot >= sent[k.comm.rank]
	})
	for _, r := range pending.snapshot() {
		r.sweep() // a receive that nobody waited for has still taken its message
	}
	side.mu.Lock()
	defer side.mu.Unlock()
	for e, list := range side.notes {
		for i := 0; i < len(list) && !side.unsure[e.comm]; i++ {
			lines = append(lines, fmt.Sprintf("rank %d never received rank %d's %s", k.comm.rank, list[i].worldRank, goString(list[i].summary[:])))
		}
	}
	return lines
}
