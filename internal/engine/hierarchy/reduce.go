package hierarchy

import (
	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/engine"
	"github.com/lockstep/lockstep/internal/mem/memcopy"
)

// A split divides a chunk of a reduction among the rails.
type split struct {
	buf          *engine.Pieces
	lo, hi       int
	rails, share int
}

// span returns up to size bytes of a rail's share, from offset on.
func (s *split) span(rail, offset, size int) engine.Span {
	end := min(s.lo+(rail+1)*s.share, s.hi)
	start := min(s.lo+rail*s.share+offset, end)
	return s.buf.Span(start, min(start+size, end))
}

// railsFor returns how many rails a reduction takes. Each multiplies the messages between
// nodes, and so must leave them long enough: a quarter of what a chunk gives one rail.
func (t *Transport) railsFor(size int) int {
	nodes, _ := t.Shape()
	least := min(nodes*engine.MessageCost/2, t.chunk/4)
	return min(max(size/least, 1), t.rails)
}

// Reduce implements engine.Hierarchy. Chunk by chunk, each rail's member folds its node's
// operands for its share, reduces that along the rail, and hands the result to its node.
func (t *Transport) Reduce(buf *engine.Pieces, r elem.Reduction, root int) (err error) {
	s := split{buf: buf, rails: t.railsFor(buf.Len())}
	if s.rails > 1 { // a rail would wait for ever for a node that is in a call with fewer
		err = t.agree()
	}
	receives, rootNode := engine.Includes(root, t.rank), t.nodeOfRoot(root)
	inPlace := receives && buf.One() != nil
	for ; err == nil && (s.lo == 0 || s.lo < buf.Len()); s.lo += s.rails * t.chunk {
		s.hi = min(s.lo+s.rails*t.chunk, buf.Len())
		s.share = s.hi - s.lo
		if s.rails > 1 {
			s.share = engine.Share(s.hi-s.lo, s.rails)
		}
		var sum []byte
		if own := s.span(t.local, 0, s.share); inPlace {
			sum = own.Next(own.Len())
		} else {
			sum = t.packed.Reserve(own.Len())
		}
		err = t.foldOnNode(sum, &s, r)
		if err == nil && t.local < s.rails {
			if t.agreed {
				t.railNet.SetAgreed()
			}
			err = t.across(t.rail.ReducePartials(sum, r, rootNode))
		}
		switch {
		case err != nil:
		case engine.Includes(rootNode, t.home):
			err = t.spreadOnNode(sum, &s, receives)
		default:
			err = t.down(t.idle())
		}
		if own := s.span(t.local, 0, s.share); err == nil && receives && !inPlace {
			own.Unpack(sum, memcopy.Builtin)
		}
	}
	return err
}

// outbox starts a round within the node.
func (t *Transport) outbox(size int) []byte {
	t.route = engine.Route{From: engine.Everyone, To: engine.Everyone, Block: size}
	return t.shared.Outbox(&t.route)
}

// foldOnNode leaves the fold of the node's operands for its share in the sum of each rail's
// member. A round's outbox has a place for each rail.
func (t *Transport) foldOnNode(sum []byte, s *split, r elem.Reduction) error {
	if t.shared == nil {
		own := s.span(leader, 0, s.share)
		own.Pack(sum)
		return nil
	}
	if r.Op == elem.Avg { // the division comes once, at the end
		r.Op = elem.Sum
	}
	most := t.shared.Limits().SameForAll / s.rails &^ (engine.BlockAlign - 1)
	for offset := 0; offset == 0 || offset < s.share; offset += most {
		place := min(most, s.share-offset)
		out := t.outbox(s.rails * place)
		for rail := range s.rails {
			if operands := s.span(rail, offset, place); rail != t.local {
				operands.Pack(out[rail*place:])
			}
		}
		in, err := t.shared.Deliver(&t.route)
		if err != nil {
			return t.up(err)
		}
		own := s.span(t.local, offset, place)
		for at := 0; own.Run() > 0; {
			run := own.Next(own.Run())
			t.rows = elem.Rows{Data: in.Data[t.local*place+at:], Stride: in.Stride, Count: t.node.Size(), Own: run, OwnIndex: t.local}
			r.Fold(sum[offset+at:][:len(run)], nil, &t.rows)
			at += len(run)
		}
	}
	return nil
}

// spreadOnNode copies the other rails' results into the buffer of each member that receives.
func (t *Transport) spreadOnNode(result []byte, s *split, receives bool) error {
	if t.shared == nil {
		return t.down(nil)
	}
	limits := t.shared.Limits()
	for offset := 0; offset == 0 || offset < s.share; offset += limits.SameForAll {
		size := min(limits.SameForAll, s.share-offset)
		copy(t.outbox(size), engine.Clip(result, offset, size))
		in, err := t.shared.Deliver(&t.route)
		if err = t.down(err); err != nil {
			return err
		}
		for rail := 0; receives && rail < s.rails; rail++ {
			if part := s.span(rail, offset, size); rail != t.local {
				part.Unpack(in.Row(rail, part.Len()), limits.ResultMode(s.buf.Len()))
			}
		}
	}
	return nil
}

// ReduceScatter implements engine.Hierarchy. Window by window, a leader folds its node's
// operands for all members, and the leaders reduce-scatter that by node.
func (t *Transport) ReduceScatter(dst, src []byte, r elem.Reduction) (err error) {
	blocks, window := engine.Equal(src, len(dst)), t.window()
	for offset := 0; err == nil && (offset == 0 || offset < len(dst)); offset += window {
		own := engine.Clip(dst, offset, window)
		p := t.pack(func(int) int { return len(own) })
		if t.local == leader {
			p.place(t.packed.Reserve(t.packedSize()))
		}
		t.list = t.list[:0]
		if t.inOrder && len(own) == len(dst) {
			t.list = append(t.list, src)
		}
		for i := 0; (!t.inOrder || len(own) < len(dst)) && i < t.size; i++ {
			t.list = append(t.list, engine.Clip(blocks.Of(t.order[i]), offset, window))
		}
		t.pieces.Set(t.list)
		err = t.foldOnNode(p.all, &split{buf: &t.pieces, hi: t.packedSize(), rails: 1, share: t.packedSize()}, r)
		if err == nil && t.local == leader {
			err = t.across(t.rail.ReduceScatterV(p.byNode.Of(t.home), p.byNode, p.longestNode, r))
		}
		if err == nil {
			err = t.scatterOnNode(own, &p)
		}
	}
	return err
}
