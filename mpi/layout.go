package mpi

import (
	"cmp"
	"slices"
)

// A Layout says where each rank's block lies in a buffer, in elements. Blocks
// that are read may overlap; blocks that are written may not. In a neighbourhood
// collective it has an entry for each neighbour.
type Layout struct {
	Counts  []int // one for each rank
	Offsets []int // one for each rank, or nil if the blocks follow one another from 0
}

// A tiling is where blocks lie: as in a Layout or, if that has no counts, equal
// blocks at equal distances. It is empty for every rank but only, if that is set.
type tiling struct {
	Layout
	count, stride int
	only          int // a rank plus 1
}

// A cursor walks a tiling in rank order.
type cursor struct{ rank, packed int }

func (t *tiling) next(c *cursor) (offset, count int) {
	switch {
	case t.only != 0 && t.only != c.rank+1:
	case t.Counts == nil:
		offset, count = c.rank*t.stride, t.count
	case t.Offsets == nil:
		offset, count = c.packed, t.Counts[c.rank]
	case t.Counts[c.rank] > 0:
		offset, count = t.Offsets[c.rank], t.Counts[c.rank]
	}
	c.rank++
	c.packed += count
	return offset, count
}

// block returns one rank's part of buf.
func (k *call) block(buf []byte, t *tiling, rank int) []byte {
	var c cursor
	for c.rank < rank {
		t.next(&c)
	}
	offset, count := t.next(&c)
	return buf[offset*k.unit.size:][:count*k.unit.size]
}

// fits checks that l's blocks lie in buf, and returns their total count.
func (k *call) fits(role string, buf []byte, l Layout) int {
	return k.fitsAmong(role, buf, l, k.comm.peers(), "rank")
}

// fitsAmong is fits for n blocks, each of an owner such as "rank".
func (k *call) fitsAmong(role string, buf []byte, l Layout, n int, owner string) int {
	if len(l.Counts) != n || l.Offsets != nil && len(l.Offsets) != n {
		k.failf("the layout of %s has %d counts and %d offsets; it needs a count for each of the %d %ss, and as many offsets or nil",
			role, len(l.Counts), len(l.Offsets), n, owner)
		return 0
	}
	t, room := tiling{Layout: l}, k.count(buf)
	var c cursor
	for rank, given := range l.Counts {
		offset, count := t.next(&c)
		if given < 0 || offset < 0 || count > room-offset {
			k.failf("%s %d's block, %d elements at %d, does not lie within the %d of %s", owner, rank, given, offset, room, role)
			return 0
		}
	}
	return c.packed
}

// fitsApart is fits for a buffer that is written.
func (k *call) fitsApart(buf []byte, l Layout) int {
	return k.fitsApartAmong(buf, l, k.comm.peers(), "rank")
}

func (k *call) fitsApartAmong(buf []byte, l Layout, n int, owner string) int {
	total := k.fitsAmong("dst", buf, l, n, owner)
	if k.failed() || l.Offsets == nil {
		return total
	}
	ranks := elements[int](k.scratch(forArrays, 8*n))[:0]
	for rank, count := range l.Counts {
		if count > 0 {
			ranks = append(ranks, rank)
		}
	}
	slices.SortFunc(ranks, func(a, b int) int { return cmp.Compare(l.Offsets[a], l.Offsets[b]) })
	for i := 1; i < len(ranks); i++ {
		if a, b := ranks[i-1], ranks[i]; l.Offsets[a]+l.Counts[a] > l.Offsets[b] {
			k.failf("the blocks of %ss %d and %d overlap in dst", owner, a, b)
		}
	}
	return total
}

// ownBlock resolves part, this rank's side of a gather or scatter, against its
// block of whole. Passing whole itself stands for that block.
func (k *call) ownBlock(role string, part, whole []byte, t *tiling) []byte {
	if k.failed() {
		return nil
	}
	block := k.block(whole, t, k.comm.rank)
	if same(part, whole) || same(part, block) {
		return block
	}
	k.length(role, part, k.count(block), "this rank's block")
	k.apart(part, whole, "to work in place, pass the whole buffer twice, or this rank's block of it")
	return part
}

// equalBlocks divides whole among the ranks. Each block is as long as part,
// unless that is whole itself.
func (k *call) equalBlocks(role string, whole, part []byte) tiling {
	count := k.count(part)
	if same(whole, part) {
		count /= k.comm.size
	}
	k.length(role, whole, count*k.comm.size, "an equal block for each rank")
	return tiling{count: count, stride: count}
}
