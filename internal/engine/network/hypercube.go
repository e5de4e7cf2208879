package network

import (
	"math/bits"
	"unsafe"

	"github.com/lockstep/lockstep/internal/backend"
	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/record"
	"github.com/lockstep/lockstep/internal/mem/scratch"
)

// Every collective opens with the same pattern of messages, so members in different calls still
// find each other. Receive buffers are sized from the group's size alone, so a member with a
// different count cannot overflow them.
//
// The members are the corners of a hypercube. In step k each exchanges a message with the
// corner whose number differs in bit k. If the size is no power of two, each of the first
// corners has two members: the lower, the guest, sends its message to the higher before the
// first step, and gets the result after the last.
//
// A message starts with its sender's header, and with whether that has seen headers differ.
// After the last step all members know, and none has used another's data for a result.

type hypercube struct {
	corners int // the greatest power of two that the group has
	guests  int
	corner  int // this member's
	isGuest bool
	room    int // for the data of one message

	differ    bool // headers have
	unchecked bool // the steps are only explaining a mismatch
	out, in   scratch.Staging
	held      [2]scratch.Buffer // what an all-to-all has before and after a step
}

// An envelope is the start of a message. It holds no pointers.
type envelope struct {
	header control.Header
	differ bool
}

const envelopeSize = int(unsafe.Sizeof(envelope{}))

func envelopeOf(message []byte) *envelope {
	return (*envelope)(unsafe.Pointer(&message[:envelopeSize][0])) // scratch memory is aligned
}

func newHypercube(rank, size int) hypercube {
	c := hypercube{corners: 1 << (bits.Len(uint(size)) - 1)}
	c.guests = size - c.corners
	c.corner, c.isGuest = c.cornerOf(rank), rank < 2*c.guests && rank%2 == 0
	// With guests, a step of an all-to-all can carry twice what a member began with.
	c.room = max(2*engine.HypercubeLimit(size), size*control.HeaderSize)
	return c
}

func (c *hypercube) cornerOf(rank int) int { return max(rank/2, rank-c.guests) }

// firstRank returns the lowest rank at a corner, and rankAt the one that takes its steps.
func (c *hypercube) firstRank(corner int) int { return corner + min(corner, c.guests) }
func (c *hypercube) rankAt(corner int) int    { return c.firstRank(corner+1) - 1 }

// ranksAround returns the ranks of the subcube of so many corners that holds corner.
func (c *hypercube) ranksAround(corner, corners int) (lo, hi int) {
	first := corner &^ (corners - 1)
	return c.firstRank(first), c.firstRank(first + corners)
}

func (c *hypercube) release() {
	c.held[1].Release()
	c.held[0].Release()
	c.in.Release()
	c.out.Release()
}

// payload returns the place for the data of the next message.
func (t *Transport) payload(size int) []byte {
	return t.cube.out.Reserve(envelopeSize + size)[envelopeSize:]
}

// The directions of a hop.
const (
	sending = 1 << iota
	receiving
)

// hop sends size bytes of the payload to peer, receives its message, or both. What it returns
// is good only while no headers differ, but it is always long enough to read. A hop is
// always one message, since its receiver does not know the length.
func (t *Transport) hop(peer, directions, size int) ([]byte, error) {
	c := &t.cube
	in := c.in.Reserve(envelopeSize + c.room)
	if directions&sending != 0 {
		out := c.out.Reserve(envelopeSize + size)
		*envelopeOf(out) = envelope{t.group.Header, c.differ}
		t.step = append(t.step, backend.Message{Peer: peer, Send: true, Data: out})
	}
	if directions&receiving != 0 {
		t.step = append(t.step, backend.Message{Peer: peer, Data: in})
	}
	if err := t.run(t.arriving); err != nil {
		return nil, err
	}
	if directions&receiving != 0 {
		theirs := envelopeOf(in)
		c.differ = c.differ || theirs.differ || theirs.header != t.group.Header
	}
	return in[envelopeSize:], nil
}

// conclude follows the last hop. If headers have differed, it gathers them for the error.
func (t *Transport) conclude() error {
	c := &t.cube
	t.agreed = !c.differ
	if t.agreed || c.unchecked {
		return nil
	}
	c.unchecked = true
	headers := make([]control.Header, t.size)
	all := engine.Equal(record.Bytes(headers), control.HeaderSize)
	if err := t.HypercubeGather(all, record.Of(&t.group.Header), engine.Everyone); err != nil {
		return err
	}
	c.differ, c.unchecked = false, false
	return t.group.Mismatch(headers)
}

// Barrier implements engine.Network.
func (t *Transport) Barrier() error { return t.HypercubeGather(engine.Blocks{}, nil, engine.Everyone) }

