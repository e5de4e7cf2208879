package engine

import (
	"slices"

	"github.com/lockstep/lockstep/internal/elem"
	"github.com/lockstep/lockstep/internal/mem/memcopy"
)

// Pieces are slices that count as one buffer, laid end to end.
type Pieces struct {
	list [][]byte
	ends []int // where each piece ends in the whole
	size int
	one  []byte // all of it, if list is nil
}

// Set makes p the pieces in list. It allocates only for the longest list so far.
func (p *Pieces) Set(list [][]byte) {
	ends, size := p.ends[:0], 0
	for _, piece := range list {
		size += len(piece)
		ends = append(ends, size)
	}
	*p = Pieces{list: list, ends: ends, size: size}
}

// onePiece returns buf as Pieces, which are good until the end of the call.
func (e *Engine) onePiece(buf []byte) *Pieces {
	e.single.one, e.single.size = buf, len(buf)
	return &e.single
}

// One returns the buffer if it was never in pieces, and otherwise nil.
func (p *Pieces) One() []byte { return p.one }

// Len returns the bytes in all pieces.
func (p *Pieces) Len() int { return p.size }

// Span returns the bytes from lo up to hi, which are in range.
func (p *Pieces) Span(lo, hi int) Span {
	switch {
	case lo == hi:
		return Span{}
	case p.list == nil:
		return Span{head: p.one[lo:hi], size: hi - lo}
	}
	i, _ := slices.BinarySearch(p.ends, lo+1)
	firstStart := p.ends[i] - len(p.list[i])
	return Span{head: Clip(p.list[i], lo-firstStart, hi-lo), rest: p.list[i+1:], size: hi - lo}
}

// A Span is a part of some Pieces, which is used up from its start.
type Span struct {
	head []byte
	rest [][]byte
	size int
}

// Len returns how many bytes are left.
func (s *Span) Len() int { return s.size }

// Run returns how many of the next bytes lie together. It is zero only at the end.
func (s *Span) Run() int { return len(s.head) }

// Next returns the next n bytes, at most a run, and moves past them.
func (s *Span) Next(n int) []byte {
	run := s.head[:n]
	s.head, s.size = s.head[n:], s.size-n
	for len(s.head) == 0 && s.size > 0 {
		s.head, s.rest = s.rest[0][:min(len(s.rest[0]), s.size)], s.rest[1:]
	}
	return run
}

// PrefetchNext prefetches the piece after the current one.
func (s *Span) PrefetchNext() {
	if len(s.rest) > 0 {
		memcopy.Prefetch(s.rest[0])
	}
}

// Pack copies what is left of s to dst.
func (s *Span) Pack(dst []byte) {
	for n := s.Run(); n > 0; n = s.Run() {
		s.PrefetchNext()
		copy(dst[:n], s.Next(n))
		dst = dst[n:]
	}
}

// Unpack fills what is left of s from src.
func (s *Span) Unpack(src []byte, way memcopy.Mode) {
	for n := s.Run(); n > 0; n = s.Run() {
		if way == memcopy.Streaming { // which a prefetch would defeat
			memcopy.Stream(s.Next(n), src[:n])
		} else {
			s.PrefetchNext()
			way.Copy(s.Next(n), src[:n])
		}
		src = src[n:]
	}
	if way == memcopy.Streaming {
		memcopy.Fence()
	}
}

// maxPacked keeps what allReducePacked packs on a node in the cache.
const maxPacked = 1 << 20

// ReduceMany is a Reduce to Everyone of the pieces laid end to end. Each holds whole
// elements, and none overlaps another. Ranks may cut the same total differently.
func (e *Engine) ReduceMany(pieces [][]byte, t elem.Type, op elem.Op) error {
	e.pieces.Set(pieces)
	defer e.pieces.Set(nil) // do not keep buffers alive
	return e.allReducePieces(&e.pieces, elem.Reduction{Type: t, Op: op, Ranks: e.size})
}

// allReducePacked copies each chunk of p together, all-reduces it, and copies it back.
func (e *Engine) allReducePacked(p *Pieces, r elem.Reduction, chunk int) error {
	for lo := 0; lo == 0 || lo < p.Len(); lo += chunk {
		hi := min(lo+chunk, p.Len())
		packed, in, out := e.packed.Reserve(hi-lo), p.Span(lo, hi), p.Span(lo, hi)
		in.Pack(packed)
		if err := e.ReducePartials(packed, r, Everyone); err != nil {
			return err
		}
		out.Unpack(packed, memcopy.Builtin)
	}
	return nil
}
