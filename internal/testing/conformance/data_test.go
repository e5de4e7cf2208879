package conformance

import (
	"bytes"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/dist"
	"github.com/lockstep/lockstep/internal/elem"
)

// Data repeats after period elements, so that the serial reference stays cheap. No
// chunk or share is a multiple of this prime, so a misplaced one still shows.
const period = 251

// noise returns bits that differ by stream and position.
func noise(stream, i int) uint64 {
	x := uint64(stream+1)*0x9e3779b97f4a7c15 + uint64(i%period+1)*0xc2b2ae3d27d4eb4f
	return (x ^ x>>29) * 0xbf58476d1ce4e5b9 >> 7
}

// series returns n values of f from position first on. The slice starts one element
// into its array, so it is aligned to no vector.
func series[T dist.Element](first, n int, f func(i int) T) []T {
	s := make([]T, n+1)[1:]
	for i := range min(n, period) {
		s[i] = f(first + i)
	}
	for done := period; done < n; done *= 2 {
		copy(s[done:], s[:done])
	}
	return s
}

// words returns n elements that are particular to a sender and a receiver.
func words(from, to, n int) []uint32 {
	return series(0, n, func(i int) uint32 { return uint32(noise(from<<10+to, i)) })
}

// joined returns the parts of all ranks, end to end.
func joined[T dist.Element](ranks int, part func(rank int) []T) []T {
	parts := make([][]T, ranks)
	for rank := range parts {
		parts[rank] = part(rank)
	}
	return slices.Concat(parts...)
}

// guard lies around a destination, and in it at first.
const guard = 0xdeadbeef

// guarded returns a destination of n elements, and the check that nothing next to
// it was written.
func guarded(t *testing.T, n int) (dst []uint32, check func()) {
	all := slices.Repeat([]uint32{guard}, n+2)
	return all[1 : n+1 : n+1], func() {
		t.Helper()
		if all[0] != guard || all[n+1] != guard {
			t.Fatalf("a call wrote outside its %d elements", n)
		}
	}
}

func bitsOf[T dist.Element](s []T) []byte { return elem.Bytes(dist.Slice(s)) }

// same compares bits, and reports the first difference.
func same[T dist.Element](t *testing.T, want, got []T, what string) {
	t.Helper()
	if len(want) != len(got) {
		t.Fatalf("rank %d, %s: %d elements, want %d", dist.Rank(), what, len(got), len(want))
	}
	if bytes.Equal(bitsOf(want), bitsOf(got)) {
		return
	}
	for i := range want {
		if !bytes.Equal(bitsOf(want[i:i+1]), bitsOf(got[i:i+1])) {
			t.Fatalf("rank %d, %s: element %d of %d is %v, want %v", dist.Rank(), what, i, len(want), got[i], want[i])
		}
	}
}
