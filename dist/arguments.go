package dist

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/lockstep/lockstep/internal/control"
	"github.com/lockstep/lockstep/internal/elem"
)

// These checks run before a call knows whether its group is usable, so they accept
// a nil group. They allocate only on failure.

// firstError is cmp.Or without that function's call into the runtime for each error.
func firstError(errs ...error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

// checkRank checks a root or a peer.
func (g *Group) checkRank(role string, rank int) error {
	if rank < 0 || rank >= g.Size() {
		return fmt.Errorf("%s %d is out of range: ranks within the group run from 0 to %d", role, rank, g.Size()-1)
	}
	return nil
}

// checkPeer checks a source or a dest that may be NoPeer.
func (g *Group) checkPeer(role string, peer int) error {
	switch peer {
	case NoPeer:
		return nil
	case AnySource:
		return fmt.Errorf("%s is AnySource, which only StartRecv takes; name a rank", role)
	}
	return g.checkRank(role, peer)
}

func checkReduction(buf Buffer, op Op) error {
	if err := elem.Fault(buf); err != nil {
		return err
	}
	return elem.TypeIn(buf).Check(op)
}

// commonType returns the element type of a call with two buffers, of which one
// may be Buffer{}.
func commonType(dst, src Buffer) elem.Type { return cmp.Or(elem.TypeIn(src), elem.TypeIn(dst)) }

func checkTypes(dst, src Buffer) error {
	if err := firstError(elem.Fault(dst), elem.Fault(src)); err != nil {
		return err
	}
	if d, s := control.ShapeOf(dst), control.ShapeOf(src); !d.SameType(s) {
		return fmt.Errorf("dst holds %s but src holds %s; they must have the same element type", d.Type.Name(d.RecordSize), s.Type.Name(s.RecordSize))
	}
	return nil
}

// checkShards checks that full has room for exactly one shard from each member.
func (g *Group) checkShards(fullName string, full Buffer, shardName string, shard Buffer) error {
	if want := g.Size() * shard.Len(); full.Len() != want {
		return fmt.Errorf("%s has %d elements, but its length must be %d: %d ranks × the %d of %s",
			fullName, full.Len(), want, g.Size(), shard.Len(), shardName)
	}
	return nil
}

// checkWithShard is checkShards where shard may be this rank's own part of full.
func (g *Group) checkWithShard(fullName string, full Buffer, shardName string, shard Buffer) error {
	return firstError(g.checkShards(fullName, full, shardName, shard), checkOwnShard(full, shard, g.Rank()*shard.Len()))
}

var errOverlap = errors.New("dst and src overlap; give them separate memory")

func checkApart(dst, src Buffer) error {
	if _, overlap := elem.Overlap(dst, src); overlap {
		return errOverlap
	}
	return nil
}

// checkOwnShard allows shard to lie in full only at element first.
func checkOwnShard(full, shard Buffer, first int) error {
	if offset, overlap := elem.Overlap(full, shard); overlap && offset != first*elem.ElementSize(full) {
		return fmt.Errorf("%w, or let the shorter be exactly this rank's part of the longer, elements %d to %d",
			errOverlap, first, first+shard.Len())
	}
	return nil
}

// checkCounts checks that counts divides buf among the members.
func (g *Group) checkCounts(name string, counts []int, bufName string, buf Buffer) error {
	if len(counts) != g.Size() {
		return fmt.Errorf("%s has length %d; it needs one entry for each of the %d ranks", name, len(counts), g.Size())
	}
	total := 0
	for rank, n := range counts {
		if n < 0 || n > buf.Len() {
			return fmt.Errorf("%s[%d] is %d; it must be from 0 to the length of %s, %d", name, rank, n, bufName, buf.Len())
		}
		total += n
	}
	if total != buf.Len() {
		return fmt.Errorf("%s has %d elements, but its length must be the sum of %s, %d", bufName, buf.Len(), name, total)
	}
	return nil
}