// HypercubeGather implements engine.Network. A corner holds the blocks of its subcube, which
// doubles in each step. With a root, only the corners that lead to it pass data on.
func (t *Transport) HypercubeGather(dst engine.Blocks, src []byte, root int) error {
	c := &t.cube
	toAll := root == engine.Everyone
	if !engine.Includes(root, t.rank) { // it has no memory for the blocks that it passes on
		dst = dst.In(c.held[0].Reserve(dst.Offset(t.size)))
	}
	copyUnlessSame(dst.Of(t.rank), src)
	exchange := func(peer, directions int, out, in []byte) error {
		got, err := t.hop(peer, directions, copy(t.payload(len(out)), out))
		if !c.differ || c.unchecked {
			copy(in, got)
		}
		return err
	}
	// resultFor returns what a guest gets at the end.
	resultFor := func(guest int) []byte {
		if engine.Includes(root, guest) {
			return dst.Range(0, t.size)
		}
		return nil
	}

	var err error
	hasGuest := !c.isGuest && c.corner < c.guests
	switch {
	case c.isGuest:
		err = exchange(t.rank+1, sending|receiving, dst.Of(t.rank), resultFor(t.rank))
	case hasGuest:
		err = exchange(t.rank-1, receiving, nil, dst.Of(t.rank-1))
	}
	for bit := 1; bit < c.corners && !c.isGuest && err == nil; bit *= 2 {
		partner := c.corner ^ bit
		leadsToRoot := func(corner int) bool { return toAll || (corner^c.cornerOf(root))&(2*bit-1) == 0 }
		var out, in []byte
		if leadsToRoot(partner) {
			out = dst.Range(c.ranksAround(c.corner, bit))
		}
		if leadsToRoot(c.corner) {
			in = dst.Range(c.ranksAround(partner, bit))
		}
		err = exchange(c.rankAt(partner), sending|receiving, out, in)
	}
	if hasGuest && err == nil {
		err = exchange(t.rank-1, sending, resultFor(t.rank-1), nil)
	}
	if err != nil {
		return err
	}
	return t.conclude()
}

// HypercubeAllToAll implements engine.Network.
//
// A corner holds a matrix of blocks, with a row for each sender in its subcube and a column
// for each receiver that it is on the way to. In a step it gives half of the columns to its
// partner, and gets the partner's rows for the other half. The columns are in the order of
// their corners' reversed bits, so that each half lies together.
func (t *Transport) HypercubeAllToAll(src engine.Blocks, block, from int) (*elem.Rows, error) {
	c := &t.cube
	// sendersIn counts the rows of a range of ranks.
	sendersIn := func(lo, hi int) int {
		switch {
		case from == engine.Everyone:
			return hi - lo
		case lo <= from && from < hi:
			return 1
		}
		return 0
	}
	width, ownRows, allRows := t.size*block, sendersIn(t.rank, t.rank+1), sendersIn(0, t.size)
	if c.isGuest {
		t.packRow(t.payload(ownRows*width), &src, block)
		in, err := t.hop(t.rank+1, sending|receiving, ownRows*width)
		if err != nil {
			return nil, err
		}
		held := c.held[0].Reserve(allRows * block)
		copy(held, in)
		return t.concludeWith(held, block)
	}

	rows := sendersIn(c.ranksAround(c.corner, 1))
	held, hasGuest := c.held[0].Reserve(rows*width), c.corner < c.guests
	guestBytes := (rows - ownRows) * width
	t.packRow(held[guestBytes:], &src, block)
	if hasGuest {
		in, err := t.hop(t.rank-1, receiving, 0)
		if err != nil {
			return nil, err
		}
		copy(held[:guestBytes], in)
	}
	for step, bit := 1, 1; bit < c.corners; step, bit = step+1, 2*bit {
		partner := c.corner ^ bit
		theirRows := sendersIn(c.ranksAround(partner, bit))
		kept := c.receiversBehind(c.corner, 2*bit) * block
		given := width - kept
		// The lower corner has the first rows, and keeps the first columns.
		keptAt, givenAt, oursAt, theirsAt := 0, kept, 0, rows*kept
		if partner < c.corner {
			keptAt, givenAt, oursAt, theirsAt = given, 0, theirRows*kept, 0
		}
		next := c.held[step%2].Reserve((rows + theirRows) * kept)
		copyColumns(t.payload(rows*given), held, rows, width, givenAt, given)
		copyColumns(next[oursAt:], held, rows, width, keptAt, kept)
		in, err := t.hop(c.rankAt(partner), sending|receiving, rows*given)
		if err != nil {
			return nil, err
		}
		copy(next[theirsAt:][:theirRows*kept], in)
		held, rows, width = next, rows+theirRows, kept
	}
	if hasGuest {
		copyColumns(t.payload(rows*block), held, rows, width, 0, block)
		if _, err := t.hop(t.rank-1, sending, rows*block); err != nil {
			return nil, err
		}
		held = held[block:]
	}
	return t.concludeWith(held, width)
}

func (t *Transport) concludeWith(rows []byte, stride int) (*elem.Rows, error) {
	t.rows = elem.Rows{Data: rows, Stride: stride, Count: t.size}
	return &t.rows, t.conclude()
}

// receiversBehind counts the members at the corners that equal corner modulo period.
func (c *hypercube) receiversBehind(corner, period int) int {
	first := corner % period
	guests := (c.guests - first + period - 1) / period
	return c.corners/period + guests
}

// packRow lays src's blocks out as a row of the matrix, unless row is empty.
func (t *Transport) packRow(row []byte, src *engine.Blocks, block int) {
	c := &t.cube
	unusedBits := bits.LeadingZeros(uint(c.corners - 1))
	for i := 0; len(row) > 0; i++ {
		lo, hi := c.ranksAround(int(bits.Reverse(uint(i))>>unusedBits), 1)
		for rank := lo; rank < hi; rank++ {
			copy(row, src.Of(rank))
			row = row[block:]
		}
	}
}

// copyColumns copies size bytes at offset in each row of a matrix to dst, end to end.
func copyColumns(dst, matrix []byte, rows, width, offset, size int) {
	for row := range rows {
		copy(dst[row*size:], matrix[row*width+offset:][:size])
	}
}
