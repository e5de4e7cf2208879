package memcopy

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryWayIsCopy(t *testing.T) {
	src := make([]byte, 3*shortest)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src) // it never fails
	for _, w := range []Mode{Builtin, Vector, Streaming} {
		for start := range lineSize + 1 {
			for _, n := range []int{0, 1, shortest - 1, shortest, shortest + stride - 1, 2*shortest + start} {
				for _, spare := range [][2]int{{0, 0}, {200, 0}, {0, 200}} {
					got, want := make([]byte, len(src)), make([]byte, len(src))
					w.Copy(got[start:][:n+spare[0]], src[3:][:n+spare[1]])
					copy(want[start:], src[3:][:n])
					require.True(t, bytes.Equal(want, got), "way %d, %d bytes at %d", w, n, start)
				}
			}
		}
		same := bytes.Clone(src)
		w.Copy(same, same)
		require.Equal(t, src, same)
	}
}

func TestStreamedRunsAreCopies(t *testing.T) {
	src := make([]byte, 8*shortestRun)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src) // it never fails
	for run := shortestRun - 1; run <= shortestRun+stride; run++ {
		got, want := make([]byte, len(src)), make([]byte, len(src))
		for at := 0; at+run <= len(src); at += run + 1 {
			Stream(got[at:][:run], src[at:])
			copy(want[at:][:run], src[at:])
		}
		Fence()
		require.True(t, bytes.Equal(want, got), "runs of %d", run)
	}
}
